"""Whatever has a service URL and an admin URL, seen through the official client and the admin API."""

import itertools

import pulsar
import requests

from rig.waiting import PATIENCE_SECONDS

serial = itertools.count()


class Service:
    def __init__(self, service_url, admin_url, kafka_bootstrap=None):
        self.service_url, self.admin_url, self.kafka_bootstrap = service_url, admin_url, kafka_bootstrap
        self.clients = []

    def connect(self, url=None, timeout_seconds=PATIENCE_SECONDS):
        """A new client, with connections of its own."""
        logger = pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
        client = pulsar.Client(url or self.service_url, logger=logger, operation_timeout_seconds=timeout_seconds)
        self.clients.append(client)
        return client

    @property
    def client(self):
        return self.clients[0] if self.clients else self.connect()

    def disconnect(self):
        while self.clients:
            self.clients.pop().shutdown()

    def producer(self, topic, **options):
        """One that never gives up on a message, unless told to."""
        return self.client.create_producer(topic, **{"send_timeout_millis": 0, "max_pending_messages": 0} | options)

    def consumer(self, topic, subscription="s", **options):
        """One that starts at the first message, unless told otherwise."""
        options.setdefault("initial_position", pulsar.InitialPosition.Earliest)
        return self.client.subscribe(topic, subscription, **options)

    def request(self, method, path, body=None):
        """An admin call's response, whatever its status. `path` may hold a topic's full name."""
        url = f"{self.admin_url}/admin/v2/{path.replace('://', '/')}"
        return requests.request(method, url, json=body, timeout=PATIENCE_SECONDS)

    def admin(self, method, path, body=None):
        """The JSON of an admin call that must succeed."""
        reply = self.request(method, path, body)
        assert reply.ok, f"{method} {path} gave {reply.status_code}: {reply.text}"
        return reply.json() if reply.text else None

    def new_namespace(self, quorum=None, bundles=None, **policies):
        """Each policy is given by its route, as in `deduplication=True`. A quorum is written "3-3-2"."""
        namespace = f"public/test-{next(serial)}"
        self.admin("PUT", f"namespaces/{namespace}", bundles and {"bundles": {"numBundles": bundles}})
        if quorum:
            policies["persistence"] = persistence(quorum)
        for route, value in policies.items():
            self.admin("POST", f"namespaces/{namespace}/{route}", value)
        return namespace

    def new_topic(self, quorum=None, **policies):
        """The name of a topic in a namespace of its own."""
        return f"persistent://{self.new_namespace(quorum, **policies)}/topic"

    def subscription_stats(self, topic, subscription="s"):
        return self.admin("GET", f"{topic}/stats")["subscriptions"][subscription]

    def segments(self, topic):
        return [segment["ledgerId"] for segment in self.admin("GET", f"{topic}/internalStats")["ledgers"]]

    def lookup(self, topic):
        reply = requests.get(f"{self.admin_url}/lookup/v2/topic/{topic.replace('://', '/')}", timeout=PATIENCE_SECONDS)
        assert reply.ok, reply.text
        return reply.json()


def persistence(quorum):
    ensemble, write, ack = map(int, quorum.split("-"))
    return {"bookkeeperEnsemble": ensemble, "bookkeeperWriteQuorum": write, "bookkeeperAckQuorum": ack}
