"""Runs the benchmarks, and writes results.json and plots. Parts that are left out keep the results that are there."""

import argparse
import json
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from bench import backlog, growth, metastore, plots, steady, streams, trace
from bench.cluster import Setup, geminga
from bench.kafka import kafka
from bench.load import driver, medians, report
from bench.machine import Figures, synced_mb_per_second
from bench.rival import pulsar
from bench.targets import Results, judge

NEEDED_BYTES = 60e9
IDLE_SECONDS = 10
SIDES = {"geminga": geminga, "pulsar": pulsar}
STREAM_SIDES = {"geminga": streams.compacting, "kafka": kafka}
GROWTH = {
    "busy": growth.busy,
    "paced": growth.paced,
    "unlingered": growth.unlingered,
    "idle": growth.idle,
    "restart": growth.restart,
    "sustained": growth.sustained,
    "trace": trace.run,
}
PARTS = [*steady.WORKLOADS, "backlog", *GROWTH, "metastore", "streams"]
# A system, and the runs of some of its workloads.
Finding = tuple[str, dict[str, list[Figures]]]


def beside_pulsar(setup: Setup, side: str, parts: Sequence[str]) -> Iterator[Finding]:
    with SIDES[side](setup) as cluster, driver(setup) as client:
        time.sleep(IDLE_SECONDS * setup.scale)
        yield side, {"idle": [report("  idle", cluster.usage().memory())]}
        steady.warm_up(setup, cluster, client)
        for name in parts:
            if name == "backlog":
                yield side, {name: backlog.run(setup, cluster, client)}
            else:
                yield side, {name: steady.run(setup, cluster, client, name, steady.WORKLOADS[name])}


def run(setup: Setup, parts: Sequence[str], with_rivals: bool) -> Iterator[Finding]:
    if "batched" in parts:
        rates = [{"mb_per_s": synced_mb_per_second(setup.scratch, writers=3)} for _ in range(setup.runs)]
        yield "machine", {"disk": [report("disk", rate) for rate in rates]}
    # The backlog gets new clusters, since Pulsar keeps the data of the other workloads for many minutes.
    for group in [list(steady.WORKLOADS), ["backlog"]]:
        if shared := [name for name in group if name in parts]:
            for side in SIDES if with_rivals else ["geminga"]:
                print(side, file=sys.stderr)
                yield from beside_pulsar(setup, side, shared)
    for name in (name for name in GROWTH if name in parts):
        print(name, file=sys.stderr)
        with driver(setup) as client:
            yield "geminga", GROWTH[name](setup, client)
    if "metastore" in parts:
        for store in ["geminga", "etcd"] if with_rivals else ["geminga"]:
            print(store, file=sys.stderr)
            yield store, metastore.run(setup, store)
    if "streams" in parts:
        for side, start in STREAM_SIDES.items() if with_rivals else [("geminga", streams.compacting)]:
            print(side, file=sys.stderr)
            with start(setup) as cluster, driver(setup) as client:
                yield from ((side, found) for found in streams.run(setup, side, cluster, client))


def write(results: Results, out: Path) -> None:
    verdicts = judge(results)
    summary = {system: {name: medians(runs) for name, runs in found.items()} for system, found in results.items()}
    everything = {"targets": [asdict(verdict) for verdict in verdicts], "medians": summary, "runs": results}
    (out / "results.json").write_text(json.dumps(everything, indent=1) + "\n")
    (out / "targets.svg").write_text(plots.margins(verdicts))
    if spells := results.get("geminga", {}).get("sustained"):
        (out / "sustained.svg").write_text(plots.timeline(spells))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} [default: all]")
    parser.add_argument("--binary", type=Path, required=True, help="geminga, with geminga-writes beside it")
    parser.add_argument("--tools", type=Path, required=True, help="the directory that scripts/bench has filled")
    parser.add_argument("--out", type=Path, required=True, help="where results go")
    parser.add_argument("--scratch", type=Path, default=tempfile.gettempdir(), help="on the disk to measure")
    parser.add_argument("--runs", type=int, choices=range(1, 10), default=3, metavar="N", help="of each workload")
    parser.add_argument("--scale", type=float, default=1, help="shrinks durations and sizes, for a trial: 0.01 to 1")
    parser.add_argument("--alone", action="store_true", help="run none of Pulsar, Kafka and etcd")
    args = parser.parse_args()
    if unknown := sorted(set(args.parts) - set(PARTS)):
        parser.error(f"there is no part {unknown[0]!r}: choose from {', '.join(PARTS)}")
    if not 0.01 <= args.scale <= 1:
        parser.error("--scale is from 0.01 to 1")
    if not args.scratch.is_dir():
        parser.error(f"--scratch {args.scratch} is not a directory")
    free, needed = shutil.disk_usage(args.scratch).free, NEEDED_BYTES * args.scale
    if free < needed:
        parser.error(f"{args.scratch} has {free / 1e9:.0f} GB free, and {needed / 1e9:.0f} are needed: use --scratch")
    return args


def main() -> None:
    args = arguments()
    # As Ctrl-C does, this stops the servers and deletes their data.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    args.out.mkdir(parents=True, exist_ok=True)
    earlier = args.out / "results.json"
    results: Results = json.loads(earlier.read_text())["runs"] if earlier.exists() else {}
    with tempfile.TemporaryDirectory(prefix="geminga-bench-", dir=args.scratch) as scratch:
        setup = Setup(args.binary.resolve(), args.tools.resolve(), Path(scratch).resolve(), args.runs, args.scale)
        for system, found in run(setup, args.parts or PARTS, with_rivals=not args.alone):
            results.setdefault(system, {}).update(found)
            write(results, args.out)
    for verdict in judge(results):
        print(
            f"{'met' if verdict.margin >= 1 else 'MISSED':7}{verdict.what:38}{verdict.value:10,.3f}  {verdict.wanted}"
        )
    print(f"Results and plots are in {args.out}")


if __name__ == "__main__":
    main()
