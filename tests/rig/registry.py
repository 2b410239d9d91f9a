"""Confluent's client of the schema registry, its serializers, and one record in each format."""

import json
from datetime import UTC, datetime
from decimal import Decimal

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

NOON = datetime(2026, 1, 2, 12, 0, 0, 5000, UTC)

AVRO_LINE = {
    "type": "record",
    "name": "Line",
    "fields": [{"name": "sku", "type": "string"}, {"name": "count", "type": "int"}],
}
AVRO_FIELDS = [
    {"name": "id", "type": "long"},
    {"name": "note", "type": ["null", "string"], "default": None},
    {"name": "lines", "type": {"type": "array", "items": AVRO_LINE}},
    {"name": "tags", "type": {"type": "map", "values": "string"}},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
]
JSON_LINE = {"type": "object", "properties": {"sku": {"type": "string"}, "count": {"type": "integer"}}}
JSON_ORDER = {
    "title": "Order",
    "type": "object",
    "properties": {
        "id": {"type": "integer"},
        "note": {"type": ["string", "null"]},
        "lines": {"type": "array", "items": JSON_LINE},
        "tags": {"type": "object", "additionalProperties": {"type": "string"}},
        "price": {"type": "number"},
    },
}
# Two files, so that one is registered as a reference of the other. `Order` is not the first message of its own.
PROTO_FILES = [
    """name: "line.proto" package: "shop" syntax: "proto3" message_type { name: "Line"
      field { name: "sku" number: 1 label: LABEL_OPTIONAL type: TYPE_STRING }
      field { name: "count" number: 2 label: LABEL_OPTIONAL type: TYPE_INT32 } }""",
    """name: "order.proto" package: "shop" syntax: "proto3"
    dependency: ["line.proto", "google/protobuf/timestamp.proto"]
    message_type { name: "Unused" field { name: "unused" number: 1 label: LABEL_OPTIONAL type: TYPE_BOOL } }
    message_type { name: "Order"
      field { name: "id" number: 1 label: LABEL_OPTIONAL type: TYPE_INT64 }
      field { name: "note" number: 2 label: LABEL_OPTIONAL type: TYPE_STRING oneof_index: 0 proto3_optional: true }
      field { name: "lines" number: 3 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".shop.Line" }
      field { name: "tags" number: 4 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".shop.Order.TagsEntry" }
      field { name: "at" number: 5 label: LABEL_OPTIONAL type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
      field { name: "price" number: 6 label: LABEL_OPTIONAL type: TYPE_DOUBLE }
      oneof_decl { name: "_note" }
      nested_type { name: "TagsEntry" options { map_entry: true }
        field { name: "key" number: 1 label: LABEL_OPTIONAL type: TYPE_STRING }
        field { name: "value" number: 2 label: LABEL_OPTIONAL type: TYPE_STRING } } }""",
]


def client(url, user=None, token="none", ca=None):
    options = {"basic.auth.user.info": user and f"{user}:{token}", "ssl.ca.location": ca}
    return SchemaRegistryClient({"url": url, "max.retries": 0} | {name: it for name, it in options.items() if it})


def avro_order(*more_fields):
    return json.dumps({"type": "record", "name": "Order", "fields": [*AVRO_FIELDS, *more_fields]})


def protobuf_order():
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in PROTO_FILES:
        pool.AddSerializedFile(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()).SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))


def order(kind, number):
    """As a dictionary, which is also what a table has of it."""
    common = {
        "id": number,
        "note": f"café {number}" if number % 2 else None,
        "lines": [{"sku": f"s{line}", "count": line - 1} for line in range(number % 3)],
        "tags": {"from": "web"},
        "price": Decimal(number) / 4 if kind == "avro" else number / 4,
    }
    return common if kind == "json" else common | {"at": NOON}


class Serde:
    """The stock serializer and deserializer of orders, each with a client of its own, so that they share no cache."""

    def __init__(self, kind, topic, new_client, schema=None):
        self.context, self.typed = SerializationContext(topic, MessageField.VALUE), dict
        if kind == "avro":
            self.writer, self.reader = (
                AvroSerializer(new_client(), schema or avro_order()),
                AvroDeserializer(new_client()),
            )
        elif kind == "json":
            self.writer = JSONSerializer(json.dumps(JSON_ORDER), new_client())
            self.reader = JSONDeserializer(None, schema_registry_client=new_client())
        else:
            self.typed = protobuf_order()
            self.writer = ProtobufSerializer(self.typed, new_client())
            self.reader = ProtobufDeserializer(self.typed, schema_registry_client=new_client())

    def write(self, fields):
        return self.writer(self.typed(**fields), self.context)

    def reads(self, value, fields):
        return self.reader(value, self.context) == self.typed(**fields)
