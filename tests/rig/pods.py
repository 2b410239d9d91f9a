"""Stands in for the scheduler, the kubelets and DNS of one namespace: its pods become local processes."""

import http.client
import itertools
import os
import random
import socket
import ssl
import sys
import threading
import time
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path

import requests

from rig import containers

TICK_SECONDS = 0.15
RESTART_SECONDS = 1
ESTABLISHED = "01"
ROLE = "app.kubernetes.io/component"
UNCHECKED_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
UNCHECKED_TLS.check_hostname, UNCHECKED_TLS.verify_mode = False, ssl.CERT_NONE


def timestamp():
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


class Pod:
    """One incarnation, with an address that no earlier one had."""

    def __init__(self, record, address, folder, volumes):
        self.record, self.address, self.folder, self.volumes = record, address, folder, volumes
        self.name, self.labels = record["metadata"]["name"], record["metadata"]["labels"]
        self.waiting = record["spec"].get("initContainers", []) + record["spec"]["containers"]
        self.child, self.start_at, self.probe_at, self.kill_at = None, 0, 0, None
        self.phase, self.is_ready, self.reported = "Pending", False, None
        self.started_at = None

    def tend(self, read_secret, log):
        container, code = self.waiting[0], self.child and self.child.poll()
        if code is not None:
            self.child, self.is_ready, self.started_at = None, False, None
            if code == 0 and len(self.waiting) > 1:
                container = self.waiting[1]
                del self.waiting[0]
            elif self.record["spec"]["restartPolicy"] == "Never":
                self.phase = "Failed" if code else "Succeeded"
            else:
                self.start_at = time.monotonic() + RESTART_SECONDS
        if self.child is None and self.phase in ("Pending", "Running") and time.monotonic() >= self.start_at:
            self.phase = "Pending" if len(self.waiting) > 1 else "Running"
            self.started_at = timestamp() if self.phase == "Running" else None
            root = self.folder / "root"
            self.child = containers.start(self.record, container, self.address, root, self.volumes, read_secret, log)
        elif self.child and "readinessProbe" in container and time.monotonic() >= self.probe_at:
            self.is_ready = self.answers(container, "readinessProbe") and self.answers(container, "livenessProbe")
            self.probe_at = time.monotonic() + self.is_ready * container["readinessProbe"]["periodSeconds"]

    def answers(self, container, probe):
        get = container[probe]["httpGet"]
        port = next(port["containerPort"] for port in container["ports"] if port["name"] == get["port"])
        if get["scheme"] == "HTTPS":
            connection = http.client.HTTPSConnection(self.address, port, timeout=10, context=UNCHECKED_TLS)
        else:
            connection = http.client.HTTPConnection(self.address, port, timeout=10)
        try:
            connection.request("GET", get["path"])
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    def end(self):
        """Whether it has ended."""
        self.is_ready = False
        if self.child and self.kill_at is None:
            self.kill_at = time.monotonic() + self.record["spec"]["terminationGracePeriodSeconds"]
            self.child.terminate()
        elif self.child and time.monotonic() > self.kill_at:
            self.child.kill()
        return self.child is None or self.child.poll() is not None


class Pods:
    def __init__(self, namespace, folder, publish):
        self.namespace, self.folder, self.publish = namespace, folder, publish
        (folder / "logs").mkdir()
        network = f"127.{random.SystemRandom().randrange(16, 250)}"
        self.addresses = (f"{network}.{high}.{low}" for high, low in itertools.product(range(1, 250), repeat=2))
        self.session, self.running, self.names = requests.Session(), {}, []
        # Pods whose names have one of these in them stay pending.
        self.held = set()
        # Called with a pod's name just before it is told to stop.
        self.before_end = lambda name: None
        # The pods that were stopped, in order; and by release and role, the most that were not ready again at one time.
        self.ended, self.most_down, self.down = [], Counter(), set()
        self.failure, self.closing = None, threading.Event()
        self.thread = threading.Thread(target=self.keep_tending, daemon=True)
        self.thread.start()

    def close(self):
        self.closing.set()
        self.thread.join()
        self.check()

    def check(self):
        if self.failure:
            raise self.failure

    def log(self, name):
        return self.folder / "logs" / f"{name}.log"

    def disk(self, pod):
        claim = self.namespace.call("GET", f"persistentvolumeclaims/data-{pod}")
        return self.folder / "data" / claim["metadata"]["uid"]

    def connected_at(self, port):
        """The pods that have a connection open on this port."""
        sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        ends = {fields[1] for fields in sockets if fields[3] == ESTABLISHED}

        def end(pod):
            return f"{int.from_bytes(socket.inet_aton(pod.address), sys.byteorder):08X}:{port:04X}"

        return [pod for pod in list(self.running.values()) if end(pod) in ends]

    def keep_tending(self):
        try:
            while not self.closing.wait(TICK_SECONDS):
                self.tend()
        except BaseException as failure:
            self.failure = failure
        for child in [pod.child for pod in self.running.values() if pod.child]:
            child.kill()
            child.wait()

    def tell(self, method, what, body):
        reply = self.namespace.request(method, what, body, session=self.session)
        assert reply.ok or reply.status_code in (404, 409), reply.text

    def tend(self):
        records = {it["metadata"]["uid"]: it for it in self.namespace.all("pods", session=self.session).values()}
        for uid, record in records.items():
            name = record["metadata"]["name"]
            is_new = not record["spec"].get("nodeName") and "deletionTimestamp" not in record["metadata"]
            if is_new and not any(part in name for part in self.held):
                self.tell("POST", f"pods/{name}/binding", {"metadata": {"name": name}, "target": {"name": "here"}})
                self.running[uid] = self.admit(record)
        self.publish_names()
        for uid, pod in list(self.running.items()):
            if uid in records and "deletionTimestamp" not in records[uid]["metadata"]:
                pod.tend(self.secret, self.log(pod.labels.get("job-name", pod.name)))
            else:
                if pod.kill_at is None and ROLE in pod.labels:
                    self.before_end(pod.name)
                    self.ended.append(pod.name)
                    self.down.add((role_of(pod), pod.name))
                if pod.end():
                    pod.phase = pod.phase if pod.phase == "Succeeded" else "Failed"
                    self.report(uid, pod)
                    self.tell("DELETE", f"pods/{pod.name}", {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
                    del self.running[uid]
                    continue
            self.report(uid, pod)
        self.count_down()

    def secret(self, name):
        return self.namespace.call("GET", f"secrets/{name}", session=self.session)

    def admit(self, record):
        folder, group = self.folder / "data" / record["metadata"]["uid"], record["spec"]["securityContext"]["fsGroup"]
        volumes = {volume["name"]: folder / volume["name"] for volume in record["spec"].get("volumes", [])}
        for volume in record["spec"].get("volumes", []):
            path = volumes[volume["name"]]
            if "secret" in volume:
                secret = self.secret(volume["secret"]["secretName"])
                containers.write_secret(path, secret, volume["secret"], group)
            elif "persistentVolumeClaim" in volume:
                path = volumes[volume["name"]] = self.disk(record["metadata"]["name"])
                (path / "lost+found").mkdir(parents=True, exist_ok=True)
                os.chown(path, 0, group)
                path.chmod(0o2770)
            else:
                account = f"serviceaccounts/{record['spec']['serviceAccountName']}/token"
                path.mkdir(parents=True)
                (path / "token").write_text(self.namespace.call("POST", account, {"spec": {}})["status"]["token"])
                (path / "ca.crt").write_bytes(self.namespace.kubernetes.ca.read_bytes())
        return Pod(record, next(self.addresses), folder, volumes)

    def report(self, uid, pod):
        if pod.reported != (pod.phase, pod.is_ready, pod.started_at):
            pod.reported = (pod.phase, pod.is_ready, pod.started_at)
            ready = {"type": "Ready", "status": str(pod.is_ready), "lastTransitionTime": timestamp()}
            status = {"phase": pod.phase, "conditions": [ready]}
            if ROLE in pod.labels:
                state = {"running": {"startedAt": pod.started_at}} if pod.started_at else {"waiting": {}}
                status["containerStatuses"] = [{"name": pod.waiting[-1]["name"], "state": state}]
            reply = self.namespace.request(
                "PATCH", f"pods/{pod.name}/status", {"metadata": {"uid": uid}, "status": status}
            )
            # The last two mean that it has gone, and has a successor.
            assert reply.ok or reply.status_code in (404, 409, 422), reply.text

    def publish_names(self):
        names, domain = [], f"{self.namespace.name}.svc.cluster.local"
        for name, service in self.namespace.all("services", session=self.session).items():
            spec, annotations = service["spec"], service["metadata"].get("annotations", {})
            chosen = [pod for pod in self.running.values() if spec["selector"].items() <= pod.labels.items()]
            for pod in (pod for pod in chosen if pod.is_ready or spec.get("publishNotReadyAddresses")):
                names.append((f"{name}.{domain}", pod.address))
                if spec["clusterIP"] == "None" and pod.record["spec"].get("subdomain") == name:
                    names.append((f"{pod.record['spec']['hostname']}.{name}.{domain}", pod.address))
                if outside := annotations.get("external-dns.alpha.kubernetes.io/hostname"):
                    names.append((outside, pod.address))
        if names != self.names:
            self.names = names
            self.publish(names)

    def count_down(self):
        # Readiness alone would count the members that an election leaves without a leader.
        self.down -= {(role_of(pod), pod.name) for pod in self.running.values() if pod.is_ready}
        self.most_down |= Counter(role for role, _ in self.down)

    def forget(self):
        """Starts the records again."""
        self.ended, self.most_down, self.down = [], Counter(), set()


def role_of(pod):
    return pod.labels["app.kubernetes.io/instance"], pod.labels[ROLE]
