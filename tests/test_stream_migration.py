"""Stream topics that move with their namespace, under Kafka's clients."""

import os
from contextlib import closing

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import ConfigResource

from rig import kafka
from rig.kafka_traffic import KafkaTraffic
from rig.region import SMALL, give_store, running
from rig.registry import Serde, client, order
from rig.tables import Tables
from rig.waiting import until


def signed_in(region):
    namespace = region.new_namespace()
    return namespace, kafka.signed_in(namespace)


def files(store, kind=""):
    """Of a kind of data, such as `/wal/` or `.parquet`."""
    names = (f"{folder}/{name}" for folder, _, names in os.walk(store) for name in names)
    return [name for name in names if kind in name and "/identity/" not in name]


def facts(records):
    return sorted((it.partition(), it.offset(), it.timestamp(), it.key(), it.value(), it.headers()) for it in records)


def committed(consumer, partitions):
    """None if the broker has just given an outdated group up. librdkafka leaves it to the caller to ask again."""
    try:
        return [it.offset for it in consumer.committed(partitions)]
    except KafkaException as error:
        if error.args[0].code() != KafkaError.NOT_COORDINATOR:
            raise
    return None


def test_a_namespace_moves_there_and_back_under_a_producer_and_a_group(region):
    (namespace, login), bootstrap = signed_in(region), region.kafka_bootstrap
    topic = kafka.create_topic(bootstrap, 3, **login)
    region.producer(f"persistent://{namespace}/other").send(b"a Pulsar topic moves first")
    with KafkaTraffic(bootstrap, topic, 3, "ab", login) as traffic:
        for is_finalized in (True, False):
            region.move(namespace)
            traffic.progress()
            if is_finalized:
                region.ask("migrate", "finalize", namespace)
    assert len(traffic.assignments) == 1, "the group should need no rebalance"


def test_a_quick_return_does_not_bring_a_groups_old_offsets_back(region):
    (namespace, login), bootstrap = signed_in(region), region.kafka_bootstrap
    topic = kafka.create_topic(bootstrap, **login)
    for offset in (1, 2):
        with closing(kafka.make_consumer(bootstrap, "group", **login)) as consumer:
            consumer.commit(offsets=[TopicPartition(topic, 0, offset)], asynchronous=False)
        region.move(namespace)
    with closing(kafka.make_consumer(bootstrap, "group", **login)) as consumer:
        assert until("the group is loaded", lambda: committed(consumer, [TopicPartition(topic, 0)])) == [2]


def test_a_stream_topic_that_is_made_on_the_way_waits_for_a_store(own_region):
    region, (namespace, login) = own_region, signed_in(own_region)
    give_store(region, region.layout(), "c2", None)
    region.consumer(f"persistent://{namespace}/other").close()
    region.producer(f"persistent://{namespace}/other").send(os.urandom(500_000))
    region.ask("migrate", "start", namespace, "--to", "c2", "--rate", "1KiB")
    topic = kafka.create_topic(region.kafka_bootstrap, **login)
    region.ask("migrate", "set", namespace, "--rate", "1GiB")
    until("it says why it waits", lambda: "c2 has no object store" in (region.migration(namespace)["problem"] or ""))
    assert region.home(namespace) == "c1"
    admin = kafka.make_admin(region.kafka_bootstrap, **login)
    kafka.outcome(admin.delete_topics([topic]))
    assert (region.wait_ended(namespace), region.home(namespace)) == ("done", "c2")


def test_an_abort_leaves_the_clients_where_they_were(region):
    (namespace, login), bootstrap = signed_in(region), region.kafka_bootstrap
    topic, large = (kafka.create_topic(bootstrap, 1, config=kafka.ON_BOOKIES, **login) for _ in range(2))
    kafka.produce(bootstrap, large, [os.urandom(500_000)], **login)
    with KafkaTraffic(bootstrap, topic, 1, "a", login) as traffic:
        plan = region.ask("migrate", "plan", namespace, "--to", "c2")
        assert plan["topics"] == 2
        assert 500_000 < plan["bytes"] < 1_000_000
        region.ask("migrate", "start", namespace, "--to", "c2", "--rate", "1KiB")
        until("it shows its topics", lambda: region.migration(namespace)["topics"] == 2)
        region.wait_stage(namespace, "copying")
        # A client that asks the target is led to the source, and never to the copy.
        with region.directly("c2") as target:
            [report] = kafka.produce(target.kafka_bootstrap, large, [b"second"], **login)
        assert report.offset() == 1
        region.ask("migrate", "abort", namespace)
        assert (region.wait_ended(namespace), region.home(namespace)) == ("aborted", "c1")
        traffic.progress()
    assert region.ask("migrate", "plan", namespace, "--to", "c2")["bytes"] > 500_000
    region.move(namespace)
    assert [len(record.value()) for record in kafka.read(bootstrap, large, 2, **login)] == [500_000, 6]


def test_everything_arrives_in_another_store_and_the_first_is_freed(tmp_path):
    brisk = ["broker.stream-collect-interval=200ms", "compactor.compaction-interval=200ms"]
    with running(tmp_path, *SMALL, *(f"--set={flag}" for flag in brisk)) as region:
        (namespace, login), bootstrap = signed_in(region), region.kafka_bootstrap
        topic = kafka.create_topic(bootstrap, 2, config={"retention.ms": "86400000"}, **login)
        sent = [
            {"value": b"%d" % n * 50, "key": b"k", "headers": [("h", b"v")], "partition": n % 2} for n in range(200)
        ]
        kafka.produce(bootstrap, topic, sent, **login, **{"compression.type": "zstd", "linger.ms": 100})
        consumed = kafka.consume(bootstrap, topic, "group", 200, **login)
        admin = kafka.make_admin(bootstrap, **login)
        kafka.outcome(admin.delete_records([TopicPartition(topic, 0, 33)]))

        orders = kafka.create_topic(bootstrap, **login)
        table = Tables(region, f"{namespace}/{orders}").enable("iceberg")
        serde = Serde("avro", orders, lambda: client(region.admin_url, namespace))
        kafka.produce(bootstrap, orders, [serde.write(order("avro", n)) for n in range(5)], **login)
        until("the source has it all in Parquet", lambda: not files(region.dir / "objects", "/wal/"))

        planned = region.layout()
        give_store(region, planned, "c2", None)
        assert "c2 has no object store" in region.refusal("migrate", "start", namespace, "--to", "c2")
        give_store(region, planned, "c2", tmp_path / "second")
        region.move(namespace)
        assert files(region.dir / "objects")
        region.ask("migrate", "finalize", namespace)
        until("the source's objects are freed", lambda: not files(region.dir / "objects"))
        region.kill(region.nodes(cluster="c1"))

        kafka.produce(bootstrap, orders, [serde.write(order("avro", 5))], **login)
        records = enumerate(kafka.read(bootstrap, orders, 6, **login))
        assert all(serde.reads(record.value(), order("avro", n)) for n, record in records)
        until("the target has made the table", lambda: table.show()["rows"] == 6)
        until("it has typed rows", lambda: table.rows("iceberg", "_offset", "id") == [(n, n) for n in range(6)])
        assert "/second/" in table.show()["iceberg_metadata"]

        kept = [record for record in consumed if record.partition() == 1 or record.offset() >= 33]
        assert facts(kafka.read(bootstrap, topic, 167, (0, 1), **login)) == facts(kept)
        with closing(kafka.make_consumer(bootstrap, "group", **login)) as consumer:
            assert consumer.get_watermark_offsets(TopicPartition(topic, 0)) == (33, 100)
            assert committed(consumer, [TopicPartition(topic, n) for n in (0, 1)]) == [100, 100]
        admin = kafka.make_admin(bootstrap, **login)
        assert (
            kafka.outcome(admin.describe_configs([ConfigResource("topic", topic)]))["retention.ms"].value == "86400000"
        )
