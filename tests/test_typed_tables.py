"""Records from Confluent's serializers become typed columns, and are replayed from those."""

from contextlib import closing

import pytest

from rig import kafka
from rig.registry import Serde, avro_order, client, order
from rig.standalone import Standalone
from rig.tables import BRISK, FORMATS, Tables
from rig.waiting import until

KINDS = ["avro", "json", "protobuf"]


@pytest.fixture(scope="module")
def module_server(tmp_path_factory):
    with closing(Standalone(tmp_path_factory.mktemp("shared"), *BRISK, "--stream-flush-interval", "10ms")) as server:
        server.wait()
        yield server


def sent(server, tables, values):
    kafka.produce(server.kafka_bootstrap, tables.topic, values)
    until("the tables have them", lambda: all(tables.arrow(name).num_rows >= len(values) for name in FORMATS))


def test_each_format_becomes_columns_and_comes_back_byte_for_byte_without_its_raw_value(server):
    expected = {}
    for kind in KINDS:
        tables = Tables(server, kafka.create_topic(server.kafka_bootstrap)).enable()
        serde = Serde(kind, tables.topic, lambda: client(server.admin_url))
        orders = [order(kind, number) for number in range(50)]
        expected[tables.topic] = [*map(serde.write, orders), None, b"\0junk"]
        sent(server, tables, expected[tables.topic])
        wanted = [(*(it | {"tags": list(it["tags"].items())}).values(), None) for it in orders]
        # PyIceberg shows a null list of structs as an empty one.
        assert tables.rows("delta", "lines")[50:] == [(None,), (None,)]
        for name in FORMATS:
            assert tables.rows(name, *orders[0], "value")[:50] == wanted
            assert tables.rows(name, "id", "_schema_id", "value")[50:] == [(None, None, None), (None, None, b"\0junk")]
            assert tables.sql(name, "select sum(id) from t where lines[2].sku = 's1'") == [(sum(range(2, 50, 3)),)]
        for is_permanent in (False, True):
            client(server.admin_url).delete_subject(f"{tables.topic}-value", is_permanent)
    server.process.stop()
    server.start()
    for topic, values in expected.items():
        assert [it.value() for it in kafka.read(server.kafka_bootstrap, topic, len(values))] == values


def test_a_field_that_is_added_within_a_list_is_null_in_older_files(server):
    tables = Tables(server, kafka.create_topic(server.kafka_bootstrap)).enable()
    before = Serde("avro", tables.topic, lambda: client(server.admin_url)).write(order("avro", 1))
    sent(server, tables, [before])
    last = '{"name": "count", "type": "int"}'
    wider = avro_order().replace(
        last, '{"name": "count", "type": "long"}, {"name": "size", "type": "int", "default": 0}'
    )
    serde = Serde("avro", tables.topic, lambda: client(server.admin_url), wider)
    after = serde.write(order("avro", 1) | {"lines": [{"sku": "x", "count": 1 << 40, "size": 3}]})
    sent(server, tables, [after, after])
    old, new = ([{"sku": "s0", "count": -1, "size": None}],), ([{"sku": "x", "count": 1 << 40, "size": 3}],)
    for name in FORMATS:
        until(f"{name} has both", lambda name=name: tables.rows(name, "lines") == [old, new, new])
    assert [it.value() for it in kafka.read(server.kafka_bootstrap, tables.topic, 3)] == [before, after, after]
