"""Releases of the charts whose pods run, and their clients."""

import base64
import json
from contextlib import closing, contextmanager

from rig.binary import geminga
from rig.containers import own_names
from rig.kubernetes import CHARTS, merged
from rig.pods import Pods
from rig.security import Secured
from rig.service import Service
from rig.waiting import PATIENCE_SECONDS

OUTSIDE = "queues.test"


class Release(Service):
    schemes = ("pulsar", "http")

    def __init__(self, site, name, chart, changes):
        self.site, self.name, self.chart = site, name, chart
        host = f"{name}.{site.domain}"
        super().__init__(f"{self.schemes[0]}://{host}:6650", f"{self.schemes[1]}://{host}:8080")
        local = {"bind": "pod", "kubernetes.apiServer": site.namespace.kubernetes.address}
        quick = {"rollout.pause": "0s", "rollout.patience": f"{PATIENCE_SECONDS}s"}
        self.values = merged({}, local | quick | site.values | changes)

    def helm(self, *args, values=None):
        done = self.site.namespace.helm(*args, "--wait", "--timeout=5m", values=values)
        self.site.pods.check()
        return done

    def attempt(self, changes):
        """The values are kept only if it succeeds."""
        values = merged(self.values, changes)
        done = self.helm("upgrade", "--install", self.name, CHARTS / self.chart, values=values)
        self.values = self.values if done.returncode else values
        return done

    def upgrade(self, changes):
        done = self.attempt(changes)
        assert done.returncode == 0, done.stderr

    def refusal(self, changes, hook):
        """The last words of the hook, which must have failed."""
        done = self.attempt(changes)
        assert done.returncode != 0
        assert f"{self.name}-{hook}" in done.stderr, done.stderr
        return self.site.pods.log(f"{self.name}-{hook}").read_text().splitlines()[-1]

    def roll_back(self, revision):
        done = self.helm("rollback", self.name, revision)
        assert done.returncode == 0, done.stderr

    def flags(self):
        return []

    def ask(self, *args):
        return json.loads(geminga(*args, "--admin-url", self.admin_url, "--json", *self.flags()))

    def nodes(self, role):
        return {node["name"]: node for node in self.ask("status")["nodes"] if node["role"] == role}


class SecureRelease(Secured, Release):
    schemes = ("pulsar+ssl", "https")

    @property
    def secrets(self):
        return self.site.folder


class Site:
    """A namespace whose pods run."""

    def __init__(self, namespace, pods, folder):
        self.namespace, self.pods, self.folder = namespace, pods, folder
        self.domain, self.releases = f"{namespace.name}.svc.cluster.local", []
        self.kind, self.values = Release, {"security.enabled": False}

    def secure(self, hosts):
        """Makes the Secrets, as the manual does."""
        folder = self.folder
        for ca, holder, name in [("node-ca", ["--node"], "node"), ("ca", ["--host", ",".join(hosts)], "server")]:
            geminga("certs", "create-ca", "--out", folder / ca)
            geminga("certs", "issue", "--ca", folder / ca, *holder, "--out", folder / name)
            self.secret(f"geminga-{name}", {"tls.crt": f"{name}.pem", "tls.key": f"{name}.key", "ca.crt": f"{ca}.pem"})
        geminga(
            "tokens", "create-key-pair", "--private-key", folder / "private.key", "--public-key", folder / "token.pub"
        )
        token = geminga("tokens", "create", "--private-key", folder / "private.key", "--role", "admin")
        (folder / "admin.token").write_text(token)
        # Commands use that token, and `Secured` signs its own with a secret key.
        geminga("tokens", "create-secret-key", "--out", folder / "token.key")
        self.secret("geminga-tokens", {"token.pub": "token.pub", "token.key": "token.key"})
        self.kind, self.values = SecureRelease, {"security.tokens.secretKeys": ["token.key"]}

    def secret(self, name, files):
        data = {key: base64.b64encode((self.folder / file).read_bytes()).decode() for key, file in files.items()}
        self.namespace.call("POST", "secrets", {"metadata": {"name": name}, "data": data})

    def release(self, name, chart, changes):
        """It is installed by its first upgrade."""
        self.releases.append(self.kind(self, name, chart, changes))
        return self.releases[-1]

    def close(self):
        for release in self.releases:
            release.disconnect()


@contextmanager
def running_site(namespace, folder):
    with (
        own_names(folder) as publish,
        closing(Pods(namespace, folder, publish)) as pods,
        closing(Site(namespace, pods, folder)) as site,
    ):
        yield site
