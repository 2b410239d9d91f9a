"""What changes as topics, data and time pile up. Only Geminga runs these."""

import json
import time
from dataclasses import replace

from bench import backlog, steady
from bench.cluster import DIRECT, Cluster, Setup, geminga, local
from bench.load import Driver, Shape, report
from bench.machine import Figures, empty_page_cache, stored_bytes, wait_for

BUSY = Shape(topics=10, bytes=1024, in_flight=1000)
MANY_BUSY_TOPICS = 10_000
IDLE_TOPICS, IDLE_AT_ONCE = 100_000, 5000
ACTIVE = Shape(topics=100, bytes=1024, in_flight=10_000, rate=1000)
FAILOVER_SECONDS = 30
SUSTAINED_SECONDS, SUSTAINED_SPELLS = 600, 20


def busy(setup: Setup, client: Driver) -> dict[str, list[Figures]]:
    return few_and_many(setup, client, "busy", BUSY)


def paced(setup: Setup, client: Driver) -> dict[str, list[Figures]]:
    """At one rate for both, since a higher rate alone makes each message cheaper."""
    return few_and_many(setup, client, "paced", replace(BUSY, rate=int(MANY_BUSY_TOPICS * setup.scale)))


def few_and_many(setup: Setup, client: Driver, name: str, few: Shape) -> dict[str, list[Figures]]:
    shapes = {f"few_{name}": few, f"many_{name}": replace(few, topics=int(MANY_BUSY_TOPICS * setup.scale))}
    with geminga(setup) as cluster:
        steady.warm_up(setup, cluster, client)
        return {name: steady.run(setup, cluster, client, name, shape) for name, shape in shapes.items()}


def unlingered(setup: Setup, client: Driver) -> dict[str, list[Figures]]:
    """`topics` with each message synced at once."""
    with geminga(setup, "--set", "broker.max-linger=0s") as cluster:
        steady.warm_up(setup, cluster, client)
        return {"unlingered": steady.run(setup, cluster, client, "unlingered", steady.WORKLOADS["topics"])}


def idle(setup: Setup, client: Driver) -> dict[str, list[Figures]]:
    """Each idle topic has a subscription, and has carried a message. They share their bundles with the active ones."""
    with geminga(setup, "--set", "broker.topic-idle-time=5s") as cluster:
        namespace, at_once = cluster.new_namespace(), int(IDLE_AT_ONCE * setup.scale)
        shape = Shape(topics=at_once, bytes=1024, in_flight=1000, messages=at_once)
        for group in range(IDLE_TOPICS // IDLE_AT_ONCE):
            with client.load(cluster, shape, namespace, f"idle-{group}-"):
                backlog.wait_until(client, "delivered", at_once)
        wait_for("every topic is unloaded", lambda: loaded_topics(cluster) == 0)
        topics = len(json.loads(cluster.admin("GET", f"namespaces/{namespace}/topics")))
        figures = {"topics": topics, **cluster.usage().memory()}
        with client.load(cluster, ACTIVE, namespace):
            client.measure(cluster, ACTIVE, steady.SETTLE_SECONDS * setup.scale)
            busiest = max(nodes(cluster, "broker"), key=lambda node: metric(node, "geminga_broker_topics"))
            local(setup, cluster, "kill", "--node", busiest["name"])
            time.sleep(FAILOVER_SECONDS * setup.scale)
            figures["failover_ms"] = client.sample()["max_ms"]
        return {"idle_topics": [report("  idle topics", figures)]}


def restart(setup: Setup, client: Driver) -> dict[str, list[Figures]]:
    """A bookie is killed and started from a cold page cache: with a twentieth of the backlog, then with 21 of them."""
    results = {}
    with geminga(setup) as cluster:
        bookie = nodes(cluster, "bookie")[0]
        for name, share in {"restart_small": 0.05, "restart_large": 1}.items():
            backlog.fill(replace(setup, scale=setup.scale * share), cluster, client, cluster.new_namespace(), 1)
            results[name] = [report(f"  {name}", time_restart(setup, cluster, bookie)) for _ in range(setup.runs)]
    return results


def time_restart(setup: Setup, cluster: Cluster, bookie: dict[str, str]) -> Figures:
    local(setup, cluster, "kill", "--node", bookie["name"])
    data = cluster.folder / bookie["data_dir"]
    empty_page_cache(data)
    began = time.monotonic()
    local(setup, cluster, "start", "--node", bookie["name"])
    return {"seconds": time.monotonic() - began, "stored_mb": stored_bytes(data) / 1e6}


def sustained(setup: Setup, client: Driver) -> dict[str, list[Figures]]:
    """`batched` in spells, while what is consumed is trimmed."""
    shape, spells = steady.WORKLOADS["batched"], []
    with geminga(setup) as cluster, client.load(cluster, shape, cluster.new_namespace()):
        for _ in range(SUSTAINED_SPELLS):
            figures = client.measure(cluster, shape, SUSTAINED_SECONDS / SUSTAINED_SPELLS * setup.scale)
            spells.append(report("  sustained", figures | {"stored_mb": stored_bytes(cluster.folder) / 1e6}))
    return {"sustained": spells}


def nodes(cluster: Cluster, role: str) -> list[dict[str, str]]:
    return [node for node in cluster.layout()["nodes"] if node["role"] == role]


def metric(node: dict[str, str], name: str) -> float:
    with DIRECT.open(f"{node['http_url']}/metrics?tenants=false", timeout=30) as reply:
        return next(
            float(line.split()[1]) for line in reply.read().decode().splitlines() if line.startswith(f"{name} ")
        )


def loaded_topics(cluster: Cluster) -> float:
    return sum(metric(node, "geminga_broker_topics") for node in nodes(cluster, "broker"))
