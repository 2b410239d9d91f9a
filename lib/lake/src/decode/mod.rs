//! Which schema a value has, and the plan that turns it into cells and back.

mod avro;
mod frame;
mod json;
mod plan;
mod protobuf;
mod value;
pub(crate) mod wire;

use std::collections::HashMap;
use std::sync::Arc;

use frame::Path;
use geminga_schema::{Format, Kind, Registry, Resolved, Schema};
use plan::Syntax;
pub(crate) use plan::{Field, Node, Plan};
use prost_reflect::FileDescriptor;
pub(crate) use value::Value;

use crate::{Error, Record, TableSchema};

/// Why a value or a schema cannot be decoded.
pub(crate) type Fault = String;

/// Of the plans and descriptors that one task's records use.
const MAX_BYTES: usize = 64 << 20;
/// About how much memory a descriptor takes for each byte of its text.
const DESCRIPTOR_GROWTH: usize = 16;
const TOO_MANY: &str = "too many schemas are in use at once";

/// The schemas of one task's records, tied to the columns of a table. The default decodes nothing.
///
/// It knows the ids that had been given out when it was made, so make it after choosing the records.
#[derive(Clone, Default)]
pub struct Decoders {
    registry: Option<Registry>,
    last_id: u32,
    /// The topic has a subject, so a value that cannot be decoded is a fault. Otherwise it may be anything.
    is_strict: bool,
    /// By id; with the descriptor of each that is Protobuf.
    sources: HashMap<u32, Result<Option<FileDescriptor>, Fault>>,
    plans: HashMap<Key, State>,
    bytes: usize,
    /// As it was when a plan was last tied to it.
    table: TableSchema,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub id: i64,
    /// `None` for values without a frame.
    path: Option<Path>,
}

#[derive(Clone)]
enum State {
    Bound(Arc<Plan>),
    /// No value has fitted it yet, and bytes that only look like a frame must not add columns.
    Doubted(Arc<Plan>),
    Broken(Fault),
}

/// A value that has a schema.
pub(crate) struct Typed<'a> {
    pub key: Key,
    pub plan: &'a Plan,
    pub body: &'a [u8],
}

impl Decoders {
    /// Adds the columns of every version of the topic's subject to the table.
    pub async fn of_topic(registry: &Registry, topic: &str, table: &mut TableSchema) -> Result<Self, Error> {
        let (last_id, ids) = registry.ids_of(&format!("{topic}-value")).await?;
        let mut decoders =
            Self { registry: Some(registry.clone()), last_id, is_strict: !ids.is_empty(), ..Self::default() };
        for id in ids {
            decoders.fetch(id, table).await?;
            // Of several messages, only the records say which is the topic's.
            if let Some(Ok(Some(file))) = decoders.sources.get(&id)
                && file.messages().len() == 1
            {
                decoders.plan_message(id, Path::FIRST, table);
            }
            // Most versions are no longer in use.
            (decoders.sources, decoders.plans, decoders.bytes) = Default::default();
        }
        Ok(decoders)
    }

    /// Whether there is no schema that a value could name.
    pub fn is_plain(&self) -> bool {
        self.last_id == 0
    }

    /// Whether [`Self::learn`] would have nothing to do.
    pub fn is_ready_for(&self, value: &[u8]) -> bool {
        let Some((id, rest)) = self.framed(value) else { return true };
        match self.locate(id, rest) {
            Some((key, _)) => self.plans.get(&key).map_or(self.is_full(), |state| !matches!(state, State::Doubted(_))),
            None => self.sources.contains_key(&id),
        }
    }

    /// Fetches a value's schema, and adds its columns to the table.
    pub async fn learn(&mut self, value: &[u8], table: &mut TableSchema) -> Result<(), Error> {
        let Some((id, rest)) = self.framed(value) else { return Ok(()) };
        self.fetch(id, table).await?;
        let Some((key, body)) = self.locate(id, rest) else { return Ok(()) };
        self.plan_message(id, key.path.unwrap_or_default(), table);
        if let Some(State::Doubted(plan)) = self.plans.get(&key)
            && plan.decode(body).is_ok()
        {
            self.add(key, Ok(Plan::clone(plan)), true, table);
        }
        Ok(())
    }

    /// For records that name one of Pulsar's schemas. Values of a type that has no columns stay as they are.
    pub fn add_version(&mut self, version: i64, schema: &Schema, table: &mut TableSchema) {
        if self.is_full() {
            return;
        }
        let described = || avro::node(&schema.data, std::iter::empty());
        let plan = match schema.kind {
            Kind::AVRO => described().map(|root| Plan::new(Syntax::Avro, root)),
            Kind::JSON => described().map(|it| Plan::new(Syntax::Json(json::Style::default()), json::from_avro(it))),
            Kind::STRING => Ok(Plan::new(Syntax::Text, Node::Text)),
            Kind::PROTOBUF_NATIVE => {
                let root = schema.root_message().and_then(|message| protobuf::node(&message));
                root.map(|root| Plan::new(Syntax::Protobuf, root))
            }
            _ => return,
        };
        self.add(Key { id: version, path: None }, plan, true, table);
    }

    /// `None` for a value that is taken as plain bytes.
    pub(crate) fn find<'a>(&'a self, record: &Record<'a>) -> Result<Option<Typed<'a>>, Fault> {
        let Some(value) = record.value else { return Ok(None) };
        let (key, body) = match (record.schema_version, frame::split(value)) {
            (Some(id), _) => (Key { id, path: None }, value),
            (None, None) if self.is_strict => return Err("it does not begin with a zero and a schema's id".into()),
            (None, None) => return Ok(None),
            (None, Some((id, rest))) => self.locate(id, rest).ok_or_else(|| match self.sources.get(&id) {
                Some(Ok(_)) => format!("it names no message of schema {id}"),
                Some(Err(why)) => format!("schema {id} cannot be used: {why}"),
                None => format!("the registry has no schema {id}"),
            })?,
        };
        match self.plans.get(&key) {
            Some(State::Bound(plan)) => Ok(Some(Typed { key, plan, body })),
            Some(State::Broken(why)) => Err(format!("schema {} cannot be used: {why}", key.id)),
            None if key.path.is_some() => Err(TOO_MANY.into()),
            _ => Ok(None),
        }
    }

    /// Whether a value of this record that cannot be decoded is a fault.
    pub(crate) fn expects_schema(&self, record: &Record<'_>) -> bool {
        self.is_strict || record.schema_version.is_some()
    }

    pub(crate) fn suits(&self, table: &TableSchema) -> bool {
        table.extends(&self.table)
    }

    fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    fn framed<'a>(&self, value: &'a [u8]) -> Option<(u32, &'a [u8])> {
        frame::split(value).filter(|(id, _)| (1..=self.last_id).contains(id))
    }

    /// The plan that a value of a fetched schema would have, and its body.
    fn locate<'a>(&self, id: u32, rest: &'a [u8]) -> Option<(Key, &'a [u8])> {
        let key = |path| Key { id: id.into(), path: Some(path) };
        let Some(file) = self.sources.get(&id)?.as_ref().ok()? else { return Some((key(Path::default()), rest)) };
        let (path, body) = Path::split(rest)?;
        let exists = self.plans.contains_key(&key(path)) || protobuf::message_at(file, path.indexes()).is_some();
        exists.then_some((key(path), body))
    }

    async fn fetch(&mut self, id: u32, table: &mut TableSchema) -> Result<(), Error> {
        let Some(registry) = self.registry.as_ref().filter(|_| !self.sources.contains_key(&id)) else { return Ok(()) };
        // Ids have no gaps, so one that is missing has gone with its namespace.
        let schema = registry.resolve(id).await?.ok_or_else(|| Error::Retry(format!("schema {id} has gone")))?;
        let source = self.plan_schema(id, &schema, table);
        self.sources.insert(id, source);
        Ok(())
    }

    fn plan_schema(
        &mut self,
        id: u32,
        schema: &Resolved,
        table: &mut TableSchema,
    ) -> Result<Option<FileDescriptor>, Fault> {
        let (syntax, root) = match schema.format {
            _ if self.is_full() => return Err(TOO_MANY.into()),
            Format::Protobuf => {
                let text_bytes = schema.text.len() + schema.imports.iter().map(|it| it.1.len()).sum::<usize>();
                self.bytes += DESCRIPTOR_GROWTH * text_bytes;
                return schema.descriptor().map(Some);
            }
            Format::Json => (Syntax::Json(json::Style::default()), json::node(schema)?),
            Format::Avro => {
                (Syntax::Avro, avro::node(schema.text.as_bytes(), schema.imports.iter().map(|it| it.1.as_str()))?)
            }
        };
        let (path, plan) = (Path::default(), Plan::new(syntax, root));
        let key = Key { id: id.into(), path: Some(path) };
        self.add(key, Ok(Plan { prefix: path.prefix(id), ..plan }), self.is_strict, table);
        Ok(None)
    }

    fn plan_message(&mut self, id: u32, path: Path, table: &mut TableSchema) {
        let key = Key { id: id.into(), path: Some(path) };
        if let Some(Ok(Some(file))) = self.sources.get(&id)
            && !self.plans.contains_key(&key)
            && !self.is_full()
            && let Some(message) = protobuf::message_at(file, path.indexes())
        {
            let plan = protobuf::node(&message).map(|root| Plan::new(Syntax::Protobuf, root));
            self.add(key, plan.map(|plan| Plan { prefix: path.prefix(id), ..plan }), self.is_strict, table);
        }
    }

    fn add(&mut self, key: Key, plan: Result<Plan, Fault>, is_certain: bool, table: &mut TableSchema) {
        self.bytes += plan.as_ref().map_or_else(String::len, Plan::bytes);
        let state = match plan {
            Ok(plan) if is_certain => plan.bound(table).map(Arc::new).map(State::Bound),
            Ok(plan) => plan.bound(&mut TableSchema::new()).map(Arc::new).map(State::Doubted),
            Err(why) => Err(why),
        };
        self.table = table.clone();
        self.plans.insert(key, state.unwrap_or_else(State::Broken));
    }
}
