"""Stream topics as tables, read with PyIceberg, deltalake and DuckDB."""

import io
import json
import os
import struct
from contextlib import closing
from datetime import UTC, datetime

import fastavro
import pytest
import requests
from confluent_kafka import TopicPartition
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import ForbiddenError, NoSuchTableError, UnauthorizedError

from rig import catalog as mock
from rig import kafka
from rig.binary import geminga, refusal
from rig.probes import metrics
from rig.standalone import Standalone
from rig.tables import BRISK, FORMATS, Tables
from rig.waiting import PATIENCE_SECONDS, until

COLLECTING = ["--stream-collect-interval", "200ms", "--stream-flush-interval", "10ms"]


@pytest.fixture(scope="module")
def module_server(tmp_path_factory):
    with closing(Standalone(tmp_path_factory.mktemp("shared"), *BRISK, *COLLECTING)) as server:
        server.wait()
        yield server


def keyed(count, start=0, partitions=3):
    return [
        {
            "partition": n % partitions,
            "key": b"k%d" % n,
            "value": os.urandom(50),
            "headers": [("n", b"%d" % n), ("n", None)],
        }
        for n in range(start, start + count)
    ]


def whole(records):
    return sorted((it.partition(), it.offset(), it.key(), it.value(), it.headers(), it.timestamp()) for it in records)


def test_tables_on_s3_hold_what_consumers_read_from_enabling_to_deletion(tmp_path, s3):
    from_enabling_to_deletion(tmp_path, s3)


def from_enabling_to_deletion(tmp_path, s3=None):
    flags = [*BRISK, *COLLECTING, "--snapshot-life", "2s", *(s3.flags if s3 else [])]
    with closing(Standalone(tmp_path, *flags)) as server:
        server.wait()
        bootstrap, topic = server.kafka_bootstrap, kafka.create_topic(server.kafka_bootstrap, 3)

        def stored(part):
            names = (
                s3.names("")
                if s3
                else [f"{root}/{it}" for root, _, names in os.walk(server.data_dir / "objects") for it in names]
            )
            return {
                os.path.basename(name) for name in names if part in name.partition("geminga/" if s3 else "/objects")[2]
            }

        def consumed(count):
            return kafka.read(bootstrap, topic, count, partitions=range(3))

        tables = Tables(server, topic, s3).enable("iceberg")
        assert tables.rows("iceberg") == []
        sent = kafka.produce(bootstrap, topic, keyed(300), **{"compression.type": "zstd"})
        before = whole(consumed(300))
        tables.until_they_hold(sent)
        tables.enable("delta").until_they_hold(sent)
        files = {os.path.basename(task.file.file_path) for task in tables.iceberg().scan().plan_files()}
        assert files == {os.path.basename(uri) for uri in tables.delta().file_uris()}

        until("the WAL is gone", lambda: not stored("wal/"))
        server.process.stop()
        server.start()
        assert whole(consumed(300)) == before

        admin = kafka.make_admin(bootstrap)
        kafka.outcome(admin.delete_records([TopicPartition(topic, 1, 37)]))
        left = consumed(263)
        assert min(it.offset() for it in left if it.partition() == 1) == 37
        tables.until_they_hold(left)
        until("the file that was cut is deleted", lambda: not files <= stored("/data/"))
        until("the snapshots have expired", lambda: len(tables.iceberg().snapshots()) == 1)
        tables.until_they_hold(left)

        kafka.outcome(admin.delete_topics([topic]))
        until("nothing is left of it", lambda: not stored("tables/"))


def register(server, topic, fields):
    """Returns what makes a value of that Avro schema."""
    schema = {"type": "record", "name": "Order", "fields": fields}
    url = f"{server.admin_url}/admin/geminga/v1/registry/public/default/subjects/{topic}-value/versions"
    number = requests.post(url, json={"schema": json.dumps(schema)}, timeout=PATIENCE_SECONDS).json()["id"]

    def encode(**record):
        fastavro.schemaless_writer(out := io.BytesIO(), schema, record)
        return struct.pack(">bI", 0, number) + out.getvalue()

    return encode


def test_columns_are_the_union_of_all_versions_and_what_fits_none_is_a_dead_letter(server):
    bootstrap, topic = server.kafka_bootstrap, kafka.create_topic(server.kafka_bootstrap)

    def order(*inner):
        place = {"type": "record", "name": "Place", "fields": [{"name": "city", "type": "string"}, *inner]}
        return [{"name": "id", "type": "long"}, {"name": "price", "type": "double"}, {"name": "place", "type": place}]

    first, tables = register(server, topic, order()), Tables(server, topic).enable()
    assert all("price" in tables.arrow(name).column_names for name in FORMATS)
    values = [first(id=n, price=n / 4, place={"city": "Oslo"}) for n in range(3)] + [b"junk"]
    kafka.produce(bootstrap, topic, values)
    until("the first rows are in", lambda: tables.show()["rows"] == 4)
    [old] = tables.iceberg().snapshots()

    tags = {"name": "tags", "type": {"type": "map", "values": "long"}, "default": {}}
    second = register(server, topic, [*order({"name": "zip", "type": "int", "default": 0}), tags])
    values.append(second(id=70, price=float("inf"), place={"city": "Bø" * 50, "zip": 3800}, tags={"a": 1}))
    kafka.produce(bootstrap, topic, values[-1:])
    until("the last row is in", lambda: tables.show()["rows"] == 5)
    for name in FORMATS:
        assert tables.rows(name, "id", "place", "tags", "value") == [
            *[(n, {"city": "Oslo", "zip": None}, None, None) for n in range(3)],
            (None, None, None, b"junk"),
            (70, {"city": "Bø" * 50, "zip": 3800}, [("a", 1)], None),
        ]
        assert tables.sql(name, "select place.city, sum(price) from t where id < 9 group by 1") == [("Oslo", 0.75)]
    assert len(tables.iceberg().scan(snapshot_id=old.snapshot_id).to_arrow()) == 4
    assert [it.value() for it in kafka.read(bootstrap, topic, 5)] == values

    [letter] = kafka.read(bootstrap, f"{topic}-dlq", 1)
    headers = dict(letter.headers())
    assert (letter.value(), headers["geminga.topic"], headers["geminga.offset"]) == (b"junk", topic.encode(), b"3")
    assert b"schema" in headers["geminga.reason"]
    assert metrics(server.admin_url)["geminga_compactor_dead_letters_total"] >= 1


def test_statistics_skip_files_and_many_commits_leave_few(server):
    bootstrap, topic = server.kafka_bootstrap, kafka.create_topic(server.kafka_bootstrap)
    tables, producer, sent = Tables(server, topic).enable(), kafka.make_producer(bootstrap), []
    for number in range(1, 21):
        sent += kafka.deliver(producer, topic, [{"value": b"%d" % number, "timestamp": number * 1000 + 1}])
        until("it is in", lambda number=number: tables.show()["rows"] == number)
    tables.until_they_hold(sent)
    iceberg, delta = tables.iceberg(), tables.delta()
    assert {it.summary.operation.value for it in iceberg.snapshots()} == {"append", "replace"}
    assert 1 < len(iceberg.scan().plan_files()) < 12
    assert list(
        (server.data_dir / "objects").glob(
            f"*/tables/{os.path.basename(delta.table_uri.rstrip('/'))}/_delta_log/*.parquet"
        )
    )

    last = datetime.fromtimestamp(20.001, UTC)
    for condition in ["_offset = 19", f"_timestamp >= '{last.isoformat()}'"]:
        assert len(iceberg.scan(condition).plan_files()) == 1
        assert iceberg.scan(condition).to_arrow()["value"].to_pylist() == [b"20"]
    assert delta.to_pyarrow_table(filters=[("_timestamp", ">=", last)])["value"].to_pylist() == [b"20"]
    assert max(delta.get_add_actions(flatten=True)["max._offset"].to_pylist()) == 19
    assert not iceberg.scan("_date < '2020-01-01'").plan_files()
    assert tables.rows("delta", "_date") == tables.rows("iceberg", "_date")


def test_retention_takes_rows_from_the_topic_and_the_tables_together(server):
    bootstrap = server.kafka_bootstrap
    topic = kafka.create_topic(bootstrap, 2, config={"retention.bytes": "3000"})
    tables = Tables(server, topic).enable()
    first = kafka.produce(bootstrap, topic, keyed(20, partitions=2))
    tables.until_they_hold(first)
    last = kafka.produce(bootstrap, topic, [{"partition": 0, "value": bytes(4000)}])
    tables.until_they_hold([it for it in first if it.partition() == 1] + last)
    assert [it.offset() for it in kafka.read(bootstrap, topic, 1)] == [10]


def test_the_commands_list_disable_and_refuse(server):
    topic, url = kafka.create_topic(server.kafka_bootstrap), ["--admin-url", server.admin_url]
    assert "is not a table" in refusal("table", "show", topic, *url)
    assert "not found" in refusal("table", "enable", "nothing", "--format", "delta", *url)
    assert "use iceberg or delta" in refusal("table", "enable", topic, "--format", "hudi", *url)
    assert server.request("PUT", f"persistent/public/default/{topic}/table/hudi").status_code == 400
    tables, sent = Tables(server, topic).enable(), kafka.produce(server.kafka_bootstrap, topic, [b"a"])
    tables.until_they_hold(sent)
    assert "1 rows in 1 files" in geminga("table", "show", topic, *url)
    assert [line for line in geminga("table", "list", *url).splitlines() if topic in line and "iceberg, delta" in line]

    delta = tables.delta()
    tables.command("disable", "--format", "delta")
    assert (tables.command("show")["formats"], tables.show()["delta_location"]) == (["iceberg"], None)
    until("it is empty", lambda: delta.update_incremental() or not delta.file_uris())
    tables.enable("delta").until_they_hold(sent)
    assert "50ms" in refusal("standalone", "--data-dir", server.data_dir / "unused", "--compaction-interval", "0s")


def test_our_catalog_serves_a_table_to_those_who_may_consume_it(secure_server, monkeypatch):
    server = secure_server
    # Where it is set, this variable overrides the authority that PyIceberg is given.
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", server.ca)
    server.start(*BRISK)
    server.furnish("shop", ["standalone"])
    options = server.sasl("shop-admin", "shop/orders")
    kafka.create_topic(server.kafka_bootstrap, name="sales", **options)
    kafka.produce(server.kafka_bootstrap, "sales", [b"a"], **options)
    assert server.request("PUT", "persistent/shop/orders/sales/table/iceberg", role="reader").status_code == 403
    assert server.request("PUT", "persistent/shop/orders/sales/table/iceberg", role="shop-admin").ok

    def catalog(role):
        token = {"token": server.token(role)} if role else {}
        return load_catalog("ours", uri=f"{server.admin_url}/iceberg/shop/orders", ssl={"cabundle": server.ca}, **token)

    kafka.create_topic(server.kafka_bootstrap, name="sales-partition-0", **options)
    server.admin("POST", "persistent/shop/orders/sales/permissions/narrow", ["consume"])
    for path in ["iceberg/shop/orders/v1/namespaces/orders/tables/%s", "admin/v2/persistent/shop/orders/%s/table"]:
        # The grant of one stream topic is not that of another whose name looks like its partition's.
        for topic, status in [("sales", 200), ("sales-partition-0", 403)]:
            assert server.request("GET", f"../../{path % topic}", role="narrow").status_code == status

    reader = catalog("reader")
    assert (reader.list_namespaces(), reader.list_tables("orders")) == ([("orders",)], [("orders", "sales")])
    until("it has the row", lambda: reader.load_table("orders.sales").scan().to_arrow()["value"].to_pylist() == [b"a"])
    assert not reader.table_exists("orders.other")
    for error, attempt in [
        (NoSuchTableError, lambda: reader.load_table("other.sales")),
        (NotImplementedError, lambda: reader.drop_table("orders.sales")),
        (ForbiddenError, lambda: catalog("writer").load_table("orders.sales")),
        (ForbiddenError, lambda: catalog("stranger")),
        (UnauthorizedError, lambda: catalog(None)),
    ]:
        with pytest.raises(error):
            attempt()


def test_a_named_catalog_gets_every_commit_and_catches_up_after_an_outage(tmp_path):
    (tmp_path / "token").write_text(mock.TOKEN)
    flags = [*BRISK, *COLLECTING, "--snapshot-life", "1s", "--iceberg-catalog-token-file", tmp_path / "token"]
    flags += ["--iceberg-catalog-warehouse", mock.WAREHOUSE]
    with (
        closing(mock.Catalog()) as catalog,
        closing(Standalone(tmp_path, *flags, "--iceberg-catalog", catalog.url)) as server,
    ):
        server.wait()
        bootstrap, topic = server.kafka_bootstrap, kafka.create_topic(server.kafka_bootstrap)
        name, tables = f"public.default.{topic}", Tables(server, topic).enable("iceberg")

        def until_it_has(rows):
            until("the store has them", lambda: tables.show()["rows"] == rows)
            current = tables.iceberg().metadata.current_snapshot_id
            until("the catalog has them", lambda: catalog.tables[name].current_snapshot_id == current)
            return catalog.table(name).scan().to_arrow()

        until("it is registered", lambda: name in catalog.tables)
        kafka.produce(bootstrap, topic, [b"a"])
        assert until_it_has(1)["value"].to_pylist() == [b"a"]

        catalog.is_down = True
        kafka.produce(bootstrap, topic, [register(server, topic, [{"name": "n", "type": "long"}])(n=5)])
        until(
            "the store goes on", lambda: tables.show()["rows"] == 2 and "is resting" in (tables.show()["error"] or "")
        )
        catalog.is_down = False
        assert until_it_has(2).sort_by("_offset")["n"].to_pylist() == [None, 5]
        until(
            "its snapshots expire too", lambda: len(catalog.tables[name].snapshots) == 1 and not tables.show()["error"]
        )

        tables.command("disable", "--format", "iceberg")
        until("it is dropped", lambda: not catalog.tables)
