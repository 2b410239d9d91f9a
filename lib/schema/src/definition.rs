//! A schema of any type, parsed as far as its compatibility depends on it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use bytes::Bytes;
use prost::Message;
use serde::Deserialize;

use crate::avro::{self, Avro, Effort};
use crate::{Error, Kind, Schema, key_value, quoted};

/// A definition and its properties.
const MAX_SCHEMA_BYTES: usize = 1 << 20;
/// Of key-value schemas within key-value schemas.
const MAX_PAIR_DEPTH: usize = 4;

/// Two that are equal are one version.
#[derive(Debug, PartialEq)]
pub(crate) struct Definition {
    kind: Kind,
    shape: Shape,
}

#[derive(Debug, PartialEq)]
enum Shape {
    /// Its type says everything.
    Primitive,
    /// AVRO, JSON and PROTOBUF are all described by an Avro schema.
    Avro(Avro),
    Descriptor {
        root_message: String,
        files: Vec<u8>,
    },
    Pair(Box<[Definition; 2]>),
    /// Another registry judges it.
    External(Bytes),
}

impl Definition {
    pub fn parse(schema: &Schema) -> Result<Self, Error> {
        let bytes = schema.size_bytes();
        if bytes > MAX_SCHEMA_BYTES {
            return Err(Error::Invalid(format!("the schema has {bytes} bytes, and may have {MAX_SCHEMA_BYTES}")));
        }
        Self::parse_at(schema, 0)
            .map_err(|why| Error::Invalid(format!("Invalid schema definition data for {} schema: {why}", schema.kind)))
    }

    fn parse_at(schema: &Schema, depth: usize) -> Result<Self, String> {
        let shape = match schema.kind {
            Kind::AVRO | Kind::JSON | Kind::PROTOBUF => Shape::Avro(avro::parse(&schema.data)?),
            Kind::PROTOBUF_NATIVE => {
                descriptor(&schema.data).map(|(root_message, files)| Shape::Descriptor { root_message, files })?
            }
            Kind::KEY_VALUE if depth >= MAX_PAIR_DEPTH => return Err("key-value schemas are nested too deep".into()),
            Kind::KEY_VALUE => {
                let [key, value] = key_value::parts(schema)?;
                Shape::Pair(Box::new([Self::parse_at(&key, depth + 1)?, Self::parse_at(&value, depth + 1)?]))
            }
            Kind::EXTERNAL => Shape::External(schema.data.clone()),
            Kind::NONE => Shape::Primitive,
            // The Python client describes a string so.
            Kind::STRING if schema.data == "null" => Shape::Primitive,
            _ if schema.data.is_empty() => Shape::Primitive,
            kind => return Err(format!("{kind} takes no definition")),
        };
        Ok(Self { kind: schema.kind, shape })
    }

    /// Says why not, if a reader with this schema cannot read what was written with `writer`.
    pub fn reads(&self, writer: &Self, effort: &mut Effort) -> Result<(), String> {
        if self.kind != writer.kind {
            return Err(format!("{} is not {}", self.kind, writer.kind));
        }
        match (&self.shape, &writer.shape) {
            (Shape::Avro(reader), Shape::Avro(writer)) => avro::resolve(reader, writer, effort),
            (Shape::Descriptor { root_message: own, .. }, Shape::Descriptor { root_message: other, .. })
                if own != other =>
            {
                Err(format!("the root message {} is not {}", quoted(own), quoted(other)))
            }
            (Shape::Pair(readers), Shape::Pair(writers)) => ["key", "value"]
                .into_iter()
                .zip(readers.iter().zip(writers.iter()))
                .try_for_each(|(side, (reader, writer))| {
                    reader.reads(writer, effort).map_err(|why| format!("in the {side}, {why}"))
                }),
            _ => Ok(()),
        }
    }
}

/// The name of its root message, and its set of files.
pub(crate) fn descriptor(data: &[u8]) -> Result<(String, Vec<u8>), String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Native {
        file_descriptor_set: String,
        root_message_type_name: String,
        root_file_descriptor_name: String,
    }
    #[derive(Message)]
    struct FileSet {
        #[prost(message, repeated, tag = "1")]
        files: Vec<File>,
    }
    #[derive(Message)]
    struct File {
        #[prost(string, tag = "1")]
        name: String,
    }
    let native: Native = serde_json::from_slice(data).map_err(|cause| cause.to_string())?;
    let unreadable = |cause: &dyn std::fmt::Display| format!("its fileDescriptorSet cannot be read: {cause}");
    let files =
        STANDARD_NO_PAD.decode(native.file_descriptor_set.trim_end_matches('=')).map_err(|it| unreadable(&it))?;
    let set = FileSet::decode(&files[..]).map_err(|cause| unreadable(&cause))?;
    if !set.files.iter().any(|file| file.name == native.root_file_descriptor_name) {
        return Err(format!("its fileDescriptorSet has no file {}", quoted(&native.root_file_descriptor_name)));
    }
    Ok((native.root_message_type_name, files))
}
