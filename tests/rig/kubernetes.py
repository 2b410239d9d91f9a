"""Kubernetes' real API server and controllers, on loopback, and Helm."""

import json
import os
import re
import secrets
import signal
import subprocess
from pathlib import Path

import requests
import yaml

from rig.binary import geminga, spare_ports, tethered
from rig.programs import program
from rig.waiting import PATIENCE_SECONDS, until

CHARTS = Path(__file__).parents[2] / "charts"
CONTROLLERS = "statefulset,deployment,replicaset,job,disruption,garbagecollector,serviceaccount,pvc-protection"
GROUPS = {"statefulsets": "apis/apps/v1", "jobs": "apis/batch/v1", "poddisruptionbudgets": "apis/policy/v1"}
GROUPS |= dict.fromkeys(["servicemonitors", "prometheusrules"], "apis/monitoring.coreos.com/v1")


def helm(folder, *args, values=None, kubeconfig=os.devnull):
    """Runs Helm to its end, with nothing of the user's own configuration."""
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(kubeconfig)}
    command = tethered([program("helm"), *args, *(["--values=-"] if values is not None else [])], signal.SIGKILL)
    return subprocess.run(command, env=env, input=json.dumps(values), capture_output=True, text=True)


def merged(values, changes):
    """Nested values, with others that are named as in `--set`."""
    values = json.loads(json.dumps(values))
    for path, value in changes.items():
        *parents, key = path.split(".")
        inner = values
        for parent in parents:
            inner = inner.setdefault(parent, {})
        inner[key] = value
    return values


class Kubernetes:
    def __init__(self, folder):
        self.folder, self.children = folder, []
        self.token, self.kubeconfig, self.ca = secrets.token_hex(16), folder / "kubeconfig", folder / "ca.pem"
        self.port, self.etcd_port, self.etcd_peer_port = spare_ports(3)
        self.address = f"127.0.0.1:{self.port}"

    def start(self):
        folder, etcd, peer = self.folder, *(f"http://127.0.0.1:{it}" for it in (self.etcd_port, self.etcd_peer_port))
        geminga("certs", "create-ca", "--out", folder / "ca")
        geminga("certs", "issue", "--ca", folder / "ca", "--host", "127.0.0.1", "--out", folder / "server")
        (folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        config = {
            "clusters": [{"name": "test", "cluster": {"server": f"https://{self.address}"}}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        config["clusters"][0]["cluster"]["certificate-authority"] = str(self.ca)
        self.kubeconfig.write_text(yaml.safe_dump({"apiVersion": "v1", "kind": "Config"} | config))
        self.kubeconfig.chmod(0o600)
        self.run(
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
        )
        self.run(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self.port,
            endpoint_reconciler_type="none",
            service_cluster_ip_range="10.0.0.0/16",
            tls_cert_file=folder / "server.pem",
            tls_private_key_file=folder / "server.key",
            token_auth_file=folder / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer=f"https://{self.address}",
            service_account_key_file=folder / "server.pem",
            service_account_signing_key_file=folder / "server.key",
        )
        until("the API server is ready", lambda: self.request("GET", "readyz").ok)
        self.run(
            "kube-controller-manager",
            kubeconfig=self.kubeconfig,
            controllers=CONTROLLERS,
            leader_elect="false",
            secure_port=0,
            kube_api_qps=200,
            kube_api_burst=400,
        )
        for kind in ("ServiceMonitor", "PrometheusRule"):
            self.call("POST", "apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition(kind))

    def run(self, name, **flags):
        command = [program(name), *(f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items())]
        with (self.folder / f"{name}.log").open("wb") as log:
            self.children.append(subprocess.Popen(tethered(command, signal.SIGKILL), env={}, stdout=log, stderr=log))

    def close(self):
        for child in self.children:
            child.kill()
            child.wait()

    def request(self, method, path, body=None, session=requests):
        headers = {"Authorization": f"Bearer {self.token}"}
        headers |= {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        options = {"json": body, "headers": headers, "verify": str(self.ca), "timeout": PATIENCE_SECONDS}
        return session.request(method, f"https://{self.address}/{path}", **options)

    def call(self, method, path, body=None, session=requests):
        reply = self.request(method, path, body, session)
        assert reply.ok, f"{method} {path} gave {reply.status_code}: {reply.text}"
        return reply.json()

    def namespace(self, name):
        """A new one, which admits only pods of the restricted level."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.call("POST", "api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        return Namespace(self, name)


class Namespace:
    def __init__(self, kubernetes, name):
        self.kubernetes, self.name = kubernetes, name

    def path(self, what):
        """`what` is a kind, as in `pods`, or goes on from there, as in `pods/NAME/status`."""
        return f"{GROUPS.get(re.split('[/?]', what)[0], 'api/v1')}/namespaces/{self.name}/{what}"

    def request(self, method, what, body=None, **options):
        return self.kubernetes.request(method, self.path(what), body, **options)

    def call(self, method, what, body=None, **options):
        return self.kubernetes.call(method, self.path(what), body, **options)

    def all(self, kind, **options):
        """By name."""
        return {item["metadata"]["name"]: item for item in self.call("GET", kind, **options)["items"]}

    def helm(self, *args, values=None):
        args = [*args, "--namespace", self.name]
        return helm(self.kubernetes.folder, *args, values=values, kubeconfig=self.kubernetes.kubeconfig)


def definition(kind):
    """The least that lets the API server store one of the Prometheus operator's kinds."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions}
    return {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
