"""Regions that are registered with each other: standalones behind relays, or those of `local up --regions`."""

import copy
import json
from contextlib import ExitStack, closing, contextmanager

from rig.binary import geminga, spare_ports
from rig.cluster import Cluster
from rig.messages import payload, place, send
from rig.region import FOR_EVER, SMALL, Region
from rig.relay import Relay
from rig.security import SecureRegion
from rig.service import serial
from rig.standalone import Standalone
from rig.waiting import until

TENANT = "shop"
REPLICATED = {"replicate_subscription_state_enabled": True}


class Gated:
    """A region of one broker. Other regions reach it only through its doors, and clients also through `dns`."""

    def open_doors(self, name, ports, dns, round_trip_seconds):
        """Returns the flags that its broker needs."""
        self.name, (_, http_port, link_port, self.dns_port) = name, ports
        self.doors = {port: Relay(port, round_trip_seconds) for port in [link_port, http_port]}
        link, http = (f"127.0.0.1:{door.port}" for door in self.doors.values())
        self.record = {"serviceUrl": f"http://{http}", "brokerServiceUrl": f"pulsar://{link}"}
        return {
            "listener-ports": f"link={link_port},dns={self.dns_port}",
            "advertised-listeners": f"link:pulsar://{link},dns:pulsar://127.0.0.1:{dns.port}",
        }

    @contextmanager
    def out_of_reach(self):
        """Of other regions. It can still reach them."""
        for door in self.doors.values():
            door.move(None)
        try:
            yield
        finally:
            for port, door in self.doors.items():
                door.move(port)

    def ask(self, *args):
        return json.loads(geminga(*args, "--admin-url", self.admin_url, "--json"))

    def close(self):
        super().close()
        for door in self.doors.values():
            door.close()


class Site(Gated, Standalone):
    def __init__(self, folder, name, ports, dns, round_trip_seconds):
        folder.mkdir()
        flags = [f"--{flag}={value}" for flag, value in self.open_doors(name, ports, dns, round_trip_seconds).items()]
        super().__init__(folder, "--cluster", name, *flags, ports=ports[:2])

    def kill(self):
        self.process.stop()


class ClusterSite(Gated, Cluster):
    """It keeps three copies, at 3-3-2 over racks. Its metadata comes without a delay."""

    def __init__(self, folder, name, ports, dns, round_trip_seconds):
        super().__init__(folder)
        settings = self.open_doors(name, ports, dns, round_trip_seconds) | {"region": name}
        flags = [f"--set=broker.{flag}={value}" for flag, value in settings.items()]
        flags.append(f"--set=metastore.cluster-number={ports[0] % 4096}")
        self.up("--zones", 1, "--racks-per-zone", 3, "--bookies-per-zone", 3, *flags)
        self.record["serviceUrl"] = self.admin_url

    def wait(self):
        self.wait_ready()


class World(dict):
    """Regions by name, each of which has the tenant."""

    def furnish(self):
        for region in self.values():
            region.admin("PUT", f"tenants/{TENANT}", {"allowedClusters": list(self)})

    def new_namespace(self, *names, **policies):
        """One that these regions have, and that keeps its messages. It is not linked yet."""
        namespace = f"{TENANT}/test-{next(serial)}"
        for name in names:
            self[name].admin("PUT", f"namespaces/{namespace}")
            for route, value in ({"retention": FOR_EVER} | policies).items():
                self[name].admin("POST", f"namespaces/{namespace}/{route}", value)
        return namespace

    def link(self, namespace, sender, *receivers):
        self[sender].admin("POST", f"namespaces/{namespace}/replication", sorted({sender, *receivers}))

    def new_topic(self, *names, **policies):
        """One in a namespace of its own, which each of these regions sends to the others."""
        namespace = self.new_namespace(*names, **policies)
        for name in names:
            self.link(namespace, name, *names)
        return f"persistent://{namespace}/topic"

    def disconnect(self):
        for region in self.values():
            region.disconnect()


def namespace_of(topic):
    return topic.removeprefix("persistent://").rpartition("/")[0]


def link_stats(region, topic, remote):
    return region.admin("GET", f"{topic}/stats")["replication"].get(remote, {})


def wait_sent(region, topic, remote):
    """Until the remote has every message and acknowledgement that this region has."""

    def is_sent():
        link = link_stats(region, topic, remote)
        return link.get("replicationBacklog") == 0 and not any(link["unsentAcks"].values())

    until(f"{remote} has all of {topic}", is_sent)


def backlog(region, topic, subscription="s"):
    """None until the topic and the subscription have reached the region."""
    reply = region.request("GET", f"{topic}/stats")
    return reply.json()["subscriptions"].get(subscription, {}).get("msgBacklog") if reply.ok else None


@contextmanager
def standalones(folder, *names, round_trip_seconds=0, kind=Site):
    """The world's `dns_url` leads to the first, until its `dns` is moved to another's `dns_port`."""
    with ExitStack() as stack:
        world, ports = World(), spare_ports(4 * len(names))
        world.dns = stack.enter_context(closing(Relay(ports[3])))
        world.dns_url = f"pulsar://127.0.0.1:{world.dns.port}"
        for n, name in enumerate(names):
            site = kind(folder / name, name, ports[4 * n : 4 * n + 4], world.dns, round_trip_seconds)
            world[name] = stack.enter_context(closing(site))
        for site in world.values():
            site.wait()
        for site in world.values():
            for other in world.keys() - {site.name}:
                site.admin("PUT", f"clusters/{other}", world[other].record)
        world.furnish()
        yield world


@contextmanager
def local_regions(folder, *flags, clusters=1):
    """Small regions east and west, each at the URLs of its lookup service."""
    with closing((SecureRegion if "--secure" in flags else Region)(folder / "world")) as whole, ExitStack() as stack:
        whole.secrets = whole.dir / "secrets"
        whole.up("--regions", "east,west", *SMALL, *flags, clusters=clusters)
        world = World()
        stack.callback(world.disconnect)
        for urls in whole.layout()["regions"]:
            region = world[urls["name"]] = copy.copy(whole)
            region.service_url, region.admin_url, region.clients = urls["service_url"], urls["admin_url"], []
        world.furnish()
        yield world


def outrun(ahead, behind):
    """Uses up ledger ids in one region, until they are well above those that the other gives out."""

    def newest(region):
        with closing(region.producer(f"scratch-{next(serial)}", batching_enabled=False)) as producer:
            return place(producer.send(payload(0)))[0]

    goal = newest(behind) + 12 * 4096
    while newest(ahead) < goal:
        pass


def fail_over_and_return(world, topic, ahead, wait_received):
    """Takes a consumer of "s" at `dns_url` to west and back, past messages that are stranded in east.

    `wait_received` is given runs of numbers, such as "0-20 30-50", and returns once the application has had them.
    """
    east, west = world["east"], world["west"]
    outrun(*([east, west] if ahead == "east" else [west, east]))

    def publish(region, first, end):
        with closing(region.producer(topic, batching_enabled=False)) as producer:
            send(producer, range(first, end))

    publish(east, 0, 20)
    wait_received("0-20")
    until("the acks have followed", lambda: backlog(west, topic) == 0)
    with west.out_of_reach():
        world.dns.move(None)
        publish(east, 20, 30)
        east.kill()
        world.dns.move(west.dns_port)
        publish(west, 30, 50)
        wait_received("30-50")
        until("west has the acks", lambda: backlog(west, topic) == 0)
        # In east the stranded messages lie before those that west's cumulative ack covers.
        east.start()
        wait_sent(west, topic, "east")
        ids = {name: world[name].segments(topic) for name in ["east", "west"]}
        assert min(ids.pop(ahead)) > max(*ids.values()), "the test has not made the ids that it needs"
        world.dns.move(east.dns_port)
        publish(east, 50, 70)
        wait_received("0-70")
    until("west has what was stranded", lambda: link_stats(east, topic, "west")["replicationBacklog"] == 0)
    until("nothing is left in either region", lambda: backlog(east, topic) == backlog(west, topic) == 0)
