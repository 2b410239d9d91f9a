//! From a JSON Schema to its nodes. Whatever it does not give one plain type is kept as JSON text.

use geminga_schema::{Documents, Place, Resolved};
use serde_json::Value as Json;

use crate::decode::Fault;
use crate::decode::plan::{Field, Node, Room};

/// A reference is read again, and a list is searched again, wherever their schema is used.
const MAX_REFERENCE_BYTES: usize = 1024;
const MAX_CHOICES: usize = 1 << 20;

pub(in crate::decode) fn node(schema: &Resolved) -> Result<Node, Fault> {
    let mut texts = schema.imports.iter().map(|it| &it.1).chain([&schema.text]);
    if texts.any(|text| serde_json::from_str(text).is_ok_and(|json: Json| has_long_reference(&json))) {
        return Err(format!("a reference has more than {MAX_REFERENCE_BYTES} bytes"));
    }
    let documents = Documents::parse(schema)?;
    Types { documents: &documents, open: Vec::new(), room: Room::new(), choices: 0 }.expand(documents.root())
}

/// The recursion here is bounded by that of the JSON parser.
fn has_long_reference(json: &Json) -> bool {
    json["$ref"].as_str().is_some_and(|it| it.len() > MAX_REFERENCE_BYTES)
        || json.as_array().is_some_and(|items| items.iter().any(has_long_reference))
        || json.as_object().is_some_and(|members| members.values().any(has_long_reference))
}

/// Pulsar describes JSON by an Avro schema. What its clients write for Avro's richer types varies.
pub(in crate::decode) fn from_avro(node: Node) -> Node {
    match node {
        Node::Boolean | Node::Long | Node::Double | Node::Text => node,
        Node::Float => Node::Double,
        Node::Enum(_) => Node::Text,
        Node::Optional { node, .. } => from_avro(*node),
        Node::Record(fields) => {
            Node::Record(fields.into_iter().map(|field| Field { node: from_avro(field.node), ..field }).collect())
        }
        Node::List(item) => Node::List(Box::new(from_avro(*item))),
        Node::Map(key, item) => Node::Map(key, Box::new(from_avro(*item))),
        _ => Node::Json,
    }
}

struct Types<'a> {
    documents: &'a Documents,
    /// Those that are being written out.
    open: Vec<&'a Json>,
    room: Room,
    /// The types, symbols and branches that have been searched.
    choices: usize,
}

impl<'a> Types<'a> {
    fn expand(&mut self, place: Place<'a>) -> Result<Node, Fault> {
        self.room.take_node()?;
        let place = self.documents.follow(place);
        if Room::is_too_deep(self.open.len()) || self.open.iter().any(|open| std::ptr::eq(*open, place.json)) {
            return Ok(Node::Json);
        }
        self.open.push(place.json);
        let node = self.typed(place);
        self.open.pop();
        node
    }

    fn typed(&mut self, place: Place<'a>) -> Result<Node, Fault> {
        let json = place.json;
        let lists = ["type", "enum", "oneOf", "anyOf", "allOf"].into_iter().filter_map(|key| json[key].as_array());
        self.choices += lists.map(Vec::len).sum::<usize>();
        if self.choices > MAX_CHOICES {
            return Err("it has too many choices for a table".into());
        }
        let mut kinds = match &json["type"] {
            Json::Array(kinds) => kinds.iter().filter_map(Json::as_str).collect(),
            Json::String(kind) => vec![kind.as_str()],
            _ if json["properties"].is_object() => vec!["object"],
            _ if json["enum"].as_array().is_some_and(|it| it.iter().all(Json::is_string)) => vec!["string"],
            _ => Vec::new(),
        };
        kinds.retain(|kind| *kind != "null");
        kinds.sort_unstable();
        Ok(match (&kinds[..], json["properties"].as_object()) {
            (["boolean"], _) => Node::Boolean,
            (["integer"], _) => Node::Long,
            (["number"] | ["integer", "number"], _) => Node::Double,
            (["string"], _) => Node::Text,
            (["array"], _) if json["items"].is_object() && json["prefixItems"].is_null() => {
                Node::List(Box::new(self.expand(place.to(&json["items"]))?))
            }
            (["object"], Some(properties)) if !properties.is_empty() => {
                let fields = properties
                    .iter()
                    .map(|(name, it)| Ok(Field::new(self.room.take_text(name)?, 0, self.expand(place.to(it))?)));
                Node::Record(fields.collect::<Result<_, Fault>>()?)
            }
            (["object"], _) if json["additionalProperties"].is_object() && json["patternProperties"].is_null() => {
                Node::Map(Box::new(Node::Text), Box::new(self.expand(place.to(&json["additionalProperties"]))?))
            }
            ([], _) => {
                let branches = ["oneOf", "anyOf", "allOf"].into_iter().filter_map(|key| json[key].as_array()).flatten();
                match branches.filter(|branch| branch["type"] != "null").collect::<Vec<_>>()[..] {
                    [only] => self.expand(place.to(only))?,
                    _ => Node::Json,
                }
            }
            _ => Node::Json,
        })
    }
}
