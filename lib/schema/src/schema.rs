//! A schema as a client gives it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use prost_reflect::MessageDescriptor;

use crate::{Error, definition, key_value, quoted, registry};

/// A schema's type. Its number is the one in Pulsar's protocol, and the one that is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(i32);

/// By number. 21 is AUTO_CONSUME, which only a consumer can have.
const NAMES: [&str; 23] = [
    "NONE",
    "STRING",
    "JSON",
    "PROTOBUF",
    "AVRO",
    "BOOLEAN",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "FLOAT",
    "DOUBLE",
    "DATE",
    "TIME",
    "TIMESTAMP",
    "KEY_VALUE",
    "INSTANT",
    "LOCAL_DATE",
    "LOCAL_TIME",
    "LOCAL_DATE_TIME",
    "PROTOBUF_NATIVE",
    "",
    "EXTERNAL",
];

impl Kind {
    pub(crate) const NONE: Self = Self(0);
    pub const STRING: Self = Self(1);
    pub const JSON: Self = Self(2);
    pub(crate) const PROTOBUF: Self = Self(3);
    pub const AVRO: Self = Self(4);
    pub(crate) const KEY_VALUE: Self = Self(15);
    pub const PROTOBUF_NATIVE: Self = Self(20);
    pub(crate) const EXTERNAL: Self = Self(22);

    pub fn number(self) -> i32 {
        self.0
    }
}

impl TryFrom<i32> for Kind {
    type Error = Error;

    fn try_from(number: i32) -> Result<Self, Error> {
        match usize::try_from(number).ok().and_then(|index| NAMES.get(index)) {
            Some(name) if !name.is_empty() => Ok(Self(number)),
            _ => Err(Error::Invalid(format!("a topic cannot have a schema of type {number}"))),
        }
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match NAMES.iter().position(|known| *known == name && !name.is_empty()) {
            Some(index) => Ok(Self(index as i32)),
            None if name == "BYTES" => Ok(Self::NONE),
            None => Err(Error::Invalid(format!("a topic cannot have a schema of type {}", quoted(name)))),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[self.0 as usize])
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    pub kind: Kind,
    /// The definition, as the binary protocol carries it.
    pub data: Bytes,
    pub properties: BTreeMap<String, String>,
}

impl Schema {
    /// From a definition as the admin API carries it.
    pub fn from_text(kind: Kind, text: String, properties: BTreeMap<String, String>) -> Result<Self, Error> {
        let data = if kind == Kind::KEY_VALUE { key_value::from_text(&text)? } else { text.into() };
        Ok(Self { kind, data, properties })
    }

    /// The definition, as the admin API carries it.
    pub fn text(&self) -> String {
        let pair = (self.kind == Kind::KEY_VALUE).then(|| key_value::to_text(&self.data)).flatten();
        pair.unwrap_or_else(|| String::from_utf8_lossy(&self.data).into_owned())
    }

    /// Of one that is PROTOBUF_NATIVE.
    pub fn root_message(&self) -> Result<MessageDescriptor, String> {
        let (name, files) = definition::descriptor(&self.data)?;
        registry::message_in(&files, &name)
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.data.len() + self.properties.iter().map(|(key, value)| key.len() + value.len() + 8).sum::<usize>()
    }

    /// Whether the two are the same without parsing either. A key-value schema keeps its types in its properties.
    pub(crate) fn is_verbatim(&self, other: &Self) -> bool {
        self.kind == other.kind
            && self.data == other.data
            && (self.kind != Kind::KEY_VALUE || self.properties == other.properties)
    }
}
