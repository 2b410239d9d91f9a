//! A schema of each format with every type in it, and random values that other people's encoders have written.

use apache_avro::types::Value as Avro;
use geminga_schema::{Format, Resolved};
use prost::Message;
use prost_reflect::{DynamicMessage, Kind, MapKey, MessageDescriptor, Value as Proto};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::json;

use super::Topic;

pub const AVRO: &str = r#"{"type":"record","name":"All","namespace":"x","fields":[
    {"name":"flag","type":"boolean"}, {"name":"int","type":"int"}, {"name":"long","type":"long"},
    {"name":"float","type":"float"}, {"name":"double","type":"double"}, {"name":"nothing","type":"null"},
    {"name":"text","type":["string","null"]}, {"name":"bytes","type":["null","bytes"]},
    {"name":"fixed","type":{"type":"fixed","name":"Two","size":2}},
    {"name":"suit","type":{"type":"enum","name":"Suit","symbols":["A","B","C"]}},
    {"name":"day","type":{"type":"int","logicalType":"date"}},
    {"name":"millis","type":{"type":"long","logicalType":"timestamp-millis"}},
    {"name":"micros","type":{"type":"long","logicalType":"timestamp-micros"}},
    {"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
    {"name":"grid","type":{"type":"array","items":{"type":"array","items":["null","long"]}}},
    {"name":"tags","type":{"type":"map","values":{"type":"record","name":"Tag","fields":[{"name":"n","type":"int"}]}}},
    {"name":"either","type":["long","null","string","Tag",{"type":"record","name":"Empty","fields":[]}]},
    {"name":"next","type":["null","All"]}]}"#;

pub const PROTOBUF: &str = r#"syntax = "proto3"; package x; import "google/protobuf/timestamp.proto";
    message All {
      message Tag { int32 n = 1; }
      message Empty {}
      enum Suit { A = 0; B = 1; C = -2; }
      bool flag = 1; int32 int = 2; int64 long = 3; uint32 small = 4; uint64 large = 5; sint64 signed = 6;
      fixed32 f32 = 7; fixed64 f64 = 8; sfixed32 s32 = 9; sfixed64 s64 = 10; float float = 11; double double = 12;
      string text = 13; bytes bytes = 14; Suit suit = 15; optional int32 maybe = 16; repeated sint32 packed = 17;
      repeated double loose = 18 [packed = false]; repeated Tag tags = 19; map<string, Tag> named = 20;
      oneof either { string word = 21; Tag tag = 22; }
      Empty empty = 23; All next = 24; google.protobuf.Timestamp at = 300;
    }"#;

pub const JSON: &str = r##"{"type":"object","definitions":{"tag":{"type":"object","properties":{"n":{"type":"integer"}}}},
    "properties":{"flag":{"type":"boolean"}, "long":{"type":"integer"}, "double":{"type":"number"},
    "text":{"type":["string","null"]}, "tags":{"type":"array","items":{"$ref":"#/definitions/tag"}},
    "named":{"type":"object","additionalProperties":{"type":"string"}}, "any":{}, "next":{"$ref":"#"},
    "maybe":{"oneOf":[{"type":"null"},{"type":"integer"}]}}}"##;

fn long(random: &mut StdRng) -> i64 {
    random.random::<i64>() >> random.random_range(0..64)
}

fn word(random: &mut StdRng) -> String {
    (0..random.random_range(0..5))
        .map(|_| *['a', 'b', '"', '\\', '\n', '\x01', 'é', '😀'].choose(random).unwrap())
        .collect()
}

fn some<T>(random: &mut StdRng, mut item: impl FnMut(&mut StdRng) -> T) -> Vec<T> {
    (0..random.random_range(0..3)).map(|_| item(random)).collect()
}

fn avro(random: &mut StdRng) -> Avro {
    let union = |index, value| Avro::Union(index, Box::new(value));
    let tag = |random: &mut StdRng| Avro::Record(vec![("n".into(), Avro::Int(random.random()))]);
    let cell =
        |random: &mut StdRng| if random.random() { union(0, Avro::Null) } else { union(1, Avro::Long(long(random))) };
    let suit = random.random_range(0..3);
    let fields = [
        ("flag", Avro::Boolean(random.random())),
        ("int", Avro::Int(long(random) as i32)),
        ("long", Avro::Long(long(random))),
        ("float", Avro::Float(*[0.1, -0.0, f32::NAN, f32::INFINITY].choose(random).unwrap())),
        ("double", Avro::Double(f64::from_bits(random.random()))),
        ("nothing", Avro::Null),
        ("text", if random.random() { union(0, Avro::String(word(random))) } else { union(1, Avro::Null) }),
        (
            "bytes",
            if random.random() { union(0, Avro::Null) } else { union(1, Avro::Bytes(some(random, Rng::random))) },
        ),
        ("fixed", Avro::Fixed(2, random.random::<[u8; 2]>().into())),
        ("suit", Avro::Enum(suit, ["A", "B", "C"][suit as usize].into())),
        ("day", Avro::Date(random.random::<i16>().into())),
        ("millis", Avro::TimestampMillis(long(random) >> 20)),
        ("micros", Avro::TimestampMicros(long(random) >> 10)),
        ("price", Avro::Decimal([&[0][..], &[0x80], &[0, 0x80], &[0xfe, 1, 2]].choose(random).unwrap().into())),
        ("grid", Avro::Array(some(random, |random| Avro::Array(some(random, cell))))),
        ("tags", Avro::Map(some(random, |random| (word(random), tag(random))).into_iter().collect())),
        (
            "either",
            match random.random_range(0..5) {
                0 => union(0, Avro::Long(long(random))),
                1 => union(1, Avro::Null),
                2 => union(2, Avro::String(word(random))),
                3 => union(3, tag(random)),
                _ => union(4, Avro::Record(Vec::new())),
            },
        ),
        ("next", if random.random_bool(0.3) { union(1, avro(random)) } else { union(0, Avro::Null) }),
    ];
    Avro::Record(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
}

fn proto(random: &mut StdRng, descriptor: &MessageDescriptor, depth: usize) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    for field in descriptor.fields() {
        let one = |random: &mut StdRng, kind| match kind {
            Kind::Int32 if field.name() == "nanos" => Proto::I32(random.random_range(0..1_000_000) * 1000),
            Kind::Int64 if field.name() == "seconds" => Proto::I64(long(random) >> 30),
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Proto::I32(long(random) as i32),
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Proto::I64(long(random)),
            Kind::Uint32 | Kind::Fixed32 => Proto::U32(long(random) as u32),
            Kind::Uint64 | Kind::Fixed64 => Proto::U64(long(random) as u64),
            Kind::Float => Proto::F32(random.random()),
            Kind::Double => Proto::F64(f64::from_bits(random.random())),
            Kind::Bool => Proto::Bool(random.random()),
            Kind::String => Proto::String(word(random)),
            Kind::Bytes => Proto::Bytes(some(random, Rng::random::<u8>).into()),
            Kind::Enum(_) => Proto::EnumNumber(random.random_range(-2..3)),
            Kind::Message(inner) => Proto::Message(proto(random, &inner, depth + 1)),
        };
        let value = match field.kind() {
            _ if depth > 2 || random.random_bool(0.3) => continue,
            // This encoder leaves an entry's defaults out, which Google's do not.
            Kind::Message(entry) if field.is_map() => {
                let mut tag = DynamicMessage::new(entry.map_entry_value_field().kind().as_message().unwrap().clone());
                tag.set_field_by_number(1, Proto::I32(7));
                Proto::Map([(MapKey::String(word(random) + "k"), Proto::Message(tag))].into())
            }
            kind if field.is_list() => Proto::List(some(random, |random| one(random, kind.clone()))),
            kind => one(random, kind),
        };
        message.set_field(&field, value);
    }
    message
}

fn json(random: &mut StdRng) -> serde_json::Value {
    let mut all = json!({
        "flag": random.random::<bool>(),
        "long": long(random),
        "double": f64::from(random.random::<i32>()) / 1000.0,
        "text": random.random::<bool>().then(|| word(random)),
        "tags": some(random, |random| json!({"n": long(random)})),
        "named": some(random, |random| (word(random), word(random).into())).into_iter().collect::<serde_json::Map<_, _>>(),
        "any": [word(random), {"deep": [null]}],
    });
    if random.random_bool(0.3) {
        (all["next"], all["maybe"]) = (json(random), long(random).into());
    }
    all
}

pub fn message(text: &str) -> MessageDescriptor {
    let schema = Resolved { format: Format::Protobuf, text: text.into(), imports: Vec::new() };
    schema.descriptor().unwrap().messages().next().unwrap()
}

/// Registers a format's schema for the topic, and makes framed values of it.
pub async fn values(topic: &Topic, format: Format, count: usize, random: &mut StdRng) -> Vec<Vec<u8>> {
    let (avro_schema, descriptor) = (apache_avro::Schema::parse_str(AVRO).unwrap(), message(PROTOBUF));
    let text = match format {
        Format::Avro => AVRO,
        Format::Json => JSON,
        Format::Protobuf => PROTOBUF,
    };
    let frame = topic.register("t-value", format, text).await;
    let body = |_| match format {
        Format::Avro => apache_avro::to_avro_datum(&avro_schema, avro(random)).unwrap(),
        Format::Json => json(random).to_string().into_bytes(),
        Format::Protobuf => proto(random, &descriptor, 0).encode_to_vec(),
    };
    (0..count).map(body).map(|body| [frame.clone(), body].concat()).collect()
}

pub const FORMATS: [Format; 3] = [Format::Avro, Format::Json, Format::Protobuf];
