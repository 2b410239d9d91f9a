//! One day of one namespace, as the metastore has it.

use std::collections::BTreeMap;

use geminga_admin::usage::Traffic;
use prost::Message;

/// Beyond this many, the mark of the broker that wrote longest ago goes.
const MAX_MARKS: usize = 128;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Day {
    /// Where it was counted.
    #[prost(string, tag = "1")]
    pub cluster: String,
    /// By the hour of the day.
    #[prost(btree_map = "uint64, message", tag = "2")]
    pub hours: BTreeMap<u64, Counts>,
    /// The last addition of each process, so that none is made twice.
    #[prost(message, repeated, tag = "3")]
    marks: Vec<Mark>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Counts {
    #[prost(uint64, tag = "1")]
    messages_in: u64,
    #[prost(uint64, tag = "2")]
    bytes_in: u64,
    #[prost(uint64, tag = "3")]
    messages_out: u64,
    #[prost(uint64, tag = "4")]
    bytes_out: u64,
    /// The most that was held.
    #[prost(uint64, tag = "5")]
    pub storage_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Mark {
    #[prost(fixed64, tag = "1")]
    pub writer: u64,
    #[prost(uint64, tag = "2")]
    pub number: u64,
}

impl Counts {
    pub fn traffic(self) -> Traffic {
        let Self { messages_in, bytes_in, messages_out, bytes_out, .. } = self;
        Traffic { messages_in, bytes_in, messages_out, bytes_out }
    }

    pub fn add(&mut self, mut traffic: Traffic, storage_bytes: u64) {
        traffic += self.traffic();
        let Traffic { messages_in, bytes_in, messages_out, bytes_out } = traffic;
        let storage_bytes = storage_bytes.max(self.storage_bytes);
        *self = Self { messages_in, bytes_in, messages_out, bytes_out, storage_bytes };
    }
}

impl Day {
    /// Returns false, and changes nothing, if it has this addition already.
    pub fn add(&mut self, mark: Mark, hours: &BTreeMap<u64, Counts>) -> bool {
        if self.marks.iter().any(|known| known.writer == mark.writer && known.number >= mark.number) {
            return false;
        }
        self.marks.retain(|known| known.writer != mark.writer);
        self.marks.insert(0, mark);
        self.marks.truncate(MAX_MARKS);
        for (&hour, counts) in hours {
            self.hours.entry(hour).or_default().add(counts.traffic(), counts.storage_bytes);
        }
        true
    }
}
