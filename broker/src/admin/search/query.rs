//! What a search asks for, and how far it has got.

use std::fmt;
use std::str::FromStr;

use geminga_admin::search::MAX_LIMIT;
use geminga_topic::MessageId;

use crate::admin::answer::Refusal;
use crate::admin::call::{Call, encode_name};

const DEFAULT_LIMIT: u16 = 20;

/// The next message to look at. It is written `PARTITION:LEDGER:ENTRY:BATCH_INDEX`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Bookmark {
    pub partition: usize,
    pub segment: i64,
    pub entry: i64,
    pub batch_index: usize,
}

impl Bookmark {
    pub fn at(id: MessageId, batch_index: usize) -> Self {
        Self { partition: 0, segment: id.segment, entry: id.entry, batch_index }
    }

    pub fn id(self) -> MessageId {
        MessageId { segment: self.segment, entry: self.entry }
    }
}

impl FromStr for Bookmark {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let [partition, segment, entry, batch_index] = numbers(text).ok_or(())?;
        Ok(Self { partition: partition as usize, segment, entry, batch_index: batch_index as usize })
    }
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}:{}", self.partition, self.segment, self.entry, self.batch_index)
    }
}

fn numbers<const N: usize>(text: &str) -> Option<[i64; N]> {
    let numbers = text.splitn(N, ':').map(|number| number.parse().ok().filter(|&number| number >= 0));
    numbers.collect::<Option<Vec<_>>>()?.try_into().ok()
}

#[derive(Clone, Debug)]
pub(super) struct Query {
    pub id: Option<MessageId>,
    pub key: Option<String>,
    /// Both are included.
    pub from_ms: u64,
    pub to_ms: u64,
    pub limit: usize,
    pub after: Bookmark,
}

impl Query {
    pub const PARAMETERS: &[&str] = &["id", "key", "from", "to", "limit", "after"];

    pub fn of(call: &Call) -> Result<Self, Refusal> {
        let id = call.parsed_parameter::<String>("id")?.map(|text| match numbers(&text) {
            Some([segment, entry]) => Ok(MessageId { segment, entry }),
            None => Err(Refusal::malformed(format!("id cannot be {text:?}: write LEDGER:ENTRY"))),
        });
        let query = Self {
            id: id.transpose()?,
            key: call.parameter("key"),
            from_ms: call.parsed_parameter("from")?.unwrap_or(0),
            to_ms: call.parsed_parameter("to")?.unwrap_or(u64::MAX),
            limit: call.parsed_parameter("limit")?.unwrap_or(DEFAULT_LIMIT.into()),
            after: call.parsed_parameter("after")?.unwrap_or_default(),
        };
        if !(1..=MAX_LIMIT.into()).contains(&query.limit) {
            return Err(Refusal::malformed(format!("limit must be from 1 to {MAX_LIMIT}")));
        } else if query.from_ms > query.to_ms {
            return Err(Refusal::malformed("from is later than to"));
        }
        Ok(query)
    }
}

/// As a URL has it.
impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from={}&to={}&limit={}&after={}", self.from_ms, self.to_ms, self.limit, self.after)?;
        self.id.iter().try_for_each(|id| write!(f, "&id={id}"))?;
        self.key.iter().try_for_each(|key| write!(f, "&key={}", encode_name(key)))
    }
}
