"""Load from the official Java clients, and what it costs the servers."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from subprocess import PIPE

from bench.cluster import Cluster, Setup
from bench.machine import Figures


@dataclass(frozen=True)
class Shape:
    topics: int
    bytes: int
    in_flight: int
    batched: bool = False
    # Messages a second in all, or 0 for as many as are taken.
    rate: int = 0
    messages: int = 2**62
    # On each topic.
    producers: int = 1
    consumers: int = 1
    subscription: str = "s"
    # With any, messages have random keys and the subscription is Key_Shared.
    keys: int = 0
    # How many different random payloads take turns.
    payloads: int = 509


class Driver:
    """A process of java/Driver.java."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def ask(self, command: str) -> Figures:
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        print(command, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise SystemExit(f"the Java client ended during {command!r}; its error is above")
        return dict(json.loads(answer))

    def sample(self) -> Figures:
        return self.ask("sample")

    def load(self, cluster: Cluster, shape: Shape, namespace: str, name: str = "t") -> AbstractContextManager[None]:
        return self.load_at(shape, url=cluster.layout()["service_url"], prefix=f"persistent://{namespace}/{name}")

    @contextmanager
    def load_at(self, shape: Shape, **place: str) -> Iterator[None]:
        """Afterwards, every message that was sent must have been stored, and delivered if there are consumers."""
        settings = asdict(shape) | place
        self.ask("start " + " ".join(f"{key}={value}" for key, value in settings.items()))
        yield
        end = self.ask("stop")
        if end["failed"] or (shape.consumers and end["delivered"] < end["stored"]):
            raise SystemExit(f"messages failed or went missing: {end}")

    def measure(self, cluster: Cluster, shape: Shape, seconds: float) -> Figures:
        """Of the load that is running."""
        first, before = self.sample(), cluster.usage()
        time.sleep(seconds)
        last, after = self.sample(), cluster.usage()
        elapsed, stored = last["seconds"] - first["seconds"], max(last["stored"] - first["stored"], 1)
        written = after.written_bytes - before.written_bytes
        return {
            "stored_per_s": stored / elapsed,
            "delivered_per_s": (last["delivered"] - first["delivered"]) / elapsed,
            "cpu_us": (after.cpu_seconds - before.cpu_seconds) * 1e6 / stored,
            "p50_ms": last["p50_ms"],
            "p99_ms": last["p99_ms"],
            "max_ms": last["max_ms"],
            "disk_bytes_per_byte": written / stored / shape.bytes,
            "disk_mb_per_s": written / elapsed / 1e6,
            **after.memory(),
        }


@contextmanager
def driver(setup: Setup, niceness: int = 0) -> Iterator[Driver]:
    options = ["-XX:+UseParallelGC", "-Xmn512m", "--add-opens=java.base/sun.net=ALL-UNNAMED"]
    options += ["-Dslf4j.internal.verbosity=ERROR", "-cp", f"{setup.tools}/classes:{setup.tools}/client/*"]
    argv = ["nice", f"-n{niceness}", "java", *options, "Driver"]
    with subprocess.Popen(argv, stdin=PIPE, stdout=PIPE, text=True, start_new_session=niceness > 0) as process:
        try:
            # Linux may share the CPU out among sessions first, and each server has its own.
            if niceness and (session := Path(f"/proc/{process.pid}/autogroup")).exists():
                session.write_text(str(niceness))
            yield Driver(process)
        finally:
            process.kill()


def medians(runs: Sequence[Figures]) -> Figures:
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def report(what: str, figures: Figures) -> Figures:
    print(what, *(f"{name}={value:.{0 if value >= 100 else 2}f}" for name, value in figures.items()), file=sys.stderr)
    return figures
