"""Kafka's Java client on stream topics, or on Apache Kafka, and the bill that follows from what it costs them."""

import json
import re
import subprocess
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager

from bench.cluster import DIRECT, Cluster, Setup, geminga
from bench.load import Driver, Shape, medians, report
from bench.machine import Figures, stored_bytes, usage

# With this many payloads, no codec finds one twice in its window.
BULK = Shape(topics=12, bytes=1024, in_flight=150_000, batched=True, payloads=32_749)
PACED = {"streams_brisk": 500, "streams_paced": 100}
SETTLE_SECONDS, MEASURE_SECONDS, WARM_UPS = 8, 15, 3
# The bill is for this, for a month, with one consumer.
GB_PER_SECOND, RETENTION_SECONDS, MONTH_SECONDS = 1, 7 * 86_400, 730 * 3600
# In dollars, with 4 GiB of memory. `geminga cost` has the other prices.
CORE_MONTH = 35
COUNTERS = {
    "puts": r'geminga_object_requests_total{op="(?:put|list)"}',
    "gets": r'geminga_object_requests_total{op="get"}',
    "flushed": r"geminga_stream_flushed_bytes_total{[^}]*}",
    "converted": "geminga_compactor_converted_bytes_total",
    "filed": "geminga_compactor_written_bytes_total",
    "crossed": r'geminga_kafka_bytes_total{[^}]*zone="(?:other|unknown)"}|geminga_ledger_cross_zone_\w+{[^}]*}',
}


def compacting(setup: Setup) -> AbstractContextManager[Cluster]:
    """With rounds so short that a run pays for compacting all that it writes."""
    return geminga(setup, "--set=compactor.compaction-interval=5s")


def counters(cluster: Cluster) -> Counter[str]:
    """Summed over Geminga's nodes. Kafka has none of them."""
    sums: Counter[str] = Counter()
    for node in cluster.layout()["nodes"]:
        if node.get("role") in ("broker", "compactor"):
            with DIRECT.open(f"{node['http_url']}/metrics", timeout=60) as reply:
                page = reply.read().decode()
            for name, pattern in COUNTERS.items():
                sums[name] += sum(int(float(value)) for value in re.findall(rf"(?m)^(?:{pattern}) (\S+)", page))
    return sums


def spell(setup: Setup, cluster: Cluster, client: Driver, shape: Shape, **settings: str) -> Figures:
    """One run, on a topic of its own. Ratios to the payload are over all of it, settling included."""
    counted, held = counters(cluster), stored_bytes(cluster.folder)
    compactors = [node["pid"] for node in cluster.layout()["nodes"] if node.get("role") == "compactor"]
    with client.load_at(shape, url=cluster.layout()["kafka_bootstrap"], prefix=uuid.uuid4().hex, **settings):
        time.sleep(SETTLE_SECONDS * setup.scale)
        before = usage(compactors).cpu_seconds
        figures = client.measure(cluster, shape, MEASURE_SECONDS * setup.scale)
        compacting_cores = (usage(compactors).cpu_seconds - before) / (MEASURE_SECONDS * setup.scale)
        sample, counted = client.sample(), counters(cluster) - counted
        held = stored_bytes(cluster.folder) - held
    payload = sample["stored"] * shape.bytes
    mb_per_s, cpu_s_per_gb = figures["stored_per_s"] * shape.bytes / 1e6, figures["cpu_us"] / shape.bytes * 1e3
    # The WAL is gone within a minute, so what is kept for a week is the files.
    kept = counted["flushed"] * counted["filed"] / counted["converted"] if counted["converted"] else held
    return figures | {
        "mb_per_s": mb_per_s,
        "cpu_s_per_gb": cpu_s_per_gb,
        "serving_cpu_s_per_gb": cpu_s_per_gb - compacting_cores / mb_per_s * 1e3,
        "held_per_byte": kept / payload,
        "sent_across_per_byte": sample["crossed"] / sample["stored"],
        "counted_across_per_byte": counted["crossed"] / payload,
        "puts_per_gb": counted["puts"] / payload * 1e9,
        "gets_per_gb": counted["gets"] / payload * 1e9,
    }


def bill(setup: Setup, side: str, run: Figures) -> Figures:
    """At `geminga cost`'s prices. Kafka's consumers are taken to read in their own zone, and its disks to be full."""
    prices = json.loads(subprocess.check_output([setup.binary, "cost", "--show-prices", "--json"]))
    month_gb, held_gb = GB_PER_SECOND * MONTH_SECONDS, GB_PER_SECOND * RETENTION_SECONDS * run["held_per_byte"]
    # Of Kafka's three copies, two were sent to other zones.
    replicated = run["held_per_byte"] * 2 / 3 if side == "kafka" else 0
    across = replicated + max(run["sent_across_per_byte"], run["counted_across_per_byte"])
    requests = run["puts_per_gb"] * prices["thousand_puts"] + run["gets_per_gb"] * prices["thousand_gets"]
    items = {
        "cross_zone": month_gb * across * prices["cross_zone_gb"],
        "storage": held_gb * prices["disk_gb_month" if side == "kafka" else "object_gb_month"],
        "requests": month_gb * requests / 1000,
        "cores": GB_PER_SECOND * run["cpu_s_per_gb"] * CORE_MONTH,
    }
    return items | {"total": sum(items.values())}


def run(setup: Setup, side: str, cluster: Cluster, client: Driver) -> Iterator[dict[str, list[Figures]]]:
    def after_rest(what: str, shape: Shape, **settings: str) -> Figures:
        """Waits until the last topic's data has been freed, or stays as it is."""
        sizes = [stored_bytes(cluster.folder)]
        while sizes[-1] > empty + 2e8 and (len(sizes) < 45 or sizes[-1] < sizes[-45]):
            time.sleep(1)
            sizes.append(stored_bytes(cluster.folder))
        return report(f"  {what}", spell(setup, cluster, client, shape, **settings))

    empty = stored_bytes(cluster.folder)
    for _ in range(WARM_UPS):
        after_rest("warming up", BULK)
    runs = [after_rest("streams", BULK) for _ in range(setup.runs)]
    yield {"streams": runs, "bill": [report("  bill", bill(setup, side, medians(runs)))]}
    fast = {"wal": "bookies"} if side == "geminga" else {}
    for name, rate in PACED.items():
        shape = Shape(topics=12, bytes=1024, in_flight=10_000, rate=rate)
        # Java compiles other code for lone records, and takes a core to do it.
        for _ in range(WARM_UPS if rate == max(PACED.values()) else 0):
            after_rest("warming up", shape, **fast)
        yield {name: [after_rest(name, shape, **fast) for _ in range(setup.runs)]}
