"""Compactors die and stand still under a producer, and tables are in time by default."""

import random
import shutil
import time
from contextlib import closing

import pytest
from confluent_kafka import TopicPartition

from rig import kafka
from rig.binary import geminga
from rig.probes import metrics
from rig.standalone import Standalone
from rig.tables import BRISK, FORMATS, Tables
from rig.waiting import scaled, until
from test_tables import COLLECTING, from_enabling_to_deletion, register

pytestmark = pytest.mark.soak


@pytest.mark.parametrize("store", ["directory", "s3"])
def test_every_record_is_once_in_the_topic_and_in_both_tables(store, request, new_cluster):
    cluster, s3 = new_cluster, request.getfixturevalue("s3") if store == "s3" else None
    settings = [
        "compactor.compaction-interval=200ms",
        "compactor.snapshot-life=3s",
        "compactor.compaction-file-size=256KiB",
    ]
    settings += (
        [f"objects.{flag[2:]}={value}" for flag, value in zip(s3.flags[::2], s3.flags[1::2], strict=True)] if s3 else []
    )
    cluster.up("--bookies-per-zone", 1, *(word for setting in settings for word in ["--set", setting]))
    bootstrap, chance = cluster.kafka_bootstrap, random.Random(1)
    topic = kafka.create_topic(bootstrap, 4)
    tables, producer, admin = (
        Tables(cluster, topic, s3).enable(),
        kafka.make_producer(bootstrap),
        kafka.make_admin(bootstrap),
    )
    sent = []

    def send(batches):
        for _ in range(batches):
            sent.extend(
                kafka.deliver(
                    producer, topic, [{"partition": n % 4, "value": chance.randbytes(500)} for n in range(200)]
                )
            )

    def leaders(nodes):
        return [node for node in nodes if metrics(node["http_url"])["geminga_compactor_leader"]]

    for turn in range(scaled(20, least=3)):
        nodes = cluster.nodes(role="compactor")
        leader = until("one leads", lambda nodes=nodes: leaders(nodes))[:1]
        send(chance.randrange(1, 4))
        kafka.outcome(admin.delete_records([TopicPartition(topic, 0, floor := len(sent) // 8)]))
        time.sleep(chance.random() / 3)
        if turn % 3 == 2:
            with cluster.paused(leader):
                others = [node for node in nodes if node not in leader]
                until("another leads", lambda others=others: leaders(others))
                send(3)
        else:
            victims = leader if turn % 3 else nodes
            cluster.kill(victims)
            send(1)
            cluster.start(victims)

    assert not [report.error() for report in sent if report.error()]
    kept = [it for it in sent if it.partition() or it.offset() >= floor]
    tables.until_they_hold(kept)
    consumed = kafka.read(bootstrap, topic, len(kept), partitions=range(4))
    tables.until_they_hold(consumed)


def test_tables_in_a_directory_hold_what_consumers_read_from_enabling_to_deletion(tmp_path):
    from_enabling_to_deletion(tmp_path)


def test_a_record_is_queryable_within_a_minute_by_default(own_server):
    topic = kafka.create_topic(own_server.kafka_bootstrap)
    tables = Tables(own_server, topic).enable()
    for count in range(1, 4):
        kafka.produce(own_server.kafka_bootstrap, topic, [b"a"])
        until("it is in both", lambda count=count: tables.show()["rows"] == count, seconds=60)
        assert (
            tables.sql("iceberg", "select count(*) from t")
            == tables.sql("delta", "select count(*) from t")
            == [(count,)]
        )


@pytest.mark.parametrize("store", ["directory", "s3"])
def test_schemas_change_and_retention_runs_between_kills(store, request, tmp_path):
    s3, chance = request.getfixturevalue("s3") if store == "s3" else None, random.Random(2)
    with closing(Standalone(tmp_path, *BRISK, *COLLECTING, *(s3.flags if s3 else []))) as server:
        server.wait()
        bootstrap, fields, sent = server.kafka_bootstrap, [], []
        topic = kafka.create_topic(bootstrap, config={"retention.bytes": "20000"})
        tables = Tables(server, topic, s3).enable()
        for version in range(8):
            fields.append({"name": f"f{version}", "type": "string", "default": ""})
            encode = register(server, topic, fields)
            rows = [{it["name"]: chance.randbytes(8).hex() for it in fields} for _ in range(100)]
            kafka.produce(bootstrap, topic, [encode(**row) for row in rows])
            sent += [(encode(**row), *(row.get(f"f{n}") for n in range(8))) for row in rows]
            time.sleep(chance.random() / 2)
            server.process.stop()
            server.start()

        def agree():
            first = kafka.read(bootstrap, topic, 1)[0].offset()
            wanted = [(offset, *sent[offset][1:]) for offset in range(first, len(sent))]
            is_whole = tables.show()["rows"] == len(wanted)
            columns = ["_offset", *(it["name"] for it in fields)]
            return is_whole and all(tables.rows(name, *columns) == wanted for name in FORMATS) and first

        first = until("retention has cut the topic, and the tables have the rest", agree)
        assert [it.value() for it in kafka.read(bootstrap, topic, len(sent) - first)] == [it[0] for it in sent[first:]]


def test_retention_by_time_empties_the_topic_and_the_tables(tmp_path):
    with closing(Standalone(tmp_path, *BRISK, *COLLECTING)) as server:
        server.wait()
        topic = kafka.create_topic(server.kafka_bootstrap)
        tables = Tables(server, topic).enable()
        tables.until_they_hold(kafka.produce(server.kafka_bootstrap, topic, [b"old"]))
        geminga("streams", "set", topic, "retention.ms=1", "--admin-url", server.admin_url)
        tables.until_they_hold([])
        geminga("streams", "set", topic, "retention.ms=-1", "--admin-url", server.admin_url)
        tables.until_they_hold(kafka.produce(server.kafka_bootstrap, topic, [b"new"]))
        assert kafka.read(server.kafka_bootstrap, topic, 1)[0].offset() == 1


@pytest.mark.parametrize("lost", ["metadata/v1.metadata.json", "_delta_log/00000000000000000000.json"])
def test_tables_whose_metadata_is_deleted_are_made_again(tmp_path, lost):
    with closing(Standalone(tmp_path, *BRISK)) as server:
        server.wait()
        topic = kafka.create_topic(server.kafka_bootstrap)
        tables, sent = Tables(server, topic).enable(), kafka.produce(server.kafka_bootstrap, topic, [b"a"])
        tables.until_they_hold(sent)
        server.process.stop()
        [found] = server.data_dir.glob(f"objects/*/tables/*/{lost}")
        shutil.rmtree(found.parent)
        server.start()
        tables.until_they_hold(sent + kafka.produce(server.kafka_bootstrap, topic, [b"b"]))
