//! From text to an Avro schema, as leniently as Pulsar: with comments, forward references and defaults that do not fit.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::{Avro, Body, Field, Named, Type, unqualified};
use crate::quoted;

const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];
const MAX_NAMED_TYPES: usize = 10_000;
const MAX_NAME_BYTES: usize = 512;
/// The attributes that the tree holds, and `doc`.
const STRUCTURAL: [&str; 10] =
    ["type", "name", "namespace", "aliases", "doc", "fields", "symbols", "size", "items", "values"];

type Object = Map<String, Value>;

pub(crate) fn parse(text: &[u8]) -> Result<Avro, String> {
    let schema = parse_with(text, std::iter::empty())?;
    if matches!(schema.root, Type::Union(_)) {
        return Err("a union cannot be a topic's schema".into());
    }
    Ok(schema)
}

/// It may use the named types of `imports`. The recursion here is bounded by that of the JSON parser, which stops at 128 levels.
pub(crate) fn parse_with<'a>(text: &'a [u8], imports: impl Iterator<Item = &'a [u8]>) -> Result<Avro, String> {
    let (mut parser, mut root) = (Parser::default(), Type::Primitive("null"));
    for text in imports.chain([text]) {
        let json: Value = serde_json::from_slice(&without_comments(text)).map_err(|cause| cause.to_string())?;
        root = parser.parse_type(&json, "")?;
    }
    if let Some((name, _)) = parser.indexes.iter().find(|&(_, &index)| parser.named[index].is_none()) {
        return Err(format!("the type {} is not defined", quoted(name)));
    }
    Ok(Avro { root, named: parser.named.into_iter().flatten().collect(), attributes: parser.attributes })
}

#[derive(Default)]
struct Parser {
    indexes: BTreeMap<String, usize>,
    /// `None` for a name that has only been referred to so far.
    named: Vec<Option<Named>>,
    attributes: Vec<(usize, Object)>,
    /// How many types and fields have been met.
    place: usize,
}

impl Parser {
    fn parse_type(&mut self, json: &Value, namespace: &str) -> Result<Type, String> {
        self.place += 1;
        let object = match json {
            Value::String(name) => return self.refer(name, namespace),
            Value::Array(branches) => return self.parse_union(branches, namespace),
            Value::Object(object) => object,
            _ => return Err("a type must be a name, a union or an object".into()),
        };
        self.keep_attributes(object);
        match text(object, "type")? {
            "array" => Ok(Type::Array(Box::new(self.parse_type(member(object, "items")?, namespace)?))),
            "map" => Ok(Type::Map(Box::new(self.parse_type(member(object, "values")?, namespace)?))),
            kind @ ("record" | "error" | "enum" | "fixed") => self.define(kind, object, namespace),
            name => self.refer(name, namespace),
        }
    }

    fn parse_union(&mut self, branches: &[Value], namespace: &str) -> Result<Type, String> {
        let branches = branches.iter().map(|it| self.parse_type(it, namespace)).collect::<Result<Vec<_>, _>>()?;
        let mut seen = BTreeSet::new();
        for branch in &branches {
            let identity = match branch {
                Type::Union(_) => return Err("a union may not hold a union".into()),
                Type::Primitive(name) => (*name, 0),
                Type::Array(_) => ("array", 0),
                Type::Map(_) => ("map", 0),
                Type::Named(index) => ("named", *index),
            };
            if !seen.insert(identity) {
                return Err(format!("a union has the same {} type twice", identity.0));
            }
        }
        Ok(Type::Union(branches))
    }

    /// A simple name means one in the enclosing namespace, or else one without a namespace.
    fn refer(&mut self, name: &str, namespace: &str) -> Result<Type, String> {
        if let Some(primitive) = PRIMITIVES.into_iter().find(|primitive| *primitive == name) {
            return Ok(Type::Primitive(primitive));
        }
        let full = full_name(name, namespace)?;
        let known = self.indexes.get(&full).or_else(|| self.indexes.get(name)).copied();
        known.map_or_else(|| self.index_of(&full), Ok).map(Type::Named)
    }

    fn index_of(&mut self, full_name: &str) -> Result<usize, String> {
        if let Some(&index) = self.indexes.get(full_name) {
            return Ok(index);
        }
        if self.named.len() >= MAX_NAMED_TYPES {
            return Err(format!("it has more than {MAX_NAMED_TYPES} named types"));
        }
        self.indexes.insert(full_name.to_owned(), self.named.len());
        self.named.push(None);
        Ok(self.named.len() - 1)
    }

    fn define(&mut self, kind: &str, object: &Object, enclosing: &str) -> Result<Type, String> {
        let name =
            full_name(text(object, "name")?, object.get("namespace").and_then(Value::as_str).unwrap_or(enclosing))?;
        let index = self.index_of(&name)?;
        let body = match kind {
            "enum" => Body::Enum(symbols(object)?),
            "fixed" => Body::Fixed(member(object, "size")?.as_u64().ok_or("a fixed's size must be a whole number")?),
            _ => Body::Record(self.parse_fields(object, name.rsplit_once('.').map_or("", |(namespace, _)| namespace))?),
        };
        let named = Named { aliases: aliases(object)?, name, body };
        if self.named[index].as_ref().is_some_and(|earlier| *earlier != named) {
            return Err(format!("the type {} is defined in two ways", quoted(&named.name)));
        }
        self.named[index] = Some(named);
        Ok(Type::Named(index))
    }

    fn parse_fields(&mut self, record: &Object, namespace: &str) -> Result<BTreeMap<String, Field>, String> {
        let mut fields = BTreeMap::new();
        for (position, field) in list(record, "fields")?.iter().enumerate() {
            let field = field.as_object().ok_or("a field must be an object")?;
            self.place += 1;
            self.keep_attributes(field);
            let name = check_name(text(field, "name")?)?;
            let kind = self.parse_type(member(field, "type")?, namespace)?;
            let field = Field { position, aliases: aliases(field)?, kind, default: field.get("default").cloned() };
            if fields.insert(name.to_owned(), field).is_some() {
                return Err(format!("a record has the field {} twice", quoted(name)));
            }
        }
        Ok(fields)
    }

    fn keep_attributes(&mut self, object: &Object) {
        let rest = object.iter().filter(|(key, _)| !STRUCTURAL.contains(&key.as_str()));
        let rest: Object = rest.map(|(key, value)| (key.clone(), value.clone())).collect();
        if !rest.is_empty() {
            self.attributes.push((self.place, rest));
        }
    }
}

fn member<'a>(object: &'a Object, key: &str) -> Result<&'a Value, String> {
    object.get(key).ok_or_else(|| format!("{key:?} is missing"))
}

fn text<'a>(object: &'a Object, key: &str) -> Result<&'a str, String> {
    member(object, key)?.as_str().ok_or_else(|| format!("{key:?} must be a string"))
}

fn list<'a>(object: &'a Object, key: &str) -> Result<&'a Vec<Value>, String> {
    member(object, key)?.as_array().ok_or_else(|| format!("{key:?} must be an array"))
}

fn symbols(object: &Object) -> Result<Vec<String>, String> {
    let symbols = list(object, "symbols")?.iter().map(|it| check_name(it.as_str().ok_or("a symbol must be a string")?));
    let symbols = symbols.collect::<Result<Vec<_>, _>>()?;
    if symbols.iter().collect::<BTreeSet<_>>().len() < symbols.len() {
        return Err("an enum has a symbol twice".into());
    }
    Ok(symbols.into_iter().map(str::to_owned).collect())
}

fn aliases(object: &Object) -> Result<BTreeSet<String>, String> {
    if !object.contains_key("aliases") {
        return Ok(BTreeSet::new());
    }
    let alias = |json: &Value| Ok(unqualified(json.as_str().ok_or("an alias must be a string")?).to_owned());
    list(object, "aliases")?.iter().map(alias).collect()
}

fn full_name(name: &str, namespace: &str) -> Result<String, String> {
    check_name(unqualified(name))?;
    if name.len() + namespace.len() > MAX_NAME_BYTES {
        return Err(format!("the name {} and its namespace have more than {MAX_NAME_BYTES} bytes", quoted(name)));
    }
    Ok(if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').to_owned()
    } else {
        format!("{namespace}.{name}")
    })
}

/// Java's nested classes put `$` in names.
fn check_name(name: &str) -> Result<&str, String> {
    let is_valid = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| !first.is_numeric())
        && name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '$');
    if is_valid { Ok(name) } else { Err(format!("{} is not a valid name", quoted(name))) }
}

/// Turns each comment that is outside a string into a space.
fn without_comments(mut text: &[u8]) -> Vec<u8> {
    let (mut plain, mut in_string) = (Vec::with_capacity(text.len()), false);
    while let Some(&first) = text.first() {
        let end: &[u8] = match text {
            [b'/', b'*', ..] if !in_string => b"*/",
            [b'/', b'/', ..] if !in_string => b"\n",
            _ => {
                in_string ^= first == b'"';
                let (taken, rest) = text.split_at(if first == b'\\' { text.len().min(2) } else { 1 });
                plain.extend_from_slice(taken);
                text = rest;
                continue;
            }
        };
        let found = text[2..].windows(end.len()).position(|window| window == end);
        text = found.map_or(&[], |at| &text[2 + at + end.len()..]);
        plain.push(b' ');
    }
    plain
}
