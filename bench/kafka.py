"""Apache Kafka on loopback: a broker in each of three zones, with three replicas of which two must be in sync."""

import json
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.cluster import Cluster, Setup
from bench.machine import free_ports, wait_for
from bench.rival import HOST, Launcher

BROKER = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "min.insync.replicas": 2,
    "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
    "log.segment.delete.delay.ms": 0,
}


@contextmanager
def kafka(setup: Setup) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(dir=setup.scratch) as name, ExitStack() as running:
        launcher, ports = Launcher(setup, Path(name), running, "kafka"), free_ports(6)
        voters = ",".join(f"{number}@{HOST}:{port}" for number, port in enumerate(ports[3:]))
        for number, zone in enumerate("abc"):
            broker = f"broker-{zone}"
            settings = BROKER | {
                "node.id": number,
                "broker.rack": zone,
                "log.dirs": launcher.folder / broker,
                "controller.quorum.voters": voters,
                "listeners": f"PLAINTEXT://{HOST}:{ports[number]},CONTROLLER://{HOST}:{ports[3 + number]}",
            }
            flags = ["--cluster-id", "BenchmarkOfGeminga000w", "--config", launcher.configure(broker, settings)]
            formatting = [*launcher.java, "kafka.tools.StorageTool", "format", *flags]
            subprocess.run([str(word) for word in formatting], check=True, capture_output=True, timeout=120)
            launcher.start(broker, settings, "kafka.Kafka")
        for port in ports[:3]:
            wait_listening(port)
        layout = {"kafka_bootstrap": ",".join(f"{HOST}:{port}" for port in ports[:3]), "nodes": launcher.nodes}
        (launcher.folder / "cluster.json").write_text(json.dumps(layout))
        yield Cluster(launcher.folder)


def wait_listening(port: int) -> None:
    def answers() -> bool:
        with socket.create_connection((HOST, port)):
            return True

    wait_for(f"Kafka listens on port {port}", answers)
