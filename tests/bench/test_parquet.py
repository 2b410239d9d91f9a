"""How fast the WAL becomes Parquet, and how fast a consumer replays each, for records of about 1 kB."""

import itertools
import random
import re
import shutil
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from rig import kafka
from rig.binary import spare_ports
from rig.probes import cpu_seconds
from rig.registry import Serde, client, order
from rig.standalone import Standalone
from rig.tables import Tables
from rig.waiting import scaled, until

pytestmark = [pytest.mark.bench, pytest.mark.timeout(1800)]

PARTITIONS, REPLAYS = 4, 3
# Nothing is compacted under these.
IDLE = ["--compaction-interval", "24h", "--compaction-file-size", "1GiB"]
WORKING = ["--compaction-interval", "1s", "--compaction-workers", "1"]


def samples(server, kind, topic):
    """More than a compressor's window holds: random bytes, or orders of eight lines and a note of random words."""
    rng = random.Random(1)
    if kind == "bytes":
        return [rng.randbytes(1000) for _ in range(10_000)]
    serde, words = Serde(kind, topic, lambda: client(server.admin_url)), [rng.randbytes(4).hex() for _ in range(5000)]

    def filled(number):
        lines = [{"sku": rng.choice(words), "count": rng.randrange(100)} for _ in range(8)]
        return order(kind, number) | {"note": " ".join(rng.choices(words, k=90)), "lines": lines}

    return [serde.write(filled(number)) for number in range(10_000)]


@contextmanager
def started(folder, ports, flags):
    """Each time with cold caches of its own."""
    with closing(Standalone(folder, *flags, ports=ports)) as server:
        server.wait()
        yield server


def replay(server, count):
    """In seconds: how long it takes, and the server's CPU."""
    options = {"check.crcs": False, "fetch.queue.backoff.ms": 5}
    with closing(kafka.make_consumer(server.kafka_bootstrap, **options)) as consumer:
        consumer.list_topics("t")
        began, cpu, taken = time.monotonic(), cpu_seconds(server.process.child.pid), 0
        consumer.assign([TopicPartition("t", partition, OFFSET_BEGINNING) for partition in range(PARTITIONS)])
        while taken < count:
            records = consumer.consume(min(count - taken, 5000), 30)
            assert [record.error() for record in records[-1:]] == [None]
            taken += len(records)
        return time.monotonic() - began, cpu_seconds(server.process.child.pid) - cpu


def median_replay(folder, ports, count):
    runs = []
    for _ in range(REPLAYS):
        with started(folder, ports, IDLE) as server:
            runs.append(replay(server, count))
    return sorted(runs)[REPLAYS // 2]


@pytest.fixture(scope="module", params=["bytes", "avro", "json", "protobuf"])
def measured(request, tmp_path_factory):
    folder, ports, count = tmp_path_factory.mktemp(request.param), spare_ports(2), scaled(400_000)
    with started(folder, ports, IDLE) as server:
        kafka.create_topic(server.kafka_bootstrap, PARTITIONS, "t")
        values = list(itertools.islice(itertools.cycle(samples(server, request.param, "t")), count))
        producer = kafka.make_producer(server.kafka_bootstrap, **{"queue.buffering.max.messages": count})
        for number, value in enumerate(values):
            producer.produce("t", value, partition=number % PARTITIONS)
        assert producer.flush(300) == 0
    figures = {"kind": request.param, "mb": sum(map(len, values)) / 1e6}
    figures["wal"] = median_replay(folder, ports, count)
    assert not list(folder.rglob("*.parquet"))
    with started(folder, ports, WORKING) as server:
        tables = Tables(server, "t").enable("iceberg")
        until("all is in the table", lambda: time.sleep(0.2) or tables.show()["rows"] == count, 600)
        status = Path(f"/proc/{server.process.child.pid}/status").read_text()
        figures["cpu"], figures["stored_mb"] = cpu_seconds(server.process.child.pid), tables.show()["bytes"] / 1e6
        figures["peak_mb"] = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1e3
    figures["parquet"] = median_replay(folder, ports, count)
    shutil.rmtree(server.data_dir)
    return figures


def test_a_worker_converts_50_mb_a_second_on_a_core(measured):
    """All the CPU of the whole process counts, from its start."""
    rate = measured["mb"] / measured["cpu"]
    print(f"{measured['kind']}: {measured['mb']:.0f} MB into {measured['stored_mb']:.0f} MB", end=", ")
    print(f"{rate:.0f} MB/s a core, at most {measured['peak_mb']:.0f} MB resident")
    assert rate >= 50
    assert measured["peak_mb"] < 600


def test_replay_from_parquet_is_at_least_half_as_fast_as_from_the_wal(measured):
    for source in ["wal", "parquet"]:
        rate, for_a_core = (measured["mb"] / seconds for seconds in measured[source])
        print(f"{measured['kind']} from {source}: {rate:.0f} MB/s, and {for_a_core:.0f} MB/s for a core of the server")
    assert measured["parquet"][0] <= 2 * measured["wal"][0]
