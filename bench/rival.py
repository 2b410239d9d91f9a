"""Apache Pulsar on loopback: three ZooKeeper nodes, three bookies and three brokers, at 3-3-2 with a synced journal."""

import json
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.cluster import DIRECT, Cluster, Setup
from bench.machine import background, free_ports, wait_for

HOST = "127.0.0.1"
OPENED = ["java.io", "java.lang", "java.nio", "java.util", "java.util.zip", "sun.net", "sun.nio.ch"]
OPENED += ["jdk.internal.misc", "jdk.internal.platform"]
JAVA_OPTIONS = [
    *["-Xms64m", "-Xmx2g", "-XX:MaxDirectMemorySize=2g", "-XX:+UseParallelGC", "-Djava.net.preferIPv4Stack=true"],
    *[f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED],
    "--add-opens=java.management/sun.management=ALL-UNNAMED",
    "-Dio.netty.tryReflectionSetAccessible=true",
    "-Dio.netty.leakDetection.level=disabled",
    "-Dbookkeeper.metadata.bookie.drivers=org.apache.pulsar.metadata.bookkeeper.PulsarMetadataBookieDriver",
    "-Dbookkeeper.metadata.client.drivers=org.apache.pulsar.metadata.bookkeeper.PulsarMetadataClientDriver",
]
BOOKIE = {
    "allowLoopback": "true",
    "listeningInterface": "lo",
    "advertisedAddress": HOST,
    "ledgerStorageClass": "org.apache.bookkeeper.bookie.storage.ldb.DbLedgerStorage",
    "journalSyncData": "true",
    "journalMaxGroupWaitMSec": 1,
    "journalFormatVersionToWrite": 6,
    "journalMaxBackups": 0,
}
BROKER = {
    "clusterName": "c1",
    "bindAddress": HOST,
    "advertisedAddress": HOST,
    "managedLedgerDefaultEnsembleSize": 3,
    "managedLedgerDefaultWriteQuorum": 3,
    "managedLedgerDefaultAckQuorum": 2,
    "brokerDeleteInactiveTopicsEnabled": "false",
    "loadBalancerOverrideBrokerNicSpeedGbps": 10,
}


class Launcher:
    def __init__(self, setup: Setup, folder: Path, running: ExitStack, jars: str = "server") -> None:
        self.java = [setup.tools / "java", *JAVA_OPTIONS, "-cp", setup.tools / jars / "*"]
        self.folder, self.running = folder, running
        self.nodes: list[dict[str, object]] = []

    def configure(self, name: str, settings: Mapping[str, object]) -> Path:
        path = self.folder / f"{name}.conf"
        path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return path

    def start(self, name: str, settings: Mapping[str, object], *main: str) -> None:
        """`main` is a class, and any flag that comes before the path of its settings."""
        path = self.configure(name, settings)
        pid = self.running.enter_context(background([*self.java, *main, path], self.folder / f"{name}.log"))
        self.nodes.append({"name": name, "pid": pid})

    def zookeeper(self) -> list[str]:
        """Returns the addresses for clients."""
        ports = free_ports(9)
        members = {f"server.{n + 1}": f"{HOST}:{ports[3 + n]}:{ports[6 + n]}" for n in range(3)}
        for number, port in enumerate(ports[:3], 1):
            data = self.folder / f"zookeeper-{number}"
            data.mkdir()
            (data / "myid").write_text(f"{number}\n")
            settings = {"dataDir": data, "clientPortAddress": HOST, "clientPort": port, "admin.enableServer": "false"}
            timers = {"tickTime": 2000, "initLimit": 10, "syncLimit": 5}
            self.start(
                data.name, {**settings, **timers, **members}, "org.apache.zookeeper.server.quorum.QuorumPeerMain"
            )
        return [f"{HOST}:{port}" for port in ports[:3]]

    def bookies(self, zookeeper: list[str]) -> None:
        for number, port in enumerate(free_ports(3), 1):
            data = self.folder / f"bookie-{number}"
            settings = {"bookiePort": port, "metadataServiceUri": "metadata-store:zk:" + ";".join(zookeeper)}
            directories = {"journalDirectories": data / "journal", "ledgerDirectories": data / "ledgers"}
            self.start(data.name, {**BOOKIE, **settings, **directories}, "org.apache.bookkeeper.server.Main", "--conf")


@contextmanager
def pulsar(setup: Setup) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(dir=setup.scratch) as name, ExitStack() as running:
        launcher = Launcher(setup, Path(name), running)
        zookeeper, ports = launcher.zookeeper(), free_ports(6)
        store, brokers = "zk:" + ",".join(zookeeper), list(zip(ports[:3], ports[3:], strict=True))
        service_url = "pulsar://" + ",".join(f"{HOST}:{port}" for port, _ in brokers)
        admin_url = f"http://{HOST}:{brokers[0][1]}"
        flags = ["--cluster", "c1", "-md", store, "-cms", store, "-uw", admin_url, "-ub", service_url]
        initialise = [*map(str, launcher.java), "org.apache.pulsar.PulsarClusterMetadataSetup", *flags]
        subprocess.run(initialise, check=True, stdout=subprocess.DEVNULL, timeout=180)
        launcher.bookies(zookeeper)
        for number, (port, http) in enumerate(brokers, 1):
            settings = {**BROKER, "metadataStoreUrl": store, "brokerServicePort": port, "webServicePort": http}
            launcher.start(f"broker-{number}", settings, "org.apache.pulsar.PulsarBrokerStarter", "-c")
        for _, http in brokers:
            wait_healthy(f"http://{HOST}:{http}")
        layout = {"service_url": service_url, "admin_url": admin_url, "nodes": launcher.nodes}
        (launcher.folder / "cluster.json").write_text(json.dumps(layout))
        yield Cluster(launcher.folder)


def wait_healthy(url: str) -> None:
    wait_for(f"Pulsar's broker at {url} is healthy", lambda: DIRECT.open(f"{url}/admin/v2/brokers/health", timeout=30))
