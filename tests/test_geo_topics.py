"""Replicated topics: their lag, their largest messages, their ids and their deletion."""

import re
import shutil
import signal

import pulsar
import pytest
import requests

from rig import geo
from rig.geo import REPLICATED, backlog, link_stats, namespace_of, wait_sent
from rig.messages import expect, place, send, take
from rig.waiting import until


@pytest.fixture(scope="module")
def module_world(tmp_path_factory):
    with geo.standalones(tmp_path_factory.mktemp("world"), "east", "west") as world:
        yield world


@pytest.fixture
def world(module_world):
    yield module_world
    module_world.disconnect()


def test_the_lag_is_in_the_metrics(world):
    east, west = world.values()
    topic = world.new_topic("east", "west")

    def value(name):
        page = requests.get(f"{east.admin_url}/metrics", timeout=60).text
        found = re.search(rf'^pulsar_replication_{name}{{.*topic="{topic}",remote_cluster="west"}} (\S+)', page, re.M)
        return found and float(found[1])

    with west.out_of_reach():
        send(east.producer(topic, batching_enabled=False), range(7))
        until("the lag shows", lambda: value("delay_in_seconds") and value("disconnected_count") == 1)
        assert value("backlog") == 7
    until("it has gone", lambda: [value(it) for it in ["backlog", "delay_in_seconds", "connected_count"]] == [0, 0, 1])


def test_the_largest_messages_and_chunks_follow_small_ones(world):
    east, west = world.values()
    topic = world.new_topic("east", "west")
    bodies = [b"small"] * 200 + [b"x" * ((5 << 20) - 200), b"small", b"y" * (11 << 20), b"last"]
    east.consumer(topic, **REPLICATED)
    with west.out_of_reach():
        producer = east.producer(topic, batching_enabled=False, chunking_enabled=True)
        for body in bodies:
            producer.send(body)
    wait_sent(east, topic, "west")
    assert [message.data() for message in take(west.consumer(topic, "far"), len(bodies))] == bodies


def test_a_consumers_own_ids_are_good_for_a_trace_and_a_seek_and_another_regions_are_refused(world):
    east, west = world.values()
    topic = world.new_topic("east", "west")
    consumer, producer = east.consumer(topic), east.producer(topic, batching_enabled=False)
    receipts = [producer.send(b"%d" % n) for n in range(3)]
    given = expect(consumer, range(3))[1].message_id()
    assert place(given) > place(receipts[2])
    assert east.ask("trace", topic, "{}:{}".format(*place(given)))["message_id"] == "{}:{}".format(*place(receipts[1]))
    ledger, entry = place(given)
    east.admin("POST", f"{topic}/subscription/s/resetcursor", {"ledgerId": ledger, "entryId": entry})
    expect(consumer, [1, 2])

    wait_sent(east, topic, "west")
    for foreign in [given, receipts[1]]:
        with pytest.raises(pulsar.PulsarException, match="NotAllowed"):
            west.client.create_reader(topic, foreign)


@pytest.mark.parametrize("is_consumed", [True, False])
def test_a_deletion_follows_unless_the_other_region_has_a_backlog(world, is_consumed):
    east, west = world.values()
    topic = world.new_topic("east", "west")
    consumer = east.consumer(topic, **REPLICATED)
    east.consumer(topic, "plain").close()
    send(east.producer(topic, batching_enabled=False), range(3))
    if is_consumed:
        consumer.acknowledge_cumulative(expect(consumer, range(3))[-1])
    until("the subscription has followed", lambda: backlog(west, topic) == (0 if is_consumed else 3))
    east.disconnect()
    east.admin("DELETE", f"{topic}?force=true")

    namespace = namespace_of(topic)
    if is_consumed:
        until("it is gone there", lambda: west.admin("GET", f"persistent/{namespace}") == [])
    else:
        until("it is kept", lambda: east.admin("GET", f"../geminga/v1/geo/metadata/{namespace}")["links"][0]["kept"])
        west.producer(topic).send(b"3")
        until("it waits", lambda: "has been deleted in east" in (link_stats(west, topic, "east")["problem"] or ""))
        expect(west.consumer(topic), range(4))
    assert east.admin("GET", f"persistent/{namespace}") == []


def test_a_dormant_copy_does_not_count_as_having_read_what_a_region_retains(world):
    east, west = world.values()
    namespace = world.new_namespace("east", "west")
    world.link(namespace, "east", "west")
    topic = f"persistent://{namespace}/topic"
    east.consumer(topic, "plain").close()
    send(west.producer(topic), range(3))
    until("the subscription has followed", lambda: backlog(west, topic, "plain") is not None)
    world.disconnect()
    assert west.request("DELETE", f"{topic}?ifConsumed=true").status_code == 412
    east.admin("DELETE", topic)
    until("it is kept", lambda: east.admin("GET", f"../geminga/v1/geo/metadata/{namespace}")["links"][0]["kept"])
    expect(west.consumer(topic), range(3))


def test_a_topic_that_only_receives_is_not_deleted_for_inactivity(world):
    east, west = world.values()
    namespace = world.new_namespace("east", "west")
    world.link(namespace, "east", "west")
    topic, own = f"persistent://{namespace}/topic", f"persistent://{namespace}/wests-own"
    east.admin("PUT", topic)
    until("it has followed", lambda: topic in west.admin("GET", f"persistent/{namespace}"))
    west.admin("PUT", own)
    inactive = {"maxInactiveDurationSeconds": 1, "deleteWhileInactive": True}
    east.admin("POST", f"namespaces/{namespace}/inactiveTopicPolicies", inactive)
    until("the policy has had its effect", lambda: own not in west.admin("GET", f"persistent/{namespace}"), 120)
    send(east.producer(topic), range(3))
    wait_sent(east, topic, "west")
    expect(west.consumer(topic), range(3))


def test_a_region_that_is_restored_from_a_backup_gets_the_messages_that_it_has_lost(world):
    east, west = world.values()
    topic, backup = world.new_topic("east", "west"), west.data_dir.with_name("backup")
    consumer, producer = east.consumer(topic, **REPLICATED), east.producer(topic, batching_enabled=False)
    send(producer, range(3))
    wait_sent(east, topic, "west")
    west.process.stop(signal.SIGTERM)
    shutil.copytree(west.data_dir, backup)
    west.start()
    send(producer, range(3, 8))
    consumer.acknowledge_cumulative(expect(consumer, range(8))[4])
    until("the acks have followed", lambda: backlog(west, topic) == 3)
    west.process.stop(signal.SIGTERM)
    shutil.rmtree(west.data_dir)
    backup.rename(west.data_dir)
    west.start()
    send(producer, [8])
    until("it has caught up", lambda: backlog(west, topic) == 4)
    wait_sent(east, topic, "west")
    expect(west.consumer(topic, "all"), range(9))
    expect(west.consumer(topic, **REPLICATED), range(5, 9))


def test_an_operator_can_have_a_subscription_follow(world):
    east, west = world.values()
    topic = world.new_topic("east", "west")
    send(east.producer(topic, batching_enabled=False), range(3))
    start = {"ledgerId": -1, "entryId": -1}
    east.admin("PUT", f"{topic}/subscription/at-once?replicated=true", start)
    east.admin("PUT", f"{topic}/subscription/later", start)
    east.admin("POST", f"{topic}/subscription/later/replicatedSubscriptionStatus", True)
    for name in ["at-once", "later"]:
        east.admin("POST", f"{topic}/subscription/{name}/skip/2")
        until("its progress has followed", lambda name=name: backlog(west, topic, name) == 1)
