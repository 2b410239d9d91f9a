"""Compactors die and stand still under a producer, and tables are in time by default."""

import random
import time

import pytest
from confluent_kafka import TopicPartition

from rig import kafka
from rig.probes import metrics
from rig.tables import Tables
from rig.waiting import scaled, until
from test_tables import from_enabling_to_deletion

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
