"""Regions with official clients: failover and return, many into one, and links through faults and migrations."""

import json
import threading
from contextlib import contextmanager
from datetime import timedelta

import pulsar
import pytest
from pulsar.schema import Integer, JsonSchema, Record, String

from rig import geo
from rig.binary import geminga, refusal
from rig.geo import REPLICATED, backlog, link_stats, namespace_of, wait_sent
from rig.messages import expect, numbers, payload, send, surplus, take
from rig.service import Service
from rig.waiting import until

SHARED = {"consumer_type": pulsar.ConsumerType.Shared}
UNBATCHED = {"batching_enabled": False}


@pytest.fixture(scope="module")
def module_world(tmp_path_factory):
    with geo.standalones(tmp_path_factory.mktemp("world"), "east", "west", "north", "hub") as world:
        yield world


@pytest.fixture
def world(module_world):
    module_world.dns.move(module_world["east"].dns_port)
    yield module_world
    module_world.disconnect()
    for site in module_world.values():
        if site.process.child.poll() is not None:
            site.start()


class Feeds:
    """A deduplicated producer in each of some regions, all sending numbers to one topic."""

    def __init__(self, topic, regions):
        options = [{"producer_name": name, "batching_enabled": n % 2 == 1} for n, name in enumerate(regions)]
        self.producers = [region.producer(topic, **it) for region, it in zip(regions.values(), options, strict=True)]
        self.sent, self.results = 0, {name: [] for name in regions}

    @contextmanager
    def running(self):
        def keep_sending():
            while not stopped.wait(0.01):
                for producer, results in zip(self.producers, self.results.values(), strict=True):
                    producer.send_async(payload(self.sent), lambda result, _, results=results: results.append(result))
                self.sent += 1

        stopped, sender = threading.Event(), threading.Thread(target=keep_sending)
        sender.start()
        try:
            self.progress()
            yield
            self.progress()
        finally:
            stopped.set()
            sender.join()

    def progress(self):
        goal = self.sent + 20
        until("every producer goes on", lambda: all(len(results) >= goal for results in self.results.values()))

    def audit(self, consumer):
        """It has each message once, and each producer's in order."""
        messages = take(consumer, self.sent * len(self.producers)) + surplus(consumer)
        for name, results in self.results.items():
            assert set(results) == {pulsar.Result.Ok}
            assert numbers(it for it in messages if it.producer_name() == name) == list(range(self.sent)), name


@pytest.mark.parametrize("ahead", ["east", "west"])
def test_a_consumer_that_acks_cumulatively_and_is_never_restarted_misses_nothing(world, ahead):
    topic, received = world.new_topic("east", "west"), set()

    def deliver(consumer, message):
        consumer.acknowledge_cumulative(message)
        received.add(int(message.data()))

    def wait_received(runs):
        wanted = {n for run in runs.split() for n in range(*map(int, run.split("-")))}
        until(f"{runs} are received", lambda: wanted <= received)

    anywhere = Service(world.dns_url, None)
    try:
        anywhere.consumer(topic, message_listener=deliver, **REPLICATED)
        geo.fail_over_and_return(world, topic, ahead, wait_received)
    finally:
        anywhere.disconnect()


def test_three_regions_feed_a_fourth_each_message_once_and_in_order_through_kills(world):
    namespace, hub = world.new_namespace(*world, deduplication=True), world["hub"]
    topic, feeders = f"persistent://{namespace}/topic", {name: world[name] for name in ["east", "west", "north"]}
    hub.consumer(topic).close()
    for name in feeders:
        world.link(namespace, name, "hub")
    feeds = Feeds(topic, feeders)
    with feeds.running():
        for victim in [hub, world["west"]]:
            until("the links are up", lambda: all(link_stats(it, topic, "hub")["connected"] for it in feeders.values()))
            feeds.progress()
            victim.kill()
            victim.start()
    feeds.audit(hub.consumer(topic))
    expect(world["north"].consumer(topic), range(feeds.sent))
    status = hub.ask("geo", "status", namespace)
    assert (status["remotes"], status["topics_without_a_copy"]) == ([], 1)


def test_a_message_goes_only_where_its_own_list_says(world):
    topic = world.new_topic("east", "west", "north")
    producer = world["east"].producer(topic, **UNBATCHED)
    wishes = [{}, {"disable_replication": True}, {"replication_clusters": ["west"]}]
    wishes += [{"replication_clusters": ["east", "north"]}, {"replication_clusters": ["hub"]}, {}]
    for number, wish in enumerate(wishes):
        producer.send(payload(number), **wish)
    for name, wanted in [("east", range(6)), ("west", [0, 2, 5]), ("north", [0, 3, 5])]:
        expect(world[name].consumer(topic), wanted)
    assert namespace_of(topic) not in world["hub"].admin("GET", f"namespaces/{geo.TENANT}")


def test_f19_the_backlog_drains_unaided_after_a_burst_a_remote_restart_and_a_remote_quota(world):
    east, west, namespace = world["east"], world["west"], world.new_namespace("east", "west")
    topic = f"persistent://{namespace}/topic"
    west.consumer(topic).close()
    west.consumer(topic, "audit").close()
    world.link(namespace, "east", "west")
    producer = east.producer(topic, **UNBATCHED)
    send(producer, range(3), 100)
    wait_sent(east, topic, "west")
    send(producer, range(3, 3003), 100)
    west.kill()
    send(producer, range(3003, 3100), 100)
    west.start()
    wait_sent(east, topic, "west")
    expect(west.consumer(topic, "audit"), range(3100))

    west.admin("POST", f"{topic}/backlogQuota", {"limitSize": 10_000, "policy": "producer_exception"})
    count = 3100

    def is_refused():
        nonlocal count
        producer.send(payload(count, 100))
        count += 1
        link = link_stats(east, topic, "west")
        return link["replicationBacklog"] > 0 and "quota" in (link["problem"] or "").lower()

    until("west's quota stops the link", is_refused)
    west.disconnect()
    west.admin("DELETE", f"{topic}/subscription/audit?force=true")
    west.admin("DELETE", f"{topic}/backlogQuota")
    wait_sent(east, topic, "west")
    expect(west.consumer(topic), range(count))


@pytest.mark.parametrize(
    ("acked", "is_first_delayed"),
    [({0, 1, 2}, False), ({0, 2, 5}, False), ({1, 2, 3}, True)],
    ids=["prefix", "holes", "delayed"],
)
def test_f20_an_idle_subscription_resumes_with_exactly_what_it_had_not_acked(world, acked, is_first_delayed):
    east, west, topic = world["east"], world["west"], world.new_topic("east", "west")
    consumer, producer = east.consumer(topic, **SHARED, **REPLICATED), east.producer(topic, **UNBATCHED)
    due = set(range(is_first_delayed, 6))
    for number in range(6):
        producer.send(payload(number), deliver_after=None if number in due else timedelta(hours=1))
    for message in take(consumer, len(due)):
        if int(message.data()) in acked:
            consumer.acknowledge(message)
    until("east has the acks", lambda: backlog(east, topic) == 3)
    wait_sent(east, topic, "west")
    # From the latest message, which only a subscription that has not followed would heed.
    expect(west.client.subscribe(topic, "s", **SHARED), sorted(due - acked))
    assert backlog(west, topic) == 3


def test_a_message_is_decoded_where_its_schema_has_another_version_number(world):
    class Old(Record):
        name = String()

    class New(Record):
        name = String()
        age = Integer(required_default=True)

    east, west, namespace = world["east"], world["west"], world.new_namespace("east", "west")
    topic = f"persistent://{namespace}/topic"
    west.producer(topic, schema=JsonSchema(Old)).send(Old(name="old"))
    east.producer(topic, schema=JsonSchema(New)).send(New(name="new", age=7))
    world.link(namespace, "east", "west")
    east.producer(topic, schema=JsonSchema(New)).send(New(name="newer", age=8))
    consumer = west.consumer(topic, schema=JsonSchema(New))
    old, *rest = take(consumer, 2)
    while rest[-1].value().name != "newer":
        rest += take(consumer, 1)
    assert rest[-1].value().age == 8

    def fields(message):
        schema = west.admin("GET", f"schemas/{namespace}/topic/schema/{ord(message.schema_version()[-1])}")
        return {field["name"] for field in json.loads(schema["data"])["fields"]}

    assert [fields(message) for message in [old, *rest]] == [{"name"}] + [{"name", "age"}] * len(rest)


def test_geo_status_says_what_would_be_stranded(world):
    east, west, topic = world["east"], world["west"], world.new_topic("east", "west")
    namespace, partition = namespace_of(topic), f"{topic}-partition-0"
    east.admin("PUT", f"{topic}/partitions", 1)
    consumer, producer = east.consumer(topic, **SHARED, **REPLICATED), east.producer(topic, **UNBATCHED)
    east.consumer(topic, "stays-here").close()
    send(producer, range(5), 1000)
    until("all is in step", lambda: east.ask("geo", "status", namespace)["in_step"])
    with west.out_of_reach():
        send(producer, range(5, 12), 1000)
        for message in take(consumer, 3):
            consumer.acknowledge(message)
        east.admin("POST", f"namespaces/{namespace}/messageTTL", 86_400)

        def shows_all():
            [remote] = (status := east.ask("geo", "status", namespace))["remotes"]
            figures = [remote[key] for key in ["entries", "acks", "topics_with_problems", "namespaces_not_in_step"]]
            return figures == [7, 3, 1, 1] and remote["age_seconds"] >= 1 and status

        status = until("the status shows it all", shows_all)
        [link] = status["topics"]
        assert not status["in_step"]
        assert (link["topic"], link["remote"], link["unsent_acks"]) == (partition, "west", {"s": 3})
        assert 7000 <= link["bytes"] < 9000
        assert status["unreplicated_subscriptions"] == [
            {"topic": partition, "subscription": "stays-here", "backlog": 12}
        ]
        text = geminga("geo", "status", namespace, "--admin-url", east.admin_url)
        assert "west, with 1 topics: 7 entries would be stranded" in text
        assert "would be delivered again: 3" in text
    until("all is in step again", lambda: east.ask("geo", "status", namespace)["in_step"])
    assert "namespaces list" in refusal("geo", "status", f"{geo.TENANT}/absent", "--admin-url", east.admin_url)


def test_secure_regions_replicate_only_with_a_superusers_token_and_survive_a_kill(tmp_path):
    with geo.local_regions(tmp_path, "--secure") as world:
        east, west, topic = world["east"], world["west"], world.new_topic("east", "west")
        producer, record = east.producer(topic, **UNBATCHED), east.admin("GET", "clusters/west")
        assert record["brokerServiceUrlTls"].startswith("pulsar+ssl://")
        send(producer, range(5))
        wait_sent(east, topic, "west")

        def sign_in_as(role):
            east.admin("POST", "clusters/west", record | {"authenticationParameters": f"token:{east.token(role)}"})

        # A role that may produce there still may not pose as a region.
        west.admin("POST", f"namespaces/{namespace_of(topic)}/permissions/writer", ["produce"])
        killed = east.local("kill", "--region", "west")["killed"]
        assert killed == [node["name"] for node in east.nodes(region="west")]
        sign_in_as("writer")
        send(producer, range(5, 10))
        east.local("start", "--region", "west")
        problem = lambda: (link_stats(east, topic, "west")["problem"] or "").lower()  # noqa: E731
        until("the link is refused", lambda: "superuser" in problem() or "authoriz" in problem())
        assert [(it["remote"], it["entries"]) for it in east.ask("geo", "status")["remotes"]] == [("west", 5)]
        sign_in_as("admin")
        expect(west.consumer(topic), range(10))
        assert "use one of east, west" in refusal("local", "kill", "--dir", east.dir, "--region", "north")


def test_replication_goes_on_through_a_migration_at_each_end(tmp_path):
    with geo.local_regions(tmp_path, clusters=2) as world:
        topic = world.new_topic("east", "west", deduplication=True)
        namespace, feeds = namespace_of(topic), Feeds(topic, world)
        with feeds.running():
            for name, region in world.items():
                [other] = {f"{name}-c1", f"{name}-c2"} - {region.home(namespace)}
                region.move(namespace, other)
                feeds.progress()
        for region in world.values():
            feeds.audit(region.consumer(topic))
