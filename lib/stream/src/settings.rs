//! A topic's settings, under Kafka's names.

use std::collections::BTreeMap;

use crate::Error;
use crate::batch::MAX_BATCH_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WalKind {
    Objects,
    Bookies,
}

#[derive(Debug)]
pub struct Setting {
    pub name: &'static str,
    pub default: &'static str,
    pub about: &'static str,
    allowed: Allowed,
}

#[derive(Debug)]
enum Allowed {
    Between(i64, i64),
    OneOf(&'static [&'static str]),
}

const RETENTION_MS: Setting = Setting {
    name: "retention.ms",
    default: "604800000",
    about: "How long a record is kept after it was stored; -1 for ever.",
    allowed: Allowed::Between(-1, i64::MAX),
};
const RETENTION_BYTES: Setting = Setting {
    name: "retention.bytes",
    default: "-1",
    about: "How much of each partition is kept; -1 for all.",
    allowed: Allowed::Between(-1, i64::MAX),
};
const MAX_MESSAGE_BYTES: Setting = Setting {
    name: "max.message.bytes",
    default: "1048588",
    about: "The largest batch, as it is sent.",
    allowed: Allowed::Between(0, MAX_BATCH_BYTES as i64),
};
const WAL: Setting = Setting {
    name: "geminga.wal",
    default: "objects",
    about: "Where new records are written: objects is cheap, and bookies is fast.",
    allowed: Allowed::OneOf(&["objects", "bookies"]),
};

pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "cleanup.policy",
        default: "delete",
        about: "Old records are deleted. Stream topics have no key compaction.",
        allowed: Allowed::OneOf(&["delete"]),
    },
    Setting {
        name: "compression.type",
        default: "producer",
        about: "A batch is stored as its producer compressed it.",
        allowed: Allowed::OneOf(&["producer"]),
    },
    WAL,
    MAX_MESSAGE_BYTES,
    Setting {
        name: "message.timestamp.type",
        default: "CreateTime",
        about: "A record keeps the timestamp that its producer gave it.",
        allowed: Allowed::OneOf(&["CreateTime"]),
    },
    RETENTION_BYTES,
    RETENTION_MS,
];

impl Setting {
    pub fn named(name: &str) -> Result<&'static Self, Error> {
        SETTINGS.iter().find(|setting| setting.name == name).ok_or_else(|| {
            let names: Vec<_> = SETTINGS.iter().map(|setting| setting.name).collect();
            Error::Invalid(format!("a stream topic has no setting {:?}; it has {}", cut(name), names.join(", ")))
        })
    }

    pub fn is_number(&self) -> bool {
        matches!(self.allowed, Allowed::Between(..))
    }

    /// The value as it is stored.
    fn check(&self, value: &str) -> Result<String, Error> {
        let (checked, wanted) = match self.allowed {
            Allowed::Between(low, high) => {
                let number = value.trim().parse::<i64>().ok().filter(|number| (low..=high).contains(number));
                (number.map(|number| number.to_string()), format!("a whole number from {low} to {high}"))
            }
            Allowed::OneOf(words) => {
                (words.contains(&value.trim()).then(|| value.trim().to_owned()), words.join(" or "))
            }
        };
        let Self { name, about, .. } = self;
        checked.ok_or_else(|| Error::Invalid(format!("{name} must be {wanted}, not {:?}. {about}", cut(value))))
    }
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(100)]
}

/// Those that were set. The rest have their defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings(pub(crate) BTreeMap<String, String>);

impl Settings {
    /// `None` brings the default back.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<(), Error> {
        let setting = Setting::named(name)?;
        match value {
            Some(value) => self.0.insert(name.to_owned(), setting.check(value)?),
            None => self.0.remove(name),
        };
        Ok(())
    }

    pub fn is_set(&self, setting: &Setting) -> bool {
        self.0.contains_key(setting.name)
    }

    pub fn get(&self, setting: &Setting) -> &str {
        self.0.get(setting.name).map_or(setting.default, String::as_str)
    }

    pub fn retention_ms(&self) -> Option<u64> {
        self.get(&RETENTION_MS).parse().ok()
    }

    pub fn retention_bytes(&self) -> Option<u64> {
        self.get(&RETENTION_BYTES).parse().ok()
    }

    pub fn max_batch_bytes(&self) -> usize {
        self.get(&MAX_MESSAGE_BYTES).parse().unwrap_or(MAX_BATCH_BYTES)
    }

    pub fn wal(&self) -> WalKind {
        if self.get(&WAL) == "bookies" { WalKind::Bookies } else { WalKind::Objects }
    }
}
