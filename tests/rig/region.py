"""Several clusters behind a lookup service."""

import copy
import json
from contextlib import closing, contextmanager

from rig.binary import geminga, refusal
from rig.cluster import Cluster
from rig.service import Service
from rig.waiting import until

FOR_EVER = {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}
SMALL = ["--zones", 1, "--bookies-per-zone", 1]


class Region(Cluster):
    """Its URLs are the lookup service's."""

    def up(self, *flags, clusters=2):
        self.start_up("--clusters", clusters, *flags)

    def ask(self, *args):
        return json.loads(geminga(*args, "--admin-url", self.admin_url, "--json"))

    def refusal(self, *args):
        return refusal(*args, "--admin-url", self.admin_url)

    def home(self, name):
        return self.ask("route", "get", name)["cluster"]

    def move(self, name, to=None):
        """Moves a tenant or a namespace, by default to the other of two clusters, and returns where it was."""
        source = self.home(name)
        to = to or {"c1": "c2", "c2": "c1"}[source]
        self.ask("migrate", "start", name, "--to", to, "--wait")
        assert self.home(name) == to
        return source

    def migration(self, name):
        return self.admin_of_region("GET", f"migrations/{name}")

    def admin_of_region(self, method, path, body=None):
        return self.admin(method, f"../geminga/v1/{path}", body)

    def wait_stage(self, name, stage, topics_done=0):
        def reached():
            now = self.migration(name)
            assert now["state"] == "running", now
            return now["stage"] == stage and now["topics_done"] >= topics_done

        until(f"the migration of {name} is {stage}", reached)

    def wait_ended(self, name):
        until(f"the migration of {name} ends", lambda: self.migration(name)["ended_ms"])
        return self.migration(name)["state"]

    def clusters(self):
        return {cluster["name"]: cluster for cluster in self.ask("clusters", "list")}

    @contextmanager
    def directly(self, name):
        """One cluster by its own URLs, as a client sees it that has never heard of the region."""
        [urls] = [cluster for cluster in self.layout()["clusters"] if cluster["name"] == name]
        service = Service(urls["service_url"], urls["admin_url"], urls["kafka_bootstrap"])
        try:
            yield service
        finally:
            service.disconnect()

    def served_by(self, topic):
        return self.owner(topic)["cluster"]

    def ledgers(self, name):
        with self.directly(name) as cluster:
            return json.loads(geminga("status", "--admin-url", cluster.admin_url, "--json"))["ledgers"]

    def new_tenant(self, tenant, cluster=None, namespaces=()):
        self.ask("tenants", "create", tenant, *(["--clusters", cluster] if cluster else []))
        for namespace in namespaces:
            self.admin("PUT", f"namespaces/{tenant}/{namespace}")


def give_store(region, planned, cluster, folder):
    """Starts a cluster's nodes as they were planned, but with another object store, or none."""
    nodes = [node for node in region.nodes(cluster=cluster) if node["role"] in ("broker", "compactor")]
    region.kill(nodes)
    layout = copy.deepcopy(planned)
    for node in (node for node in layout["nodes"] if node["name"] in {it["name"] for it in nodes}):
        flags = dict(zip(node["argv"][2::2], node["argv"][3::2], strict=True))
        flags["--object-store"] = folder
        lacking = () if folder else ("--object-store", "--kafka-port")
        node["argv"][2:] = [str(word) for pair in flags.items() if pair[0] not in lacking for word in pair]
    (region.dir / "cluster.json").write_text(json.dumps(layout))
    region.start([node for node in nodes if folder or node["role"] == "broker"])
    until(f"{cluster} answers", lambda: region.clusters()[cluster]["brokers"])


@contextmanager
def running(folder, *flags, clusters=2):
    with closing(Region(folder / "region")) as region:
        region.up(*flags, clusters=clusters)
        yield region
