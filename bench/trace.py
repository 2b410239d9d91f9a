"""What message trace costs: it is switched on and off under a running load."""

import time

from bench.cluster import Cluster, Setup, geminga
from bench.load import Driver, Shape, report
from bench.machine import Figures
from bench.steady import SETTLE_SECONDS, WORKLOADS, warm_up

SHAPES = {
    "trace_unbatched": WORKLOADS["unbatched"],
    "trace_key_shared": WORKLOADS["key_shared"],
    "trace_topics": Shape(topics=1000, bytes=1024, in_flight=10_000),
}
# Short spells side by side, since the machine's own speed wanders more than tracing costs.
SPELL_SECONDS = 4
ROUNDS_PER_RUN = 2


def one_round(setup: Setup, cluster: Cluster, client: Driver, shape: Shape, namespace: str) -> Figures:
    """Off, on, on and off, so that a steady drift cancels out."""
    sums = {is_on: {"stored_per_s": 0.0, "cpu_us": 0.0} for is_on in (False, True)}
    for is_on in (False, True, True, False):
        cluster.admin("POST", f"namespaces/{namespace}/messageTrace", {"enabled": is_on})
        spell = client.measure(cluster, shape, SPELL_SECONDS * setup.scale)
        for figure in sums[is_on]:
            sums[is_on][figure] += spell[figure] / 2
    return {
        "untraced_per_s": sums[False]["stored_per_s"],
        "rate_ratio": sums[True]["stored_per_s"] / sums[False]["stored_per_s"],
        "cpu_ratio": sums[True]["cpu_us"] / sums[False]["cpu_us"],
    }


def run(setup: Setup, client: Driver) -> dict[str, list[Figures]]:
    found = {}
    with geminga(setup) as cluster:
        warm_up(setup, cluster, client)
        for name, shape in SHAPES.items():
            namespace = cluster.new_namespace()
            cluster.admin("POST", f"namespaces/{namespace}/messageTrace", {"enabled": True})
            with client.load(cluster, shape, namespace):
                time.sleep(SETTLE_SECONDS * setup.scale)
                rounds = range(setup.runs * ROUNDS_PER_RUN)
                found[name] = [report(f"  {name}", one_round(setup, cluster, client, shape, namespace)) for _ in rounds]
    return found
