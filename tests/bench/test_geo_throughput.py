"""One topic's throughput to a distant region, beside its throughput at home. Both regions share this machine."""

import json
import os
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest

from rig import geo
from rig.binary import geminga
from rig.relay import Relay
from rig.waiting import PATIENCE_SECONDS, scaled, until

pytestmark = [pytest.mark.bench, pytest.mark.timeout(1800)]

MESSAGE_BYTES = 1024
LAYOUTS = {"standalone": geo.Site, "cluster": geo.ClusterSite}
# The flags of `perf produce`, and how many messages each measurement takes.
LOADS = {
    "unbatched": (["--in-flight", 1000], 400_000),
    "batched": (["--batch", 100, "--in-flight", 8000], 1_000_000),
}


def relay_megabytes_per_second(round_trip_seconds, seconds=2):
    """What the relay carries with nothing else to do."""

    def flood():
        with socket.create_connection(("127.0.0.1", relay.port)) as near:
            block, end = bytes(1 << 20), time.monotonic() + seconds
            while time.monotonic() < end:
                near.sendall(block)

    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        closing(Relay(server.getsockname()[1], round_trip_seconds)) as relay,
    ):
        threading.Thread(target=flood, daemon=True).start()
        with server.accept()[0] as far:
            buffer, carried = bytearray(1 << 20), 0
            far.recv_into(buffer)
            began = time.monotonic()
            while size := far.recv_into(buffer):
                carried += size
            return carried / (time.monotonic() - began) / 1e6


def confine(pids, cores):
    for pid in pids:
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)


def servers(region):
    return (
        [region.process.child.pid] if isinstance(region, geo.Site) else [it["pid"] for it in region.layout()["nodes"]]
    )


@contextmanager
def producers(east, west, is_divided):
    """A thread to produce in. If divided, it and east get half of the cores, and west and the relay the rest."""
    cores = sorted(os.sched_getaffinity(0))
    near, far = (cores[: len(cores) // 2], cores[len(cores) // 2 :]) if is_divided else (cores, cores)
    confine(servers(east), near)
    confine([*servers(west), os.getpid()], far)
    try:
        with ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, near)) as pool:
            yield pool
    finally:
        confine([os.getpid()], cores)


def produce(region, topic, flags, count):
    """Messages a second."""
    flags = [*flags, "--size", MESSAGE_BYTES, "--count", count, "--timeout", "60s", "--service-url", region.service_url]
    total = json.loads(geminga("perf", "produce", topic, "--json", *flags))
    return total["messages"] / total["seconds"]


def entries(region, topic):
    return region.admin("GET", f"{topic}/internalStats")["numberOfEntries"]


def arrival_rate(east, west, topic, count, is_produced):
    """Messages a second that west stores, from when it has its first new entry until it has them all."""
    before = 1
    first = until("messages arrive", lambda: entries(west, topic) - before)
    began = time.monotonic()
    while not (is_produced() and entries(west, topic) == entries(east, topic)):
        assert time.monotonic() < began + 5 * PATIENCE_SECONDS, "replication has not ended"
        time.sleep(0.02)
    return count * (1 - first / (entries(east, topic) - before)) / (time.monotonic() - began)


def measure(world, pool, flags, count):
    """Messages a second."""
    east, west = world["east"], world["west"]
    local = pool.submit(produce, east, world.new_topic("east"), flags, count).result()
    busy, behind = topics = [world.new_topic("east", "west") for _ in range(2)]
    for topic in topics:
        produce(east, topic, flags, 1)
        geo.wait_sent(east, topic, "west")
    producing = pool.submit(produce, east, busy, flags, count)
    live = arrival_rate(east, west, busy, count, producing.done)
    with west.out_of_reach():
        pool.submit(produce, east, behind, flags, count).result()
    catching_up = arrival_rate(east, west, behind, count, lambda: True)
    return {"unlinked": local, "linked, at home": producing.result(), "live": live, "catching up": catching_up}


@pytest.mark.parametrize("round_trip_ms", [0, 200, 300])
@pytest.mark.parametrize("load", LOADS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("cores", ["divided", "shared"])
def test_a_topic_replicates_at_half_its_local_throughput_or_more(tmp_path, cores, layout, load, round_trip_ms):
    flags, count = LOADS[load][0], scaled(LOADS[load][1])
    relayed = relay_megabytes_per_second(round_trip_ms / 1000)
    with (
        geo.standalones(
            tmp_path, "east", "west", round_trip_seconds=round_trip_ms / 1000, kind=LAYOUTS[layout]
        ) as world,
        producers(world["east"], world["west"], cores == "divided") as pool,
    ):
        rates = measure(world, pool, flags, count)
    for name in world:
        shutil.rmtree(tmp_path / name / "data")
    print(
        f"{cores} cores, {layout}, {load}, {round_trip_ms} ms, {count} messages; the relay carries {relayed:.0f} MB/s"
    )
    for what, rate in rates.items():
        print(f"  {what:<16}{rate * MESSAGE_BYTES / 1e6:>6.1f} MB/s {rate / rates['unlinked']:>5.0%}")
    assert rates["catching up"] >= rates["unlinked"] / 2
    # Where the far end and the relay take their CPU from the home region, twice the work cannot keep half the rate.
    assert cores == "shared" or rates["live"] >= rates["unlinked"] / 2
