"""What a receipt takes, and how many puts, with an S3 server that is 100 ms away."""

import re
import time

import pytest
import requests

from rig import kafka

pytestmark = [pytest.mark.bench, pytest.mark.timeout(600)]

SECONDS, RATE = 15, 2000


def puts(cluster):
    pages = (requests.get(f"{node['http_url']}/metrics", timeout=60).text for node in cluster.nodes(role="broker"))
    return sum(int(re.search(r'geminga_object_requests_total{op="put"} (\d+)', page)[1]) for page in pages)


def measure(cluster, partitions, idempotent, linger_ms=5):
    """A producer in each zone goes round the partitions. Returns the p50 and p99 in ms, and puts a second."""
    topic, waits = kafka.create_topic(cluster.kafka_bootstrap, partitions), []
    options = {"enable.idempotence": idempotent, "linger.ms": linger_ms}
    producers = [kafka.make_producer(cluster.kafka_bootstrap, f"bench,zone_id={zone}", **options) for zone in "abc"]
    for producer in producers:
        kafka.deliver(producer, topic, [b"first"])

    def note(error, report):
        waits.append(error or report.latency() * 1000)

    before, began = puts(cluster), time.monotonic()
    for number in range(SECONDS * RATE):
        time.sleep(max(0, began + number / RATE - time.monotonic()))
        producer = producers[number % 3]
        producer.produce(topic, bytes(1024), partition=number // 3 % partitions, on_delivery=note)
        producer.poll(0)
    assert [producer.flush(120) for producer in producers] == [0, 0, 0]
    rate = (puts(cluster) - before) / (time.monotonic() - began)
    waits.sort()
    p50, p99 = waits[len(waits) // 2], waits[len(waits) * 99 // 100]
    print(f"{partitions:>6} partitions, {options}: p50 {p50:.0f} ms, p99 {p99:.0f} ms, {rate:.1f} puts a second")
    return p99, rate


def test_a_slow_store_is_waited_for_once_and_puts_do_not_grow_with_partitions(new_cluster, s3):
    s3.delay(0.1)
    settings = zip(s3.flags[::2], s3.flags[1::2], strict=True)
    flags = [f"--set={role}.{flag[2:]}={value}" for flag, value in settings for role in ["broker", "compactor"]]
    new_cluster.up("--bookies-per-zone", 1, *flags)
    # librdkafka's requests have one partition each, and an idempotent producer has five in flight.
    # Unless it lingers, it has used those up early in a flush, and its next records wait for two.
    measure(new_cluster, 1, True)
    in_order, _ = measure(new_cluster, 1, True, linger_ms=60)
    (p99, few), (wide, many) = measure(new_cluster, 10, False), measure(new_cluster, 10_000, False)
    assert max(in_order, p99, wide) < 500
    assert many <= few * 1.1
