"""A cluster of separate processes, run through `geminga local`."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

from rig.binary import BINARY, geminga
from rig.probes import is_ready, is_stopped
from rig.service import Service
from rig.waiting import until


class Cluster(Service):
    """Nodes are the dictionaries of cluster.json."""

    def __init__(self, folder):
        super().__init__(None, None)
        self.dir = folder
        # The nodes are detached. This stops them when its input ends, as it does however pytest dies.
        script = 'read -r _; exec "$0" local down --dir "$1"'
        self.guardian = subprocess.Popen(
            ["sh", "-c", script, BINARY, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def local(self, action, *flags):
        return json.loads(geminga("local", action, "--dir", self.dir, "--json", *flags))

    def up(self, *flags):
        """The cluster by itself, so that its URLs are its brokers'."""
        self.start_up("--no-lookup", *flags)

    def start_up(self, *flags):
        layout = self.local("up", *flags)
        self.service_url, self.admin_url = layout["service_url"], layout["admin_url"]
        self.kafka_bootstrap = layout.get("kafka_bootstrap")

    def layout(self):
        return json.loads((self.dir / "cluster.json").read_text())

    def nodes(self, **wanted):
        """Those whose fields, such as `role` and `zone`, have these values."""
        nodes = [node for node in self.layout()["nodes"] if wanted.items() <= node.items()]
        assert nodes, f"no node has {wanted}"
        return nodes

    def states(self):
        return {node["name"]: node["state"] for node in self.local("status")["nodes"]}

    def kill(self, nodes):
        self.local("kill", "--node", ",".join(node["name"] for node in nodes))

    def start(self, nodes):
        self.local("start", "--node", ",".join(node["name"] for node in nodes))

    def signal(self, nodes, number):
        """After SIGSTOP, returns only once they have stopped: their threads run on until one has taken the signal."""
        pids = [self.nodes(name=node["name"])[0]["pid"] for node in nodes]
        for pid in pids:
            os.kill(pid, number)
        if number == signal.SIGSTOP:
            until("they have stopped", lambda: all(map(is_stopped, pids)))

    @contextmanager
    def paused(self, nodes):
        """Their sockets stay open, and say nothing."""
        self.signal(nodes, signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal(nodes, signal.SIGCONT)

    def wait_ready(self):
        for node in self.nodes():
            until(f"{node['name']} is ready", lambda node=node: is_ready(node["http_url"]))

    def owner(self, topic):
        port = self.lookup(topic)["httpUrl"].rstrip("/").rpartition(":")[2]
        return next(node for node in self.nodes(role="broker") if node["http_url"].endswith(f":{port}"))

    def avoid(self, nodes):
        """Sends admin calls to a broker that is not one of these."""
        names = {node["name"] for node in nodes}
        self.admin_url = next(node["http_url"] for node in self.nodes(role="broker") if node["name"] not in names)

    def log(self, node):
        return (self.dir / "logs" / f"{node['name']}.log").read_text(errors="replace")

    def close(self):
        try:
            self.disconnect()
            if (self.dir / "cluster.json").exists():
                self.kill(self.nodes())
        finally:
            self.guardian.communicate()
