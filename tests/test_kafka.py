"""Producing and fetching with librdkafka."""

from contextlib import closing

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec

from rig import kafka
from rig.kafka import ON_BOOKIES, create_topic, numbered, produce, read
from rig.probes import metrics
from rig.waiting import PATIENCE_SECONDS, until


def payload_bytes(server, direction, zone):
    return metrics(server.admin_url)[f'geminga_kafka_bytes_total{{direction="{direction}",zone="{zone}"}}']


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_records_come_back_as_they_were_sent_and_travel_compressed(server, codec):
    bootstrap, before = server.kafka_bootstrap, payload_bytes(server, "in", "unknown")
    topic = create_topic(bootstrap)
    sent = [
        {"key": b"k%d" % n, "value": None if n == 5 else b"v" * n, "headers": [("h", b"%d" % n)], "timestamp": n + 1}
        for n in range(500)
    ]
    reports = produce(bootstrap, topic, sent, **{"compression.type": codec, "linger.ms": 50})
    assert [report.offset() for report in reports] == list(range(500))
    records = read(bootstrap, topic, 500)
    fields = [
        {"key": r.key(), "value": r.value(), "headers": r.headers(), "timestamp": r.timestamp()[1]} for r in records
    ]
    assert fields == sent
    assert (payload_bytes(server, "in", "unknown") - before < 60_000) == (codec != "none")


@pytest.mark.parametrize("acks", [0, 1, "all"])
def test_small_batches_keep_their_order_at_every_level_of_acks(server, acks):
    bootstrap = server.kafka_bootstrap
    topic = create_topic(bootstrap)
    produce(bootstrap, topic, numbered(300), acks=acks, **{"enable.idempotence": False, "batch.num.messages": 1})
    assert [record.value() for record in read(bootstrap, topic, 300)] == numbered(300)


def test_a_consumer_with_little_room_gets_every_partitions_large_records(server):
    bootstrap = server.kafka_bootstrap
    topic = create_topic(bootstrap, 20, config=ON_BOOKIES)
    sent = [{"partition": n % 20, "value": b"%5000d" % n} for n in range(100)]
    produce(bootstrap, topic, sent)
    tight = {"message.max.bytes": 1000, "fetch.max.bytes": 1000, "max.partition.fetch.bytes": 10}
    records = sorted(read(bootstrap, topic, 100, range(20), **tight), key=lambda r: (r.offset(), r.partition()))
    assert [{"partition": record.partition(), "value": record.value()} for record in records] == sent


def test_a_waiting_fetch_is_answered_when_a_record_arrives(server):
    bootstrap = server.kafka_bootstrap
    topic = create_topic(bootstrap, 2, config=ON_BOOKIES)
    with closing(kafka.make_consumer(bootstrap, **{"fetch.wait.max.ms": 30_000})) as consumer:
        consumer.assign([TopicPartition(topic, 1, 0)])
        for value in numbered(3):
            produce(bootstrap, topic, [{"partition": 1, "value": value}], **{"enable.idempotence": False})
            assert kafka.take(consumer, 1)[0].value() == value


def test_offsets_are_found_by_time_and_at_both_ends(server):
    bootstrap = server.kafka_bootstrap
    topic, admin = create_topic(bootstrap, 30, config=ON_BOOKIES), kafka.make_admin(bootstrap)
    produce(bootstrap, topic, [{"partition": 0, "timestamp": time} for time in (100, 300, 900, 200, 500)])

    def find(spec, partition=0):
        found = kafka.outcome(admin.list_offsets({TopicPartition(topic, partition): spec}))
        return found.offset, found.timestamp

    assert [find(OffsetSpec.earliest()), find(OffsetSpec.latest())] == [(0, -1), (5, -1)]
    assert find(OffsetSpec.max_timestamp()) == (2, 900)
    times = [find(OffsetSpec.for_timestamp(time)) for time in (1, 101, 300, 301, 901)]
    assert times == [(0, 100), (1, 300), (1, 300), (2, 900), (-1, -1)]
    assert find(OffsetSpec.max_timestamp(), 1) == (-1, -1)
    ends = admin.list_offsets({TopicPartition(topic, n): OffsetSpec.latest() for n in range(30)})
    assert {key.partition: end.result().offset for key, end in ends.items()} == dict.fromkeys(range(30), 0) | {0: 5}


def test_a_consumer_past_the_end_is_told_so(server):
    bootstrap = server.kafka_bootstrap
    topic = create_topic(bootstrap, config=ON_BOOKIES)
    produce(bootstrap, topic, numbered(3))
    assert [record.offset() for record in read(bootstrap, topic, 3, offset=4)] == [0, 1, 2]


def test_a_producer_makes_its_topic_where_the_namespace_allows_it(server):
    bootstrap = server.kafka_bootstrap
    allowed = kafka.signed_in(server.new_namespace())
    produce(bootstrap, "fresh", [{"partition": 0, "value": b"a"}], **allowed)
    assert read(bootstrap, "fresh", 1, **allowed)[0].value() == b"a"
    assert "fresh" not in kafka.make_admin(bootstrap).list_topics(timeout=PATIENCE_SECONDS).topics

    forbidden = kafka.signed_in(server.new_namespace(autoTopicCreation={"allowAutoTopicCreation": False}))
    topics = kafka.make_producer(bootstrap, **forbidden).list_topics("fresh", PATIENCE_SECONDS).topics
    assert topics["fresh"].error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_a_batch_over_the_topics_limit_is_refused_and_the_producer_goes_on(server):
    bootstrap = server.kafka_bootstrap
    topic = create_topic(bootstrap, config=ON_BOOKIES | {"max.message.bytes": "1000"})
    producer = kafka.make_producer(bootstrap)
    [report] = kafka.deliver(producer, topic, [bytes(2000)])
    assert report.error().code() == KafkaError.MSG_SIZE_TOO_LARGE
    [report] = kafka.deliver(producer, topic, [b"small"])
    assert (report.error(), report.offset()) == (None, 0)


def test_transactions_are_refused_at_once(server):
    producer = kafka.make_producer(server.kafka_bootstrap, **{"transactional.id": "t", "log_level": 0})
    with pytest.raises(KafkaException, match="transactions") as refusal:
        producer.init_transactions(PATIENCE_SECONDS)
    assert refusal.value.args[0].fatal()


def test_clients_are_served_in_their_own_zones_and_elsewhere_when_that_has_no_broker(new_cluster):
    cluster = new_cluster
    cluster.up("--zones", "2", "--bookies-per-zone", "1", "--metastores", "1")
    bootstrap = cluster.kafka_bootstrap
    topic = create_topic(bootstrap, 8)
    brokers = {node["zone"]: node for node in cluster.layout()["nodes"] if node["role"] == "broker"}

    def moved(zone):
        series = metrics(brokers[zone]["http_url"]).items()
        return {name[25:] for name, value in series if name.startswith("geminga_kafka_bytes_total") and value}

    def leaders(zone):
        found = kafka.make_producer(bootstrap, f"app,zone_id={zone}").list_topics(topic, PATIENCE_SECONDS)
        return {partition.leader for partition in found.topics[topic].partitions.values()}

    until("each zone has its own leader", lambda: len(leaders("a") | leaders("b")) == 2)
    assert len(leaders("a")) == len(leaders("b")) == 1
    producer = kafka.make_producer(bootstrap, "app,zone_id=a")
    kafka.deliver(producer, topic, [{"partition": n, "value": b"first"} for n in range(8)])
    read(bootstrap, topic, 8, range(8), **{"client.rack": "b"})
    assert (moved("a"), moved("b")) == ({'{direction="in",zone="same"}'}, {'{direction="out",zone="same"}'})

    with closing(kafka.make_consumer(bootstrap, **{"client.rack": "a"})) as consumer:
        consumer.assign([TopicPartition(topic, n, 0) for n in range(8)])
        kafka.take(consumer, 8)
        cluster.kill([brokers["a"]])
        reports = kafka.deliver(producer, topic, [{"partition": n, "value": b"second"} for n in range(8)])
        assert [(report.error(), report.offset()) for report in reports] == [(None, 1)] * 8
        assert [record.value() for record in kafka.take(consumer, 8)] == [b"second"] * 8
    assert '{direction="in",zone="other"}' in moved("b")
