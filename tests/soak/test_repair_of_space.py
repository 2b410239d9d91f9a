"""Disks that fill, and ledgers that could be left behind."""

import random
import threading
import time
from contextlib import suppress
from pathlib import Path

import pulsar
import pytest
import requests

from rig.messages import expect, payload, send
from rig.probes import metrics
from rig.repair import status, steer, wait_repaired
from rig.waiting import scaled, until

pytestmark = pytest.mark.soak

MESSAGE_BYTES = 8 << 10
# For fences and tombstones, and what the active file allocates ahead.
SLACK_BYTES = 512 << 10
# A read-only bookie compacts at once, so by then it has freed all that it can.
SETTLE_SECONDS = 3


def gauges(cluster, name):
    return [metrics(bookie["http_url"])[name] for bookie in cluster.nodes(role="bookie")]


class Feed:
    """Keeps one message in flight, so that it stops without an error when the disks are full."""

    def __init__(self, cluster, quorum=None):
        self.topic = cluster.new_topic(quorum, deduplication=True)
        cluster.consumer(self.topic).close()
        self.producer = cluster.producer(self.topic, batching_enabled=False)
        self.sent, self.results = 0, []

    def offer(self):
        if len(self.results) == self.sent:
            self.producer.send_async(payload(self.sent, MESSAGE_BYTES), lambda result, _: self.results.append(result))
            self.sent += 1


def test_full_disks_serve_all_but_writes_and_free_themselves(new_cluster):
    cluster = new_cluster
    limits = ["--set", "bookie.max-disk-size=16MiB", "--set", "broker.max-segment-size=256KiB"]
    cluster.up("--bookies-per-zone", 1, *limits)
    steer(cluster, "--delay", "1s")
    pids = [bookie["pid"] for bookie in cluster.nodes(role="bookie")]
    lasting, consumed, deleted, topping_up = Feed(cluster), Feed(cluster), Feed(cluster), Feed(cluster, "1-1-1")

    # Writes in three zones stop when two are full. A topic with one copy fills the third.
    # A bookie that fills before it has compacted its padding gets room back, so the feeds go on until none does.
    deadline, had_room_at = time.monotonic() + 300, time.monotonic()
    while any(writable := gauges(cluster, "bookie_SERVER_STATUS")) or time.monotonic() < had_room_at + SETTLE_SECONDS:
        assert time.monotonic() < deadline, writable
        if any(writable):
            had_room_at = time.monotonic()
        for _ in range(10):
            for feed in [lasting, consumed, deleted] if sum(writable) > 1 else [topping_up]:
                feed.offer()
            time.sleep(0.002)
    lasting.offer()
    stored = len(lasting.results)
    assert stored > 100

    owner = cluster.owner(lasting.topic)
    cluster.kill([owner])
    cluster.avoid([owner])
    reader = cluster.client.create_reader(lasting.topic, pulsar.MessageId.earliest)
    assert [int(reader.read_next(60_000).data()) for _ in range(stored)] == list(range(stored))
    assert not any(gauges(cluster, "bookie_SERVER_STATUS")), "the takeover and the reads were on full disks"

    consumer = cluster.consumer(consumed.topic)
    messages = [consumer.receive(60_000) for _ in range(len(consumed.results))]
    consumer.acknowledge_cumulative(messages[2])
    backlog = len(messages) - 3
    until("an ack counts", lambda: cluster.subscription_stats(consumed.topic)["msgBacklog"] in (backlog, backlog + 1))
    assert not any(gauges(cluster, "bookie_SERVER_STATUS"))
    cluster.admin("DELETE", f"{deleted.topic}?force=true")
    consumer.acknowledge_cumulative(messages[-1])

    until("every bookie is writable", lambda: all(gauges(cluster, "bookie_SERVER_STATUS")))
    until("the send that waited has its receipt", lambda: len(lasting.results) == lasting.sent)
    assert set(lasting.results) == {pulsar.Result.Ok}
    # More than deleting one of the two short-lived topics could have made room for.
    more = stored * 5 // 4
    send(lasting.producer, range(lasting.sent, lasting.sent + more), MESSAGE_BYTES)
    expect(cluster.consumer(lasting.topic), range(lasting.sent + more))
    wait_repaired(cluster)
    assert [bookie["pid"] for bookie in cluster.nodes(role="bookie")] == pids


def used_bytes(cluster):
    """What each bookie's files take on the disk."""

    def size(path):
        with suppress(FileNotFoundError):
            return path.stat().st_blocks * 512
        return 0

    return [sum(map(size, Path(bookie["data_dir"]).glob("*.log"))) for bookie in cluster.nodes(role="bookie")]


def delete(cluster, topic):
    """Asks each broker in turn, since any may be dead. True once the topic is gone."""
    for broker in cluster.nodes(role="broker"):
        with suppress(requests.RequestException):
            url = f"{broker['http_url']}/admin/v2/{topic.replace('://', '/')}?force=true"
            if requests.delete(url, timeout=10).status_code in (204, 404):
                return True
    return False


def test_brokers_that_die_in_rollover_trimming_and_deletion_leave_no_ledger_behind(new_cluster):
    cluster = new_cluster
    cluster.up("--set", "bookie.max-disk-size=64MiB", "--set", "broker.max-segment-size=16KiB")
    namespace, baseline = cluster.new_namespace(), used_bytes(cluster)
    kept = f"persistent://{namespace}/kept"
    cluster.consumer(kept).close()
    stopped, lives = threading.Event(), []

    def is_back():
        return all(now <= then + SLACK_BYTES for now, then in zip(used_bytes(cluster), baseline, strict=True))

    def churn(lane):
        """Each life of a topic rolls it over, trims it and deletes it."""
        client = cluster.connect(timeout_seconds=10)
        while not stopped.is_set():
            topic = f"persistent://{namespace}/t{lane}-{len(lives)}"
            with suppress(pulsar.PulsarException):
                consumer = client.subscribe(topic, "s")
                producer = client.create_producer(topic, batching_enabled=False, send_timeout_millis=10_000)
                for number in range(30):
                    producer.send(payload(number, 2 * MESSAGE_BYTES))
                    if number < 20:
                        consumer.acknowledge(consumer.receive(10_000))
                producer.close()
                consumer.close()
            lives.append(delete(cluster, topic))

    lanes = [threading.Thread(target=churn, args=(lane,), daemon=True) for lane in range(8)]
    for lane in lanes:
        lane.start()
    chance = random.Random(10)
    for _ in range(scaled(20, least=5)):
        time.sleep(chance.uniform(0.5, 2))
        victim = [chance.choice(cluster.nodes(role="broker"))]
        cluster.kill(victim)
        cluster.start(victim)
    stopped.set()
    for lane in lanes:
        lane.join()
    cluster.disconnect()
    collected = gauges(cluster, "bookie_DELETED_LEDGER_TOTAL")
    print(f"{len(lives)} topics lived, and the bookies had collected {collected} ledgers")
    assert min(collected) > 50
    send(cluster.producer(kept), range(1000), MESSAGE_BYTES)
    cluster.disconnect()
    assert not is_back()

    for topic in cluster.admin("GET", f"persistent/{namespace}"):
        until(f"{topic} is deleted", lambda topic=topic: delete(cluster, topic))
    until("no ledger is left", lambda: status(cluster)["ledgers"] == 0)
    until("no bookie holds one", lambda: not any(gauges(cluster, "bookie_ledgers_count")))

    until("the disks are back to their baseline", is_back)
