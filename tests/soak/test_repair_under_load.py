"""Repair that takes minutes: long absences, many ledgers, and a bookie that falls behind."""

import shutil
import statistics
import threading
import time

import pulsar
import pytest

from rig.messages import payload
from rig.probes import resident_mb
from rig.repair import (
    faults,
    holders,
    new_mark,
    others,
    send_marks,
    spreads,
    status,
    steer,
    total,
    wait_bookies,
    wait_repaired,
)
from rig.waiting import scaled, until

pytestmark = [pytest.mark.soak, pytest.mark.timeout(1800)]

SEGMENT_BYTES = 16 << 10
MIB = 1 << 20


def send_each(sends):
    """Sends every (producer, payload) at once, and returns the ledgers of the receipts."""
    receipts = []
    for producer, data in sends:
        producer.send_async(data, lambda result, message_id: receipts.append((result, message_id.ledger_id())))
    until("every message has a receipt", lambda: len(receipts) == len(sends))
    assert {result for result, _ in receipts} == {pulsar.Result.Ok}
    return {ledger for _, ledger in receipts}


def load_one_bookie(cluster, ledgers, topics):
    """Brings the cluster up with so many ledgers on one bookie of zone a, and none on the other. Returns both."""
    cluster.up("--set", f"broker.max-segment-size={SEGMENT_BYTES}")
    loaded, spare = cluster.nodes(role="bookie", zone="a")
    cluster.kill([spare])
    wait_bookies(cluster, 5)
    namespace = cluster.new_namespace(retention={"retentionTimeInMinutes": -1, "retentionSizeInMB": -1})
    producers = [cluster.producer(f"{namespace}/t{number}", batching_enabled=False) for number in range(topics)]
    made, marks = set(), []
    while len(made) < ledgers:
        marks += [new_mark() for _ in producers]
        made |= send_each(
            [(it, mark.ljust(SEGMENT_BYTES)) for it, mark in zip(producers, marks[-topics:], strict=True)]
        )
    cluster.start([spare])
    wait_bookies(cluster, 6)
    return loaded, spare, marks


def test_a_short_absence_copies_nothing_and_a_return_in_mid_repair_ends_the_copying(new_cluster):
    cluster, delay = new_cluster, scaled(60, least=16)
    absent, spare, marks = load_one_bookie(cluster, ledgers=300, topics=20)
    workers = cluster.nodes(role="autorecovery")
    wait_repaired(cluster)
    steer(cluster, "--delay", f"{delay}s", "--rate", "128KiB", "--audit-interval", "2s")
    copied, audits = total(workers, "copied_bytes_total"), total(workers, "full_audits_total")

    cluster.kill([absent])
    time.sleep(delay / 2)
    assert faults(cluster)[0] >= 280
    assert total(workers, "full_audits_total") > audits
    cluster.start([absent])
    wait_repaired(cluster)
    time.sleep(delay / 2 + 2)
    assert total(workers, "copied_bytes_total") == copied
    assert spreads([spare], marks) == {""}

    cluster.kill([absent])
    until("repair is under way", lambda: total(workers, "repaired_ledgers_total") >= 20, delay + 90)
    assert total(workers, "queued_ledgers") > 150
    cluster.start([absent])
    until("the queue is dropped", lambda: total(workers, "queued_ledgers") == 0, 30)
    assert faults(cluster) == (0, 0)
    assert 0 < len(holders([spare])) < len(marks) / 2


class Probe:
    """Publishes steadily for the length of a `with` block, and times each receipt."""

    def __init__(self, cluster, topic):
        self.producer = cluster.connect().create_producer(topic, batching_enabled=False)
        self.seconds, self.stopped = [], threading.Event()
        self.thread = threading.Thread(target=self.keep_sending, daemon=True)

    def keep_sending(self):
        while not self.stopped.wait(0.01):
            started = time.monotonic()
            self.producer.send(payload(len(self.seconds)))
            self.seconds.append(time.monotonic() - started)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        assert self.thread.is_alive(), "a send failed"
        self.stopped.set()
        self.thread.join()

    def p99_ms(self):
        return statistics.quantiles(self.seconds, n=100)[98] * 1000


def test_ten_thousand_ledgers_are_repaired_at_the_rate_that_is_set_without_slowing_publishers(new_cluster):
    cluster, ledgers = new_cluster, scaled(10_000, least=3000)
    destroyed, spare, marks = load_one_bookie(cluster, ledgers, topics=100)
    workers, topic = cluster.nodes(role="autorecovery"), cluster.new_topic()
    wait_repaired(cluster)
    with Probe(cluster, topic) as baseline:
        time.sleep(30)

    steer(cluster, "--repair", "off", "--delay", "1s")
    cluster.kill([destroyed])
    shutil.rmtree(destroyed["data_dir"])
    until("the auditor has queued them", lambda: total(workers, "queued_ledgers") >= ledgers)
    assert status(cluster)["bytes_to_repair"] >= len(marks) * SEGMENT_BYTES
    with Probe(cluster, topic) as during:
        for rate in [MIB, 3 * MIB, MIB // 2]:
            steer(cluster, "--repair", "on", "--rate", rate)
            time.sleep(1)
            left, copied, since = (
                total(workers, "bytes_to_repair"),
                total(workers, "copied_bytes_total"),
                time.monotonic(),
            )
            time.sleep(8)
            measured = (total(workers, "copied_bytes_total") - copied) / (time.monotonic() - since)
            print(f"asked for {rate / MIB:.2f} MiB/s, and got {measured / MIB:.2f}")
            assert 0.7 * rate < measured < 1.1 * rate
            assert 0 < total(workers, "bytes_to_repair") < left
        steer(cluster, "--rate", 3 * MIB)
        # Scrapes share the probe's interpreter and would slow it, so they wait until the rate lets the repair end.
        due = total(workers, "bytes_to_repair") / (3 * MIB)
        time.sleep(due)
        until("the queue is empty", lambda: total(workers, "under_replicated_ledgers") == 0, 600 - due)
    wait_repaired(cluster)
    assert status(cluster)["bytes_to_repair"] == 0
    assert spreads([spare], marks) == {"a"}
    print(f"publish p99: {baseline.p99_ms():.1f} ms before, {during.p99_ms():.1f} ms during repair")
    assert during.p99_ms() <= 2 * baseline.p99_ms()


@pytest.mark.parametrize("bookies_per_zone", [1, 2])
def test_the_third_copies_that_a_paused_bookie_missed_are_filled_in_later(new_cluster, bookies_per_zone):
    cluster = new_cluster
    cluster.up("--bookies-per-zone", bookies_per_zone)
    bookies, topic = cluster.nodes(role="bookie"), cluster.new_topic("3-3-2", deduplication=True)
    cluster.consumer(topic).close()
    producer = cluster.producer(topic, batching_enabled=False)
    marks = send_marks(producer, 1)
    wait_repaired(cluster)
    slow, broker = holders(bookies)[marks[0]][0], cluster.owner(topic)["http_url"]
    steer(cluster, "--repair", "off", "--delay", "10m")
    before = peak = resident_mb(broker)
    with cluster.paused([slow]):
        for _ in range(scaled(20, least=10)):
            marks += [new_mark() for _ in range(256)]
            send_each([(producer, mark.ljust(64 << 10)) for mark in marks[-256:]])
            peak = max(peak, resident_mb(broker))
        assert "".join(sorted(set("abc") - {slow["zone"]})) in spreads(others(bookies, slow), marks[1:])
    assert peak - before < 300
    wait_bookies(cluster, len(bookies))
    steer(cluster, "--repair", "on")
    wait_repaired(cluster)
    assert all(set(zones) == set("abc") for zones in spreads(bookies, marks))
