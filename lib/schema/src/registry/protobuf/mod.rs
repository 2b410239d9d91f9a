//! Protobuf schemas, which come as text or as a descriptor in base64.

mod compare;
mod plain;
mod print;

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
pub(super) use compare::reads;
use prost::Message;
use prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto, FileDescriptorSet};
use prost_reflect::{DescriptorPool, FileDescriptor, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::{MAX_IMPORTS, Resolved};
use crate::quoted;

/// What Confluent's registry calls a schema's own file.
const ROOT: &str = "default";
/// In all the files of a schema. Resolving them can take time that is exponential in this.
const MAX_PUBLIC_IMPORTS: usize = 24;

/// Serializers import these without registering them, as they do `google/protobuf/*`.
const BUILT_IN: [(&str, &str); 7] = [
    ("confluent/meta.proto", "package confluent;"),
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    ("google/type/date.proto", "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    ("google/type/decimal.proto", "package google.type; message Decimal { string value = 1; }"),
    ("google/type/latlng.proto", "package google.type; message LatLng { double latitude = 1; double longitude = 2; }"),
    (
        "google/type/money.proto",
        "package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];

fn serialized(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text.trim()).ok().filter(|bytes| !bytes.is_empty())
}

fn parse(name: &str, text: &str) -> Result<FileDescriptorProto, String> {
    let file = match serialized(text) {
        Some(bytes) => FileDescriptorProto::decode(&bytes[..]).map_err(|cause| cause.to_string())?,
        None => File::from_source(name, text).map_err(|cause| cause.to_string())?.file_descriptor_proto().clone(),
    };
    plain::of(FileDescriptorProto { name: Some(name.into()), ..file })
}

/// Adds a file after those that it imports, which are there already unless they are built in.
fn add(pool: &mut DescriptorPool, file: FileDescriptorProto) -> Result<(), String> {
    let public = pool.file_descriptor_protos().chain([&file]).map(|it| it.public_dependency.len());
    if public.sum::<usize>() > MAX_PUBLIC_IMPORTS {
        return Err(format!("its files have more than {MAX_PUBLIC_IMPORTS} public imports"));
    }
    for name in &file.dependency {
        if pool.get_file_by_name(name).is_some() {
            continue;
        }
        let imported = match (BUILT_IN.iter().find(|it| it.0 == name), GoogleFileResolver::new().open_file(name)) {
            (Some((_, text)), _) => parse(name, &format!("syntax = \"proto3\"; {text}"))?,
            (None, Ok(known)) => known.file_descriptor_proto().clone(),
            (None, Err(_)) => return Err(format!("it imports {}, which is not among its references", quoted(name))),
        };
        add(pool, imported)?;
    }
    pool.add_file_descriptor_proto(file).map_err(|cause| cause.to_string())
}

pub(super) fn compile(schema: &Resolved) -> Result<FileDescriptor, String> {
    let mut pool = DescriptorPool::new();
    for (index, (name, text)) in schema.imports.iter().enumerate() {
        if name == ROOT || schema.imports[..index].iter().any(|(other, earlier)| other == name && earlier != text) {
            return Err(format!("two of its files are called {}", quoted(name)));
        }
        add(&mut pool, parse(name, text)?)?;
    }
    add(&mut pool, parse(ROOT, &schema.text)?)?;
    let file = pool.get_file_by_name(ROOT).filter(|file| file.messages().len() + file.enums().len() > 0);
    file.ok_or_else(|| "it has no message or enum".into())
}

/// A message of a set of files, which may be in any order.
pub(crate) fn message_in(files: &[u8], name: &str) -> Result<MessageDescriptor, String> {
    let mut waiting = FileDescriptorSet::decode(files).map_err(|cause| cause.to_string())?.file;
    waiting.retain(|file| GoogleFileResolver::new().open_file(file.name()).is_err());
    if waiting.len() > MAX_IMPORTS {
        return Err(format!("it has more than {MAX_IMPORTS} files"));
    }
    let mut pool = DescriptorPool::new();
    while !waiting.is_empty() {
        let names: BTreeSet<_> = waiting.iter().map(|file| file.name()).collect();
        let next = waiting.iter().position(|file| file.dependency.iter().all(|it| !names.contains(it.as_str())));
        add(&mut pool, plain::of(waiting.swap_remove(next.ok_or("its files import each other")?))?)?;
    }
    pool.get_message_by_name(name).ok_or_else(|| format!("it has no message {}", quoted(name)))
}

/// Compilers differ in whether they give a field the name that it has in JSON.
pub(super) fn normal_form(file: &FileDescriptor) -> String {
    fn forget_json_names(message: &mut DescriptorProto) {
        message.field.iter_mut().for_each(|field| field.json_name = None);
        message.nested_type.iter_mut().for_each(forget_json_names);
    }
    let mut file = file.file_descriptor_proto().clone();
    file.message_type.iter_mut().for_each(forget_json_names);
    STANDARD.encode(file.encode_to_vec())
}

pub(super) fn respell(schema: &Resolved, is_serialized: bool) -> Result<String, String> {
    Ok(match (serialized(&schema.text).is_some(), is_serialized) {
        (false, true) => STANDARD.encode(compile(schema)?.file_descriptor_proto().encode_to_vec()),
        (true, false) => print::file(&compile(schema)?),
        _ => schema.text.clone(),
    })
}
