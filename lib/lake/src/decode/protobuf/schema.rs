//! From a message's descriptor to its nodes.

use prost_reflect::{FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};

use crate::decode::Fault;
use crate::decode::plan::{Field, Node, Room};

/// The message that Confluent's indexes lead to.
pub(in crate::decode) fn message_at(file: &FileDescriptor, path: &[u16]) -> Option<MessageDescriptor> {
    let (first, rest) = path.split_first()?;
    let outer = file.messages().nth((*first).into())?;
    rest.iter().try_fold(outer, |outer, index| outer.child_messages().nth((*index).into()))
}

pub(in crate::decode) fn node(message: &MessageDescriptor) -> Result<Node, Fault> {
    Messages { open: Vec::new(), room: Room::new() }.message(message)
}

struct Messages {
    /// Those that are being written out.
    open: Vec<MessageDescriptor>,
    room: Room,
}

impl Messages {
    /// One that contains itself, or lies too deep, is kept as its bytes.
    fn message(&mut self, message: &MessageDescriptor) -> Result<Node, Fault> {
        if self.open.contains(message) || Room::is_too_deep(2 * self.open.len()) {
            return Ok(Node::Bytes);
        }
        self.open.push(message.clone());
        let fields = message.fields().filter(|field| !field.is_group()).map(|field| self.field(&field));
        let mut fields = fields.collect::<Result<Vec<_>, _>>()?;
        self.open.pop();
        fields.sort_by_key(|field| field.number);
        Ok(Node::record(fields))
    }

    fn field(&mut self, field: &FieldDescriptor) -> Result<Field, Fault> {
        let node = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                let kind = |number| entry.get_field(number).map(|it| it.kind()).ok_or("a map lacks its key or value");
                let key = self.kind(kind(1)?)?;
                if matches!(key, Node::Record(_) | Node::Empty | Node::Seconds) {
                    return Err("a map's key is a message".into());
                }
                Node::Map(Box::new(key), Box::new(self.kind(kind(2)?)?))
            }
            kind if field.is_list() => Node::List(Box::new(self.kind(kind)?)),
            kind if field.supports_presence() => self.kind(kind)?.optional(true),
            kind => self.kind(kind)?,
        };
        Ok(Field {
            is_packed: field.is_packed(),
            ..Field::new(self.room.take_text(field.name())?, field.number(), node)
        })
    }

    fn kind(&mut self, kind: Kind) -> Result<Node, Fault> {
        self.room.take_node()?;
        Ok(match kind {
            Kind::Double => Node::Double,
            Kind::Float => Node::Float,
            Kind::Int32 | Kind::Int64 | Kind::Uint32 => Node::Varint,
            Kind::Uint64 => Node::Uint64,
            Kind::Sint32 | Kind::Sint64 => Node::Long,
            Kind::Fixed32 => Node::Fixed32,
            Kind::Fixed64 => Node::Fixed64,
            Kind::Sfixed32 => Node::Sfixed32,
            Kind::Sfixed64 => Node::Sfixed64,
            Kind::Bool => Node::Boolean,
            Kind::String => Node::Text,
            Kind::Bytes => Node::Bytes,
            Kind::Message(message) if message.full_name() == "google.protobuf.Timestamp" => Node::Seconds,
            Kind::Message(message) => self.message(&message)?,
            Kind::Enum(symbols) => {
                let symbols =
                    symbols.values().map(|it| Ok((it.number().into(), self.room.take_text(it.name())?.into())));
                let mut symbols: Vec<(i64, String)> = symbols.collect::<Result<_, Fault>>()?;
                symbols.sort_by_key(|symbol| symbol.0);
                symbols.dedup_by_key(|symbol| symbol.0);
                Node::Enum(symbols)
            }
        })
    }
}
