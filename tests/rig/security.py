"""Servers with TLS and authentication, and their callers."""

import base64
import hmac
import json
import ssl
from contextlib import closing, contextmanager
from pathlib import Path

import pulsar
import requests

from rig import wire
from rig.binary import Process, geminga, spare_ports
from rig.region import SMALL, Region
from rig.service import Service
from rig.waiting import PATIENCE_SECONDS


def sign(key, **claims):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    text = encode(b'{"alg":"HS256"}') + b"." + encode(json.dumps(claims).encode())
    return (text + b"." + encode(hmac.digest(key, text, "sha256"))).decode()


def port_of(url):
    return int(url.split(",")[0].rstrip("/").rpartition(":")[2])


def replace(path, content):
    """In one step, as a secret is best replaced."""
    draft = path.with_name("draft")
    draft.write_bytes(content)
    draft.rename(path)


class Secured:
    """What a `Service` needs to call as `admin`, or as another role. `secrets` is laid out as `local up` does it."""

    secrets: Path

    @property
    def ca(self):
        return str(self.secrets / "ca.pem")

    def token(self, role, **claims):
        return sign((self.secrets / "token.key").read_bytes(), sub=role, **claims) if role else None

    def headers(self, role):
        return {"Authorization": f"Bearer {self.token(role)}"} if role else {}

    def request(self, method, path, body=None, role="admin", **options):
        url = f"{self.admin_url}/admin/v2/{path.replace('://', '/')}"
        options = {"headers": self.headers(role), "verify": self.ca, "timeout": PATIENCE_SECONDS} | options
        return requests.request(method, url, json=body, **options)

    def connect(self, role="admin", url=None, **options):
        usual = {
            "authentication": role and pulsar.AuthenticationToken(self.token(role)),
            "tls_trust_certs_file_path": self.ca,
            "tls_validate_hostname": True,
            "logger": pulsar.ConsoleLogger(pulsar.LoggerLevel.Error),
            "operation_timeout_seconds": PATIENCE_SECONDS,
        }
        self.clients.append(pulsar.Client(url or self.service_url, **usual | options))
        return self.clients[-1]

    def sasl(self, role, namespace, **claims):
        """The options with which librdkafka signs in."""
        return {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": self.ca,
            "sasl.mechanism": "PLAIN",
            "sasl.username": namespace,
            "sasl.password": f"token:{self.token(role, **claims)}",
        }

    def tls(self):
        return ssl.create_default_context(cafile=self.ca)

    def by_hand(self, role, port=None, can_refresh=False, **claims):
        connection = wire.Connection(port or port_of(self.service_url), self.tls())
        kind, fields = connection.sign_in(self.token(role, **claims), can_refresh)
        assert kind == wire.CONNECTED, fields
        return connection

    def flags(self, token_file="admin.token"):
        return ["--tls-ca", self.ca, "--token-file", self.secrets / token_file]

    def furnish(self, tenant, clusters):
        """TENANT/orders, whose admin is TENANT-admin, and in which `writer` may produce and `reader` may consume."""
        self.request("PUT", f"tenants/{tenant}", {"adminRoles": [f"{tenant}-admin"], "allowedClusters": clusters})
        self.request("PUT", f"namespaces/{tenant}/orders")
        for role, action in [("writer", "produce"), ("reader", "consume")]:
            self.admin("POST", f"namespaces/{tenant}/orders/permissions/{role}", [action])
        return f"persistent://{tenant}/orders/t"


def audited(folder, kind):
    """The entries of one node's `changes` or `refusals`."""
    text = (folder / f"{kind}.jsonl").read_text()
    return [json.loads(line) for line in text[: text.rfind("\n") + 1].splitlines()]


class SecureRegion(Secured, Region):
    def ask(self, *args):
        return json.loads(geminga(*args, "--admin-url", self.admin_url, "--json", *self.flags()))

    def audit(self, node, kind):
        return audited(self.dir / "audit" / node["name"], kind)


@contextmanager
def secure_region(folder, *flags, clusters=2):
    with closing(SecureRegion(folder / "region")) as region:
        region.secrets = region.dir / "secrets"
        region.up("--secure", *(flags or SMALL), clusters=clusters)
        yield region


class SecureStandalone(Secured, Service):
    """With the secrets that the binary's own commands make. Its flags may name files among them."""

    def __init__(self, folder):
        self.folder, self.secrets = folder, folder / "secrets"
        self.secrets.mkdir()
        self.port, self.http_port, self.kafka_port = spare_ports(3)
        super().__init__(
            f"pulsar+ssl://localhost:{self.port}", f"https://localhost:{self.http_port}", f"localhost:{self.kafka_port}"
        )
        geminga("certs", "create-ca", "--out", self.secrets / "ca")
        self.issue("server", "--host", "localhost")
        geminga("tokens", "create-secret-key", "--out", self.secrets / "token.key")
        self.process = None

    def issue(self, name, *holder, ca="ca"):
        geminga("certs", "issue", "--ca", self.secrets / ca, *holder, "--out", self.secrets / name)
        return str(self.secrets / f"{name}.pem"), str(self.secrets / f"{name}.key")

    def start(self, *flags):
        files = {"tls-cert": "server.pem", "tls-key": "server.key", "token-secret-key": "token.key"}
        args = [f"--{flag}={self.secrets / name}" for flag, name in files.items()]
        args += ["--superusers=admin", "--audit-dir", self.folder / "audit", "--data-dir", self.folder / "data"]
        args += ["--port", self.port, "--http-port", self.http_port, "--kafka-port", self.kafka_port, *flags]
        self.process = Process(self.folder / "standalone.log", "standalone", *args)
        self.process.until("standalone is healthy", lambda: self.request("GET", "brokers/health").text == "ok")
        return self.furnish("shop", ["standalone"])

    def audit(self, kind):
        return audited(self.folder / "audit", kind)

    def close(self):
        self.disconnect()
        if self.process:
            self.process.stop()
