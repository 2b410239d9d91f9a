//! From an Avro schema to its nodes.

use std::collections::HashMap;

use serde_json::Value as Json;

use crate::decode::Fault;
use crate::decode::plan::{Field, Node, Room};

/// Of a name and its namespace, which each full name repeats. The registry has the same limit.
const MAX_NAME_BYTES: usize = 512;

/// `imports` are schemas whose named types it may use.
pub(in crate::decode) fn node<'a>(text: &[u8], imports: impl Iterator<Item = &'a str>) -> Result<Node, Fault> {
    let parse = |text: &[u8]| serde_json::from_slice::<Json>(text).map_err(|cause| cause.to_string());
    let (root, imports) = (parse(text)?, imports.map(|it| parse(it.as_bytes())).collect::<Result<Vec<_>, _>>()?);
    let mut types = Types { named: HashMap::new(), open: Vec::new(), room: Room::new() };
    imports.iter().chain([&root]).try_for_each(|json| types.collect(json, ""))?;
    types.expand(&root, "", 0).map(|(_, node)| node)
}

struct Types<'a> {
    named: HashMap<String, &'a Json>,
    /// The records that are being written out, outermost first.
    open: Vec<String>,
    room: Room,
}

fn full_name(name: &str, namespace: &str) -> Result<String, Fault> {
    if name.len() + namespace.len() > MAX_NAME_BYTES {
        return Err(format!("the name {name:.200} and its namespace have more than {MAX_NAME_BYTES} bytes"));
    }
    Ok(if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').to_owned()
    } else {
        format!("{namespace}.{name}")
    })
}

/// The name that a type defines, if it defines one.
fn defined(json: &Json, enclosing: &str) -> Result<Option<String>, Fault> {
    let name =
        json["name"].as_str().filter(|_| matches!(json["type"].as_str(), Some("record" | "error" | "enum" | "fixed")));
    name.map(|name| full_name(name, json["namespace"].as_str().unwrap_or(enclosing))).transpose()
}

fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

fn items(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

impl<'a> Types<'a> {
    /// Looks only where the registry has looked: any other member is a mere attribute.
    fn collect(&mut self, json: &'a Json, enclosing: &str) -> Result<(), Fault> {
        let name = defined(json, enclosing)?;
        let namespace = name.as_deref().map_or(enclosing, |name| split(name).0);
        match json["type"].as_str() {
            Some("record" | "error") => {
                items(&json["fields"]).iter().try_for_each(|field| self.collect(&field["type"], namespace))?;
            }
            Some("array") => self.collect(&json["items"], namespace)?,
            Some("map") => self.collect(&json["values"], namespace)?,
            _ => items(json).iter().try_for_each(|branch| self.collect(branch, namespace))?,
        }
        self.named.extend(name.map(|name| (name, json)));
        Ok(())
    }

    /// With what a union would call it.
    fn expand(&mut self, json: &'a Json, namespace: &str, depth: usize) -> Result<(String, Node), Fault> {
        self.room.take_node()?;
        if Room::is_too_deep(depth) {
            return Err("its types are nested too deep for a table".into());
        }
        if let Json::Array(branches) = json {
            return Ok(("union".into(), self.union(branches, namespace, depth + 1)?));
        }
        if let Some(name) = defined(json, namespace)? {
            return self.define(&name, json, depth + 1);
        }
        let kind = json.as_str().or(json["type"].as_str()).ok_or("a type has no name")?;
        let node = match (kind, json["logicalType"].as_str().unwrap_or_default()) {
            ("null", _) => Node::Nothing,
            ("boolean", _) => Node::Boolean,
            ("int", "date") => Node::Date,
            ("long", "timestamp-millis") => Node::Millis,
            ("long", "timestamp-micros") => Node::Micros,
            ("int" | "long", _) => Node::Long,
            ("float", _) => Node::Float,
            ("double", _) => Node::Double,
            ("string", _) => Node::Text,
            ("bytes", _) => decimal(json, None).unwrap_or(Node::Bytes),
            ("array", _) => Node::List(Box::new(self.expand(&json["items"], namespace, depth + 1)?.1)),
            ("map", _) => {
                Node::Map(Box::new(Node::Text), Box::new(self.expand(&json["values"], namespace, depth + 1)?.1))
            }
            _ => {
                let found = self.named.get_key_value(&full_name(kind, namespace)?).or(self.named.get_key_value(kind));
                let (name, &json) = found.ok_or_else(|| format!("the type {kind:.200} is not defined"))?;
                return self.define(&name.clone(), json, depth + 1);
            }
        };
        Ok((kind.into(), node))
    }

    fn define(&mut self, name: &str, json: &'a Json, depth: usize) -> Result<(String, Node), Fault> {
        let (namespace, simple) = split(name);
        let node = match (json["type"].as_str(), self.open.iter().rev().position(|open| open == name)) {
            (Some("enum"), _) => {
                let symbols = items(&json["symbols"]).iter().map(|it| it.as_str().unwrap_or_default());
                let symbols = (0..).zip(symbols).map(|(index, it)| Ok((index, self.room.take_text(it)?.to_owned())));
                Node::Enum(symbols.collect::<Result<_, Fault>>()?)
            }
            (Some("fixed"), _) => {
                let size = json["size"].as_u64().ok_or("a fixed has no size")? as usize;
                decimal(json, Some(size)).filter(|_| (1..=16).contains(&size)).unwrap_or(Node::Fixed(size))
            }
            (_, Some(outwards)) => Node::Ancestor(outwards),
            (_, None) => {
                self.open.push(name.to_owned());
                let fields = items(&json["fields"]).iter().map(|field| {
                    let name = self.room.take_text(field["name"].as_str().unwrap_or_default())?;
                    Ok(Field::new(name, 0, self.expand(&field["type"], namespace, depth)?.1))
                });
                let fields = fields.collect::<Result<_, Fault>>()?;
                self.open.pop();
                Node::record(fields)
            }
        };
        Ok((simple.into(), node))
    }

    fn union(&mut self, branches: &'a [Json], namespace: &str, depth: usize) -> Result<Node, Fault> {
        let mut fields = Vec::new();
        for (index, branch) in (0..).zip(branches) {
            let (name, node) = self.expand(branch, namespace, depth)?;
            if node != Node::Nothing {
                fields.push(Field::new(self.room.take_text(&name)?, index, node));
            }
        }
        Ok(match (fields.len(), branches.len()) {
            (0, _) => Node::Nothing.optional(true),
            (1, 1 | 2) => fields.pop().map(|only| only.node.optional(only.number == 1)).expect("it has one"),
            _ => Node::Union(fields),
        })
    }
}

fn decimal(json: &Json, size: Option<usize>) -> Option<Node> {
    let precision =
        json["precision"].as_u64().filter(|it| json["logicalType"] == "decimal" && (1..=38).contains(it))?;
    let scale = json.get("scale").map_or(Some(0), Json::as_u64).filter(|scale| *scale <= precision)?;
    Some(Node::Decimal { precision: precision as u8, scale: scale as u8, size })
}
