"""Kafka's clients that name their zone stay in it."""

import os
from collections import Counter
from contextlib import closing

import pytest

from rig.binary import flag
from rig.cluster import Cluster
from rig.kafka import create_topic, deliver, make_producer, produce, read
from rig.probes import metrics
from rig.waiting import PATIENCE_SECONDS, until

PARTITIONS = 12
RECORDS = 240
RECORD_BYTES = 4000


@pytest.fixture(scope="module")
def zones(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("zones") / "cluster")) as cluster:
        cluster.up("--bookies-per-zone", 1, "--brokers-per-zone", 2, "--set", "broker.stream-flush-interval=20ms")
        yield cluster


def counted(cluster):
    """Each zone's metrics, summed over its brokers."""
    sums = {zone: Counter() for zone in "abc"}
    for node in cluster.nodes(role="broker"):
        sums[node["zone"]].update(metrics(node["http_url"]))
    return sums


def leaders(cluster, producer, topic):
    """The zones of the brokers that a client is told to write to."""
    zone_at = {int(flag(node["argv"], "--kafka-port")): node["zone"] for node in cluster.nodes(role="broker")}
    found = producer.list_topics(topic, PATIENCE_SECONDS)
    return {zone_at[found.brokers[partition.leader].port] for partition in found.topics[topic].partitions.values()}


def spread(count):
    return [{"value": os.urandom(RECORD_BYTES), "partition": number % PARTITIONS} for number in range(count)]


def test_payload_stays_in_its_zone_and_each_zone_fetches_an_object_once(zones):
    bootstrap = zones.kafka_bootstrap
    topic, sent, before = create_topic(bootstrap, PARTITIONS), [], counted(zones)
    for zone in "abc":
        sent += (records := spread(RECORDS))
        produce(bootstrap, topic, records, client_id=f"app,zone_id={zone}")
    # The last has only `client.rack`, so its first fetches may go anywhere, and are sent on.
    for options in [{"client.id": "app,zone_id=a"}, {"client.id": "app,zone_id=b"}, {"client.rack": "c"}]:
        records = read(bootstrap, topic, len(sent), range(PARTITIONS), **options)
        assert sorted(record.value() for record in records) == sorted(record["value"] for record in sent)

    payload, by_zone = len(sent) * RECORD_BYTES, {zone: now - before[zone] for zone, now in counted(zones).items()}
    total = sum(by_zone.values(), Counter())
    crossed = [count for name, count in total.items() if "cross_zone" in name or name.endswith('zone="other"}')]
    assert sum(crossed) < payload / 100
    objects = total['geminga_stream_flushes_total{wal="objects"}']
    for zone in by_zone.values():
        assert zone['geminga_kafka_bytes_total{direction="in",zone="same"}'] > payload / 3
        assert zone['geminga_kafka_bytes_total{direction="out",zone="same"}'] > payload
        assert 0 < zone['geminga_object_requests_total{op="get"}'] <= objects + 2
    assert total['geminga_stream_neighbour_fetches_total{outcome="served"}'] > 0


def test_a_zone_without_brokers_uses_the_others_until_it_has_one_again(zones):
    bootstrap, of_b = zones.kafka_bootstrap, zones.nodes(role="broker", zone="b")
    topic, producer = create_topic(bootstrap, PARTITIONS), make_producer(bootstrap, "app,zone_id=b")
    assert leaders(zones, producer, topic) == {"b"}
    reports = deliver(producer, topic, spread(PARTITIONS))

    zones.kill(of_b)
    reports += deliver(producer, topic, spread(PARTITIONS))
    until("the client is sent elsewhere", lambda: "b" not in leaders(zones, producer, topic))
    zones.start(of_b[:1])
    until("it is sent home", lambda: leaders(zones, producer, topic) == {"b"})
    reports += deliver(producer, topic, spread(PARTITIONS))

    assert not any(report.error() for report in reports)
    stored = read(bootstrap, topic, len(reports), range(PARTITIONS), **{"client.id": "app,zone_id=nowhere"})
    assert {(it.partition(), it.offset(), it.value()) for it in stored} == {
        (it.partition(), it.offset(), it.value()) for it in reports
    }
    assert {report.offset() for report in reports} == {0, 1, 2}
    zones.start(of_b)
