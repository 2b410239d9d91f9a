"""The schema registry, through Confluent's own client and serializers."""

import json

import pytest
import requests
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.error import SchemaRegistryError

from rig.registry import AVRO_LINE, Serde, avro_order, client, order
from rig.waiting import PATIENCE_SECONDS

TEXT, NUMBER = Schema('"string"'), Schema('"long"')


def code(call, *args, **options):
    with pytest.raises(SchemaRegistryError) as caught:
        call(*args, **options)
    assert caught.value.error_message
    return caught.value.error_code


@pytest.mark.parametrize("kind", ["avro", "json", "protobuf"])
def test_stock_serializers_register_and_stock_deserializers_resolve(server, kind):
    namespace = server.new_namespace()
    first, second = (Serde(kind, "t", lambda: client(server.admin_url, namespace)) for _ in range(2))
    for number in range(3):
        value = first.write(order(kind, number))
        assert value == second.write(order(kind, number))
        assert second.reads(value, order(kind, number))
    registry = client(server.admin_url, namespace)
    assert registry.get_subjects() == (["line.proto", "t-value"] if kind == "protobuf" else ["t-value"])
    latest = registry.get_latest_version("t-value")
    assert (latest.version, latest.schema.schema_type) == (1, kind.upper())
    assert latest.schema_id == int.from_bytes(value[1:5])


def test_protobuf_from_python_and_as_the_text_that_java_sends_is_one_schema(server):
    namespace = server.new_namespace()
    Serde("protobuf", "t", lambda: client(server.admin_url, namespace)).write(order("protobuf", 1))
    registry = client(server.admin_url, namespace)
    text = (
        'syntax = "proto3";\npackage shop;\n\n// One item.\nmessage Line {\n  string sku = 1;\n  int32 count = 2;\n}\n'
    )
    assert registry.lookup_schema("line.proto", Schema(text, "PROTOBUF")).version == 1
    printed = registry.get_latest_version("t-value")
    assert "map<string, string> tags = 4;" in printed.schema.schema_str
    assert client(server.admin_url, namespace).register_schema("u-value", printed.schema) == printed.schema_id
    changed = Schema(text.replace("int32", "string"), "PROTOBUF")
    assert code(registry.register_schema, "line.proto", changed) == 409


def test_versions_levels_references_and_deletion(server):
    namespace = server.new_namespace()

    def registry():
        return client(server.admin_url, namespace)

    needs_more = Schema(avro_order({"name": "more", "type": "int"}))
    assert registry().register_schema("a/b c", Schema(avro_order())) == 1
    assert not registry().test_compatibility("a/b c", needs_more)
    assert code(registry().register_schema, "a/b c", needs_more) == 409
    assert (registry().get_compatibility(), code(registry().get_compatibility, "a/b c")) == ("BACKWARD", 40408)
    registry().set_compatibility("a/b c", "forward")
    assert registry().test_compatibility_all_versions("a/b c", needs_more)
    assert (registry().register_schema("a/b c", needs_more), registry().get_versions("a/b c")) == (2, [1, 2])

    registry().register_schema("line", Schema(json.dumps(AVRO_LINE)))
    lines = Schema('{"type": "array", "items": "Line"}', references=[SchemaReference("Line", "line", 1)])
    assert (registry().register_schema("lines", lines), registry().get_referenced_by("line", 1)) == (4, [4])
    assert registry().get_schema(4).references == lines.references
    assert code(registry().delete_subject, "line") == 42206

    assert (registry().delete_version("a/b c", 2), registry().get_latest_version("a/b c").version) == (2, 1)
    assert code(registry().lookup_schema, "a/b c", needs_more) == 40403
    assert registry().lookup_schema("a/b c", needs_more, deleted=True).version == 2
    assert [(it.subject, it.version) for it in registry().get_schema_versions(1)] == [("a/b c", 1)]
    assert (registry().delete_subject("a/b c"), registry().delete_subject("a/b c", permanent=True)) == ([1], [1, 2])
    assert registry().get_subjects(deleted=True) == ["line", "lines"]
    assert json.loads(registry().get_schema(2).schema_str) == json.loads(needs_more.schema_str)


def test_bad_requests_are_refused_in_confluents_form(server):
    url = f"{server.admin_url}/admin/geminga/v1/registry/{server.new_namespace()}"
    for method, path, body, expected in [
        ("GET", "subjects/none/versions", None, 40401),
        ("GET", "subjects/none/versions/first", None, 42202),
        ("GET", "schemas/ids/99999999999", None, 40403),
        ("POST", "subjects/s/versions", {"schema": "{"}, 42201),
        ("POST", "subjects/s/versions", {"schema": "message {", "schemaType": "PROTOBUF"}, 42201),
        ("POST", "subjects/s/versions", {"schema": '"int"', "schemaType": "XML"}, 42201),
        ("POST", "subjects/s/versions", {"schema": '"int"', "ruleSet": {}}, 42201),
        ("POST", "subjects/s/versions", {"schema": '"int"', "id": 7}, 42205),
        ("POST", "subjects/s%00/versions", {"schema": '"int"'}, 42208),
        ("PUT", "config", {"compatibility": "SIDEWAYS"}, 42203),
        ("PUT", "config", {"compatibility": "FULL", "normalize": True}, 42203),
        ("PUT", "mode", {"mode": "IMPORT"}, 405),
        ("GET", "schemas/guids/1", None, 501),
    ]:
        reply = requests.request(method, f"{url}/{path}", json=body, timeout=PATIENCE_SECONDS)
        assert (reply.status_code, reply.json()["error_code"]) == (int(str(expected)[:3]), expected), reply.text
    assert client(url).get_subjects(deleted=True) == []


def test_each_namespace_has_its_own_and_takes_it_along_when_it_is_deleted(server):
    one, other = server.new_namespace(), server.new_namespace()
    assert client(server.admin_url, one).register_schema("s", TEXT) == 1
    assert client(server.admin_url, other).register_schema("s", NUMBER) == 1
    client(server.admin_url).register_schema("of-default", TEXT)
    assert client(server.admin_url, "public/default").get_subjects() == ["of-default"]
    assert code(client(server.admin_url, "no/such").get_subjects) == 404
    server.admin("DELETE", f"namespaces/{one}")
    server.admin("PUT", f"namespaces/{one}")
    assert code(client(server.admin_url, one).get_schema, 1) == 40403
    assert client(server.admin_url, other).get_schema(1).schema_str == NUMBER.schema_str


def test_grants_on_a_topic_or_its_namespace_decide_who_may_do_what(secure_server):
    server, topic = secure_server, secure_server.start()
    server.admin("PUT", topic)
    server.admin("POST", f"{topic}/permissions/narrow", ["produce"])

    def of(role, namespace="shop/orders"):
        return client(server.admin_url, namespace, server.token(role), server.ca)

    assert of("writer").register_schema("secret-value", TEXT) == 1
    serde = Serde("avro", "t", lambda: of("narrow"))
    assert serde.reads(serde.write(order("avro", 1)), order("avro", 1))
    assert of("reader").get_schema(1).schema_str == TEXT.schema_str
    prying = Schema('"long"', references=[SchemaReference("x", "secret-value", 1)])
    refused = [
        code(client(server.admin_url, "shop/orders", "forged", server.ca).get_subjects),
        code(of("writer", "public/default").get_subjects),
        code(of("reader").register_schema, "new-value", TEXT),
        code(of("writer").delete_subject, "t-value"),
        code(of("writer").set_compatibility, "t-value", "NONE"),
        code(of("narrow").get_subjects),
        code(of("narrow").get_latest_version, "secret-value"),
        code(of("narrow").get_schema, 1, "t-value"),
        code(of("narrow").register_schema, "t-key", prying),
    ]
    assert refused == [401, *[403] * 8]
    server.admin("POST", "namespaces/shop/orders/isAllowAutoUpdateSchema", False)
    assert of("writer").register_schema("secret-value", TEXT) == 1
    assert code(of("writer").register_schema, "new-value", NUMBER) == 403
    assert of("shop-admin").register_schema("new-value", NUMBER) == 3


def test_the_lookup_service_serves_it_and_ids_survive_a_migration(region):
    namespace = region.new_namespace()
    assert [client(region.admin_url, namespace).register_schema(*it) for it in [("a", TEXT), ("b", NUMBER)]] == [1, 2]
    source = region.home(namespace)
    region.move(namespace)
    assert client(region.admin_url, namespace).get_schema(2).schema_str == NUMBER.schema_str
    with region.directly(source) as former:
        assert client(former.admin_url, namespace).register_schema("c", Schema('"int"')) == 3
        assert code(client(former.admin_url, namespace).get_versions, "d") == 40401
    assert client(region.admin_url, namespace).get_subjects() == ["a", "b", "c"]
