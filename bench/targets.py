"""The ratios that Geminga aims at, worked out from the results."""

from collections.abc import Callable
from dataclasses import dataclass

from bench.load import medians
from bench.machine import Figures

# By system, then by workload: each run's figures.
Results = dict[str, dict[str, list[Figures]]]
Formula = Callable[[Results], float]


@dataclass(frozen=True)
class Target:
    what: str
    formula: Formula
    at_least: float | None = None
    at_most: float | None = None


@dataclass(frozen=True)
class Verdict:
    what: str
    value: float
    wanted: str
    # Above 1 where the target is met.
    margin: float


def median(workload: str, figure: str, system: str = "geminga") -> Formula:
    return lambda results: medians(results[system][workload])[figure]


def over(above: Formula, below: Formula) -> Formula:
    return lambda results: above(results) / below(results)


def beside(workload: str, figure: str, rival: str = "pulsar") -> Formula:
    return over(median(workload, figure), median(workload, figure, rival))


def drift(figure: str) -> Formula:
    """The last quarter of the sustained run over its second. The first is left to the client's compiler."""

    def formula(results: Results) -> float:
        spells = results["geminga"]["sustained"]
        quarter = len(spells) // 4
        return medians(spells[-quarter:])[figure] / medians(spells[quarter : 2 * quarter])[figure]

    return formula


def loaded(figure: str) -> Formula:
    """Geminga's most over Pulsar's most, of the two workloads that run flat out."""

    def most(system: str) -> Formula:
        return lambda results: max(median(name, figure, system)(results) for name in ["unbatched", "batched"])

    return over(most("geminga"), most("pulsar"))


DISK = median("disk", "mb_per_s", "machine")
TARGETS = [
    Target("unbatched: rate, of Pulsar's", beside("unbatched", "stored_per_s"), at_least=3),
    Target("unbatched: CPU, of Pulsar's", beside("unbatched", "cpu_us"), at_most=1 / 5),
    Target("batched: rate, of Pulsar's", beside("batched", "stored_per_s"), at_least=1.7),
    Target("batched: CPU, of Pulsar's", beside("batched", "cpu_us"), at_most=1 / 2),
    Target("batched: bytes to disk a byte", median("batched", "disk_bytes_per_byte"), at_most=3.3),
    Target("batched: of the disk's bandwidth", over(median("batched", "disk_mb_per_s"), DISK), at_least=0.85),
    Target("latency: p50, of Pulsar's", beside("latency", "p50_ms"), at_most=1 / 2),
    Target("latency: p99, of Pulsar's", beside("latency", "p99_ms"), at_most=1 / 4),
    Target("topics: CPU, of Pulsar's", beside("topics", "cpu_us"), at_most=1 / 4),
    Target("topics: p99, of Pulsar's", beside("topics", "p99_ms"), at_most=1),
    Target("memory: idle, of Pulsar's", beside("idle", "memory_mb"), at_most=1 / 20),
    Target("memory: loaded, of Pulsar's", loaded("memory_mb"), at_most=1 / 12),
    Target("resident sets: idle, of Pulsar's", beside("idle", "resident_mb"), at_most=1 / 20),
    Target("resident sets: loaded, of Pulsar's", loaded("resident_mb"), at_most=1 / 12),
    Target("Key_Shared: rate, of Pulsar's", beside("key_shared", "delivered_per_s"), at_least=3),
    Target("backlog: rate, of Pulsar's", beside("backlog", "mb_per_s"), at_least=1.5),
    Target(
        "backlog: live p99, of quiet", over(median("backlog", "p99_ms"), median("backlog", "quiet_p99_ms")), at_most=2
    ),
    Target(
        "10,000 busy topics: CPU, of 10's", over(median("many_busy", "cpu_us"), median("few_busy", "cpu_us")), at_most=2
    ),
    Target("the same at one rate", over(median("many_paced", "cpu_us"), median("few_paced", "cpu_us")), at_most=2),
    Target("100,000 idle topics: MB", median("idle_topics", "memory_mb"), at_most=1000),
    Target("100,000 idle topics: resident MB", median("idle_topics", "resident_mb"), at_most=1000),
    Target("100,000 idle topics: failover ms", median("idle_topics", "failover_ms"), at_most=5000),
    Target(
        "restart: with 21 times the data",
        over(median("restart_large", "seconds"), median("restart_small", "seconds")),
        at_most=1.5,
    ),
    Target("ten minutes: rate, late of early", drift("stored_per_s"), at_least=0.9),
    Target("ten minutes: memory, late of early", drift("memory_mb"), at_most=1.1),
    Target("ten minutes: disk, late of early", drift("stored_mb"), at_most=1.1),
    Target("traced: unbatched, of untraced", median("trace_unbatched", "rate_ratio"), at_least=0.9),
    Target("traced: Key_Shared, of untraced", median("trace_key_shared", "rate_ratio"), at_least=0.9),
    Target("traced: 1,000 topics, of untraced", median("trace_topics", "rate_ratio"), at_least=0.9),
    Target("metastore: writes, of etcd's", beside("writes", "writes_per_s", "etcd"), at_least=2),
    Target("streams: rate, of Kafka's", beside("streams", "mb_per_s", "kafka"), at_least=1),
    Target("streams: CPU, of Kafka's", beside("streams", "serving_cpu_s_per_gb", "kafka"), at_most=1 / 2),
    Target("streams: the same with compaction", beside("streams", "cpu_s_per_gb", "kafka"), at_most=1 / 2),
    Target("streams: bill, of Kafka's", beside("bill", "total", "kafka"), at_most=1 / 10),
    Target("on bookies, 100 a second: p99 ms", median("streams_paced", "p99_ms"), at_most=20),
    Target("on bookies, 500 a second: p99 ms", median("streams_brisk", "p99_ms"), at_most=20),
]


def judge(results: Results) -> list[Verdict]:
    """Leaves out the targets whose workloads have not been run."""
    verdicts = []
    for target in TARGETS:
        try:
            value = target.formula(results)
        except KeyError:
            continue
        if target.at_least is not None:
            verdicts.append(Verdict(target.what, value, f"at least {target.at_least:.4g}", value / target.at_least))
        elif target.at_most is not None:
            verdicts.append(Verdict(target.what, value, f"at most {target.at_most:.4g}", target.at_most / value))
    return verdicts
