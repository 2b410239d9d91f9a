"""Pulsar topics whose segments move from bookies into tables."""

from contextlib import closing

import duckdb
import pulsar
import pytest
from pulsar.schema import AvroSchema, Integer, JsonSchema, Record, String

from rig.geo import namespace_of
from rig.messages import expect, numbers, payload, send, take
from rig.offload import (
    AGE,
    DRIVER,
    LAG,
    QUICK,
    THRESHOLD,
    data_files,
    enable,
    folder,
    is_gone,
    new_topic,
    of_row,
    offload,
    read,
    segments,
    tables,
    whole,
)
from rig.probes import metrics
from rig.region import SMALL, give_store, running
from rig.standalone import Standalone
from rig.tenancy import new_tenant
from rig.waiting import until


class Order(Record):
    number = Integer()


class ColouredOrder(Record):
    number = Integer()
    colour = String()


@pytest.fixture(scope="module")
def module_server(tmp_path_factory):
    with closing(Standalone(tmp_path_factory.mktemp("shared"), *QUICK)) as server:
        server.wait()
        yield server


def send_every_kind(server, topic):
    """250 messages: alone and in batches, plain and in each compression."""
    for index, name in enumerate(["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"]):
        for batches in (0, 1):
            options = {"batching_enabled": bool(batches), "batching_max_messages": 10}
            with closing(
                server.producer(topic, compression_type=getattr(pulsar.CompressionType, name), **options)
            ) as it:
                for number in range(index * 50 + batches * 25, index * 50 + batches * 25 + 25):
                    extras = {"partition_key": f"k{number % 7}", "properties": {"n": str(number), "é": ""}}
                    it.send_async(payload(number, 100), None, **extras | {"event_timestamp": number + 1})
                it.flush()


def test_an_offloaded_topic_is_read_sought_and_queried_with_sql_after_its_bookies_space_has_been_freed(tmp_path):
    with closing(Standalone(tmp_path, *QUICK)) as server:
        server.wait()
        topic = new_topic(server, deduplication=True, messageTrace={"enabled": False})
        consumer = server.consumer(topic, consumer_type=pulsar.ConsumerType.Shared, batch_index_ack_enabled=True)
        send_every_kind(server, topic)
        server.producer(topic, producer_name="p").send(payload(250), sequence_id=7)
        before = take(consumer, 251)
        for message in before[::2]:
            consumer.acknowledge(message)
        consumer.close()
        figures = ["storageSize", "backlogSize"]
        stats, backlog = server.admin("GET", f"{topic}/stats"), server.subscription_stats(topic)["msgBacklog"]
        enable(server, topic)
        until("the bookie has the entries", lambda: metrics(server.admin_url)["bookie_entries_count"] > 100)
        offload(server, topic)
        until("the bookie has none", lambda: metrics(server.admin_url)["bookie_entries_count"] == 0)
        server.disconnect()
        server.process.stop()
        server.start()

        after = server.admin("GET", f"{topic}/stats")
        assert [after[it] for it in figures] == [stats[it] for it in figures]
        assert after["offloadedStorageSize"] == stats["storageSize"]
        assert server.subscription_stats(topic)["msgBacklog"] == backlog
        assert server.request("GET", f"{topic}/subscription/s/position/1").content == payload(1, 100)
        expect(server.consumer(topic, batch_index_ack_enabled=True), range(1, 251, 2))
        assert [whole(it) for it in read(server, topic)] == [whole(it) for it in before]

        reader = server.client.create_reader(topic, pulsar.MessageId.earliest, start_message_id_inclusive=True)
        for number in (110, 3, 183):
            reader.seek(before[number].message_id())
            assert numbers([reader.read_next(30_000)]) == [number]
        time = before[200].publish_timestamp()
        reader.seek(time)
        assert whole(reader.read_next(30_000)) == whole(next(it for it in before if it.publish_timestamp() >= time))

        table = tables(server, topic, 251)
        assert [of_row(row) for row in table.to_pylist()] == [whole(it) for it in before]
        assert table["_offset"].to_pylist() == list(range(251))
        sql = "select count(*), sum(decode(value)::int) from read_parquet(?) where key = 'k3'"
        files = [str(it) for it in data_files(folder(server, topic))]
        assert duckdb.execute(sql, [files]).fetchall() == [(36, sum(range(3, 250, 7)))]

        producer = server.producer(topic, producer_name="p")
        producer.send(payload(250), sequence_id=7)
        producer.send(payload(251), sequence_id=8)
        server.admin("PUT", f"{topic}/compaction")
        until("it is compacted", lambda: server.admin("GET", f"{topic}/compaction")["status"] == "SUCCESS")
        assert numbers(read(server, topic, is_read_compacted=True)) == list(range(243, 252))


@pytest.mark.parametrize("kind", [AvroSchema, JsonSchema])
def test_a_partitioned_topic_is_one_table_with_the_columns_of_every_schema(server, kind):
    topic = new_topic(server)
    server.admin("PUT", f"{topic}/partitions", 2)
    parts = [f"{topic}-partition-{index}" for index in range(2)]
    server.admin("PUT", f"namespaces/{namespace_of(topic)}/schemaCompatibilityStrategy", "ALWAYS_COMPATIBLE")
    for index, part in enumerate(parts):
        server.producer(part, schema=kind(Order)).send(Order(number=index))
    enable(server, topic)
    assert "number" in tables(server, topic, 0).column_names
    offload(server, topic, parts)
    server.producer(parts[1], schema=kind(ColouredOrder)).send(ColouredOrder(number=2, colour="red"))
    server.producer(parts[1]).send(b"\xff no schema")
    before = [whole(it) for it in read(server, parts[1])]
    offload(server, topic, parts)

    assert [whole(it) for it in read(server, parts[1])] == before
    table = tables(server, topic, 4)
    rows = duckdb.from_arrow(table).project("_partition, number, colour").fetchall()
    assert rows == [(0, 0, None), (1, 1, None), (1, 2, "red"), (1, None, None)]
    # This client indents its JSON, which the columns cannot reproduce.
    assert [it is None for it in table["value"].to_pylist()] == [kind is AvroSchema] * 3 + [False]
    path = folder(server, topic)
    server.disconnect()
    server.admin("DELETE", f"{topic}/partitions")
    until("the table is deleted", lambda: is_gone(path))


def test_policies_move_old_segments_and_retention_removes_them_from_topic_and_tables(server):
    topic = new_topic(server, offloadPolicies={THRESHOLD: 250_000, LAG: -1})
    consumer = server.consumer(topic)
    enable(server, topic)
    for start in (0, 100, 200):
        with closing(server.producer(topic)) as producer:
            send(producer, range(start, start + 100), 1000)
        server.admin("PUT", f"{topic}/unload")

    def state():
        return [(it["offloaded"], "bookkeeperDeleted" in it) for it in segments(server, topic)]

    until("the oldest has moved", lambda: state() == [(True, False), (False, False), (False, False)])
    status = server.admin("GET", f"{topic}/offload")
    assert (status["status"], status["firstUnoffloadedMessage"]["ledgerId"]) == ("SUCCESS", server.segments(topic)[1])
    server.admin("POST", f"{topic}/offloadPolicies", {AGE: 0})
    until("all have moved, and the lag is the namespace's", lambda: state() == [(True, False)] * 3)
    server.admin("POST", f"{topic}/offloadPolicies", {LAG: 0})
    until("the ledgers are deleted", lambda: state() == [(True, True)] * 3)
    tables(server, topic, 300)

    consumer.acknowledge_cumulative(take(consumer, 300)[199])
    server.admin("POST", f"{topic}/retention", {"retentionTimeInMinutes": 0, "retentionSizeInMB": 0})
    until("two are trimmed", lambda: server.admin("POST", f"{topic}/trim") or len(state()) == 1)
    assert [int(it) for it in tables(server, topic, 100)["value"].to_pylist()] == list(range(200, 300))
    path = folder(server, topic)
    until("their files are deleted", lambda: len(data_files(path)) == 1)

    server.disconnect()
    server.admin("DELETE", topic + "?force=true")
    until("the table is deleted", lambda: is_gone(path))
    server.admin("PUT", topic)
    assert server.request("GET", f"{topic}/table").status_code == 404


@pytest.mark.parametrize(
    ("policy", "status", "words"),
    [
        ({DRIVER: "tape", THRESHOLD: 0}, 412, "driver is not supported"),
        ({DRIVER: "aws-s3", THRESHOLD: 0}, 412, "bucket must be specified"),
        ({"managedLedgerOffloadedReadPriority": "either"}, 400, "bookkeeper-first"),
    ],
)
def test_a_policy_that_makes_no_sense_is_refused(server, policy, status, words):
    path = f"namespaces/{server.new_namespace()}/offloadPolicies"
    reply = server.request("POST", path, policy)
    assert (reply.status_code, words in reply.text, server.admin("GET", path)) == (status, True, None)


@pytest.mark.parametrize(
    "store",
    [
        {DRIVER: "aws-s3", "s3ManagedLedgerOffloadBucket": "b"},
        {DRIVER: "google-cloud-storage", "gcsManagedLedgerOffloadBucket": "b"},
        {DRIVER: "filesystem", "fileSystemURI": "file:///elsewhere"},
        {"managedLedgerOffloadBucket": "b"},
    ],
)
def test_a_policy_for_another_store_is_kept_with_a_warning_and_moves_nothing_to_ours(server, store):
    topic = new_topic(server)
    server.admin("PUT", topic)
    path = f"namespaces/{namespace_of(topic)}/offloadPolicies"
    written, shown = server.request("POST", path, store | {THRESHOLD: 0}), server.request("GET", path)
    inheriting = server.request("POST", f"{topic}/offloadPolicies", {LAG: 0})
    assert store.items() <= shown.json().items()
    assert all("nothing is offloaded" in reply.headers["Warning"] for reply in [written, shown, inheriting])

    send(server.producer(topic), range(10))
    server.admin("PUT", f"{topic}/unload")
    until("the status says why", lambda: "not the cluster's" in server.admin("GET", f"{topic}/offload")["lastError"])
    refused = server.request("PUT", f"{topic}/offload", server.admin("GET", f"{topic}/lastMessageId"))
    assert (refused.ok, "not the cluster's" in refused.text) == (False, True)
    assert not any(it.get("offloaded") for it in segments(server, topic))

    assert "Warning" not in server.request("POST", f"{topic}/offloadPolicies", {DRIVER: "filesystem"}).headers
    until("the segment moves", lambda: segments(server, topic)[0].get("offloaded"))


def test_fields_that_have_no_effect_are_named_in_a_warning(server):
    path = f"namespaces/{server.new_namespace()}/offloadPolicies"
    policy = {THRESHOLD: 0, "managedLedgerOffloadMaxThreads": 9, "s3ManagedLedgerOffloadCredentialSecret": "hush"}
    warning = server.request("POST", path, policy).headers["Warning"]
    assert [it in warning for it in ["MaxThreads", "CredentialSecret", "hush", "nothing"]] == [True, True, False, False]
    server.admin("POST", path, {DRIVER: "filesystem", "managedLedgerOffloadMaxThreads": 2})
    again = server.request("POST", path, server.admin("GET", path))
    assert (again.status_code, again.headers.get("Warning")) == (204, None)


def test_offloaded_segments_migrate_to_another_store_and_back(tmp_path):
    with running(tmp_path, *SMALL, "--set", "compactor.compaction-interval=200ms") as region:
        topic, planned = new_topic(region), region.layout()
        namespace, producer = namespace_of(topic), region.producer(topic, schema=AvroSchema(Order))
        producer.send(Order(number=0))
        offload(region, topic)

        give_store(region, planned, "c2", None)
        assert "no object store" in region.refusal("migrate", "start", namespace, "--to", "c2")
        with region.directly("c2") as bare:
            path = f"namespaces/{new_tenant(bare, 'n')}/n/offloadThreshold"
            reply = bare.request("PUT", path, 0)
            assert (reply.status_code, "no object store" in reply.headers["Warning"]) == (204, True)
        give_store(region, planned, "c2", tmp_path / "second")

        enable(region, topic)
        for count, store in [(2, tmp_path / "second"), (3, region.dir / "objects")]:
            producer.send(Order(number=count - 1))
            offload(region, topic)
            sent, left = [whole(it) for it in read(region, topic)], folder(region, topic)
            region.move(namespace)
            assert [whole(it) for it in read(region, topic)] == sent
            assert tables(region, topic, count)["number"].to_pylist() == list(range(count))
            assert folder(region, topic).is_relative_to(store)
            assert len(data_files(folder(region, topic))) == count
        region.ask("migrate", "finalize", namespace)
        until("the source's table is deleted", lambda: is_gone(left))
        assert [whole(it) for it in read(region, topic)] == sent
