//! Avro schemas: parsing one, and whether one can read what another wrote.

mod defaults;
mod parse;
mod resolve;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use parse::{parse, parse_with};
pub(crate) use resolve::{Effort, resolve};
use serde_json::{Map, Value};

/// Two are equal if they differ only in spelling and documentation.
#[derive(Debug, PartialEq)]
pub(crate) struct Avro {
    root: Type,
    named: Vec<Named>,
    /// What resolution ignores, such as logical types, each with its owner's place in the text.
    attributes: Vec<(usize, Map<String, Value>)>,
}

#[derive(Debug, PartialEq)]
enum Type {
    Primitive(&'static str),
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Type>),
    /// An index into [`Avro::named`].
    Named(usize),
}

#[derive(Debug, PartialEq)]
struct Named {
    /// With its namespace.
    name: String,
    /// Without their namespaces.
    aliases: BTreeSet<String>,
    body: Body,
}

#[derive(Debug, PartialEq)]
enum Body {
    Record(BTreeMap<String, Field>),
    Enum(Vec<String>),
    Fixed(u64),
}

#[derive(Debug, PartialEq)]
struct Field {
    position: usize,
    aliases: BTreeSet<String>,
    kind: Type,
    default: Option<Value>,
}

impl Avro {
    /// What an error calls a type.
    fn describe<'a>(&'a self, kind: &Type) -> &'a str {
        match kind {
            Type::Primitive(name) => name,
            Type::Array(_) => "an array",
            Type::Map(_) => "a map",
            Type::Union(_) => "a union",
            Type::Named(index) => &self.named[*index].name,
        }
    }
}

fn unqualified(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, simple)| simple)
}
