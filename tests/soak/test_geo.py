"""Regions that are 200 ms apart: the drill, and how soon things follow."""

import json
import time

import pulsar
import pytest
from pulsar.schema import Integer, JsonSchema, Record

from rig import geo
from rig.binary import attempt, geminga
from rig.geo import REPLICATED, backlog, wait_sent
from rig.messages import expect, payload, send, take
from rig.tenancy import dispatch_rate
from rig.waiting import scaled, until

pytestmark = pytest.mark.soak

ROUND_TRIP_SECONDS = 0.2


@pytest.fixture
def world(tmp_path):
    with geo.standalones(tmp_path, "east", "west", round_trip_seconds=ROUND_TRIP_SECONDS) as world:
        yield world


def seconds_until(what, condition):
    began = time.monotonic()
    while not condition():
        assert time.monotonic() < began + 30, f"gave up waiting until {what}"
        time.sleep(0.02)
    return time.monotonic() - began


def drill(tmp_path, *args):
    done = attempt("drill", *args, "--json", "--out", tmp_path, "--keep", tmp_path)
    assert done.stdout, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.parametrize("flags", [[], ["--secure"]], ids=["plain", "secure"])
def test_the_loss_of_a_region_strands_and_replays_messages_and_loses_none(tmp_path, flags):
    report, progress = drill(tmp_path, "region-loss", *flags)
    assert (report["verdict"], report["lost"], report["round_trip_ms"]) == ("passed", 0, 200), progress
    print({key: report[key] for key in ["acknowledged", "stranded", "replayed", "longest_pause_ms"]})
    # The cut lasts for two seconds.
    assert report["stranded"] >= report["load"]["messages_per_second"]
    assert f"{report['replayed']} replayed" in progress
    assert f"Replayed<b>{report['replayed']:,}</b>" in next(tmp_path.glob("*.html")).read_text()


def test_the_drill_fails_if_what_was_stranded_never_arrives(tmp_path):
    scenario = tmp_path / "gone.toml"
    steps = ['"wait-for-flow"', '"partition", nodes = "region=east"', '"wait", for = "1s"']
    steps += ['"kill", nodes = "region=east"', '"move-clients", to = "west"', '"wait-for-flow"']
    steps += ['"run", command = "rm -r $DRILL_DIR/data/east-bookie-*"', '"heal"']
    scenario.write_text(
        f"""description = "East returns without its disks."
        steps = [{", ".join(f"{{ do = {step} }}" for step in steps)}]
        load = {{ topics = 2, rate = 40 }}
        cluster = {{ regions = ["east", "west"], round_trip = "200ms", zones = 1, bookies_per_zone = 1 }}"""
    )
    report, progress = drill(tmp_path, scenario)
    assert (report["verdict"], report["lost"] >= 20) == ("failed", True), progress


def test_progress_follows_within_about_a_second_busy_or_idle(world):
    east, west, topic = world["east"], world["west"], world.new_topic("east", "west")
    options = {"consumer_type": pulsar.ConsumerType.Shared, **REPLICATED}
    consumer, producer = east.consumer(topic, **options), east.producer(topic, batching_enabled=False)
    rounds, lags = scaled(10, 4), []
    send(producer, range(2 * rounds))
    until("west has the backlog", lambda: backlog(west, topic) == 2 * rounds)
    # Every second message stays a hole. The first half of the rounds have new messages too, and the rest are idle.
    left = 2 * rounds
    for turn, message in enumerate(take(consumer, 2 * rounds)[1::2]):
        if turn < rounds // 2:
            producer.send(payload(0))
            left += 1
            until("west has the message", lambda left=left: backlog(west, topic) == left)
        else:
            time.sleep(2)
        consumer.acknowledge(message)
        left -= 1
        lags.append(seconds_until("the ack has followed", lambda left=left: backlog(west, topic) == left))
    print("seconds for an ack to follow:", *(f"{lag:.2f}" for lag in lags))
    assert max(lags) <= 1.5


def test_a_partitioned_topic_its_schema_and_its_policies_are_usable_within_five_seconds(world):
    class Order(Record):
        number = Integer()

    east, west, namespace = world["east"], world["west"], f"{geo.TENANT}/only-made-in-east"
    topic, schema = f"persistent://{namespace}/orders", JsonSchema(Order)
    east.admin("PUT", f"namespaces/{namespace}")
    world.link(namespace, "east", "west")
    geminga("topics", "create", topic, "--partitions", 4, "--admin-url", east.admin_url)
    east.admin("POST", f"schemas/{namespace}/orders/schema", {"type": "JSON", "schema": json.dumps(Order.schema())})
    east.admin("POST", f"namespaces/{namespace}/messageTTL", 86_400)
    east.admin("POST", f"{topic}/maxProducers", 1)

    def has_followed():
        paths = [f"{topic}/partitions", f"schemas/{namespace}/orders/schema", f"namespaces/{namespace}/messageTTL"]
        replies = [west.request("GET", path) for path in [*paths, f"{topic}/maxProducers"]]
        if all(reply.ok and reply.text for reply in replies):
            partitions, found, ttl, producers = (reply.json() for reply in replies)
            return (partitions["partitions"], found["type"], ttl, producers) == (4, "JSON", 86_400, 1)
        return False

    seconds = seconds_until("it has all followed", has_followed)
    print(f"usable after {seconds:.2f} s")
    assert seconds <= 5
    consumer = west.consumer(topic, schema=schema)
    west.producer(topic, schema=schema).send(Order(number=1))
    assert take(consumer, 1)[0].value().number == 1
    with pytest.raises(pulsar.ProducerBusy):
        west.connect(timeout_seconds=3).create_producer(topic, schema=schema)


@pytest.mark.parametrize("limit", [{"messages": 100}, {"size": 100_000}], ids=["messages", "bytes"])
def test_the_rate_is_obeyed_and_a_new_one_takes_effect(world, limit):
    east, west = world["east"], world["west"]
    topic = world.new_topic("east", "west", replicatorDispatchRate=dispatch_rate(**limit))
    consumer = west.consumer(topic)
    send(east.producer(topic, batching_enabled=False), range(5000), 1000)
    before, began = until("messages arrive", lambda: backlog(west, topic)), time.monotonic()
    time.sleep(6)
    arrived, seconds = backlog(west, topic) - before, time.monotonic() - began
    print(f"{arrived / seconds:.0f} messages a second")
    # A second's worth may come at once.
    assert 70 * seconds <= arrived <= 100 * (seconds + 1)
    east.admin("DELETE", f"namespaces/{geo.namespace_of(topic)}/replicatorDispatchRate")
    assert seconds_until("the rest has arrived", lambda: backlog(west, topic) == 5000) < 10
    wait_sent(east, topic, "west")
    expect(consumer, range(5000))
