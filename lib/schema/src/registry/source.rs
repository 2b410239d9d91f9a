//! A schema of any of the three formats, parsed as far as its identity and its compatibility depend on it.

use prost_reflect::FileDescriptor;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Documents, Reference, json, protobuf};
use crate::avro::{self, Avro, Effort};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Format {
    #[default]
    Avro,
    Json,
    Protobuf,
}

/// A schema with all that it refers to.
#[derive(Clone, Debug)]
pub struct Resolved {
    pub format: Format,
    pub text: String,
    /// The name and the text of each, after those that it refers to itself.
    pub imports: Vec<(String, String)>,
}

impl Resolved {
    /// Of one that is Protobuf.
    pub fn descriptor(&self) -> Result<FileDescriptor, String> {
        protobuf::compile(self)
    }

    /// One that is Protobuf, as a descriptor in base64 or as text, whichever of them was registered.
    pub fn respelt(&self, is_serialized: bool) -> Result<String, String> {
        protobuf::respell(self, is_serialized)
    }
}

pub(super) enum Parsed {
    /// With its text, in a normal form.
    Avro(Avro, String),
    Json(Documents),
    Protobuf(FileDescriptor),
}

impl Parsed {
    pub fn of(schema: &Resolved) -> Result<Self, String> {
        Ok(match schema.format {
            Format::Avro => {
                let json: Value = serde_json::from_str(&schema.text).map_err(|cause| cause.to_string())?;
                let imports = schema.imports.iter().map(|(_, text)| text.as_bytes());
                Self::Avro(avro::parse_with(schema.text.as_bytes(), imports)?, json.to_string())
            }
            Format::Json => Self::Json(Documents::parse(schema)?),
            Format::Protobuf => Self::Protobuf(schema.descriptor()?),
        })
    }

    /// The same for schemas that differ only in spacing, in the order of JSON's members, or in being Protobuf's text or descriptor.
    pub fn digest(&self, references: &[Reference]) -> String {
        let (format, normal) = match self {
            Self::Avro(_, normal) => (Format::Avro, normal.clone()),
            Self::Json(documents) => (Format::Json, documents.root().json.to_string()),
            Self::Protobuf(file) => (Format::Protobuf, protobuf::normal_form(file)),
        };
        let mut references: Vec<_> = references.iter().map(|it| (&it.name, &it.subject, it.version, it.id)).collect();
        references.sort_unstable();
        let whole = serde_json::json!([format, normal, references]).to_string();
        digest(&SHA256, whole.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Says why not, if a reader with this schema cannot read what was written with `writer`.
    pub fn reads(&self, writer: &Self) -> Result<(), String> {
        match (self, writer) {
            (Self::Avro(reader, _), Self::Avro(writer, _)) => avro::resolve(reader, writer, &mut Effort::new()),
            (Self::Json(reader), Self::Json(writer)) => json::reads(reader, writer),
            (Self::Protobuf(reader), Self::Protobuf(writer)) => protobuf::reads(reader, writer),
            _ => Err("they are of different types".into()),
        }
    }
}
