//! Whether one Protobuf file can read what another wrote: it has each of its messages, and fields keep their encoding.

use std::collections::BTreeSet;

use prost_reflect::{FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};

pub(in crate::registry) fn reads(reader: &FileDescriptor, writer: &FileDescriptor) -> Result<(), String> {
    let (mut waiting, mut seen) = (writer.messages().collect::<Vec<_>>(), BTreeSet::new());
    while let Some(written) = waiting.pop() {
        let name = written.full_name();
        if !seen.insert(name.to_owned()) {
            continue;
        }
        let own =
            reader.parent_pool().get_message_by_name(name).ok_or_else(|| format!("the message {name} is missing"))?;
        waiting.extend(written.child_messages().filter(|child| !child.is_map_entry()));
        compare(&own, &written, &mut waiting).map_err(|why| format!("in {name}, {why}"))?;
    }
    Ok(())
}

/// Adds the messages that both use to those that are waiting.
fn compare(
    own: &MessageDescriptor,
    written: &MessageDescriptor,
    waiting: &mut Vec<MessageDescriptor>,
) -> Result<(), String> {
    for field in own.fields() {
        let (name, other) = (field.name(), written.get_field(field.number()));
        if field.is_required() && !other.as_ref().is_some_and(FieldDescriptor::is_required) {
            return Err(format!("the field {name} is newly required"));
        }
        let Some(other) = other else { continue };
        if let (Kind::Message(entry), Kind::Message(other)) = (field.kind(), other.kind())
            && entry.is_map_entry()
            && other.is_map_entry()
            && !own.is_map_entry()
        {
            compare(&entry, &other, waiting)?;
            continue;
        }
        if encoding(&field.kind()) != encoding(&other.kind()) || (other.is_packed() && !field.is_list()) {
            return Err(format!("the field {name} ({}) has changed its type", field.number()));
        }
        waiting.extend(other.kind().as_message().cloned());
    }
    for oneof in own.oneofs() {
        let before = oneof.fields().filter_map(|field| written.get_field(field.number()));
        let places: BTreeSet<_> = before.map(|it| it.field_descriptor_proto().oneof_index.ok_or(it.number())).collect();
        if places.len() > 1 {
            return Err(format!("the oneof {} has fields that could be set together", oneof.name()));
        }
    }
    Ok(())
}

/// Types with the same one can stand for each other.
fn encoding(kind: &Kind) -> &str {
    match kind {
        Kind::Int32 | Kind::Int64 | Kind::Uint32 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => "(varint)",
        Kind::Sint32 | Kind::Sint64 => "(zigzag)",
        Kind::Fixed32 | Kind::Sfixed32 => "(fixed32)",
        Kind::Fixed64 | Kind::Sfixed64 => "(fixed64)",
        Kind::Float => "(float)",
        Kind::Double => "(double)",
        Kind::String | Kind::Bytes => "(bytes)",
        Kind::Message(message) => message.full_name(),
    }
}
