"""Message trace, search and `subscriptions why`, with the official client."""

import json
import time

import pulsar
import pytest

from rig.binary import attempt, geminga, refusal
from rig.messages import place, send, take
from rig.waiting import until


def ask(service, *args):
    return json.loads(geminga(*args, "--admin-url", service.admin_url, "--json"))


def trace(service, topic, message_id):
    return ask(service, "trace", topic, "{}:{}".format(*place(message_id)))


def kinds(service, topic, message_id):
    return [event["kind"] for event in trace(service, topic, message_id)["events"]]


def test_a_trace_says_who_and_where_and_survives_its_broker(cluster):
    topic = cluster.new_topic(messageTrace={"enabled": True})
    consumer = cluster.consumer(topic, "billing", consumer_name="clerk", consumer_type=pulsar.ConsumerType.Shared)
    before = time.time() * 1000
    sent = cluster.producer(topic, producer_name="till").send(b"order")
    take(consumer, 1)
    produced, stored, delivered = trace(cluster, topic, sent)["events"]
    assert (produced["producer"], produced["address"].split(":")[0]) == ("till", "127.0.0.1")
    assert before - 1 <= produced["time"] <= stored["time"] <= delivered["time"] <= time.time() * 1000
    assert 0 < stored["duration_ms"] <= time.time() * 1000 - before
    bookies = {node["name"]: node["zone"] for node in cluster.nodes(role="bookie")}
    assert sorted(bookies[bookie["name"]] for bookie in stored["bookies"]) == ["a", "b", "c"]
    assert (delivered["subscription"], delivered["consumer"]) == ("billing", "clerk")

    owner = cluster.owner(topic)
    cluster.avoid([owner])
    cluster.kill([owner])
    consumer.acknowledge(*take(consumer, 1))
    story = ["produced", "stored", "delivered", "interrupted", "delivered", "acknowledged"]
    until("the trace goes on", lambda: kinds(cluster, topic, sent) == story)

    untraced = cluster.new_topic()
    found = trace(cluster, untraced, cluster.producer(untraced, producer_name="till").send(b"order"))
    assert (found["is_on"], [event["producer"] for event in found["events"]]) == (False, ["till"])


def test_a_trace_moves_with_its_namespace_and_leaves_nothing_behind(own_region):
    region = own_region
    topic = region.new_topic(messageTrace={"enabled": True})
    namespace = topic.split("//")[1].rpartition("/")[0]
    consumer = region.consumer(topic)
    sent = region.producer(topic).send(b"order")
    take(consumer, 1)
    source = region.move(namespace)
    consumer.acknowledge(*take(consumer, 1))
    region.ask("migrate", "finalize", namespace)
    story = ["produced", "stored", "delivered", "delivered", "acknowledged"]
    until("the trace goes on", lambda: kinds(region, topic, sent) == story)
    assert trace(region, topic, sent)["events"][1]["bookies"][0]["name"].startswith(source)
    assert region.ledgers(source) == 0


def test_the_policy_is_on_in_standalone_and_is_checked(server):
    topic = server.new_topic()
    route = f"namespaces/{topic.split('//')[1].rpartition('/')[0]}/messageTrace"
    producer = server.producer(topic)
    assert kinds(server, topic, producer.send(b"x")) == ["produced", "stored"]
    for body in [{"retentionMinutes": 0}, {"retentionMinutes": -1}, {"retentionMBPerTopic": 1 << 20}]:
        assert "retentionMinutes must be from 1" in server.request("POST", route, body).json()["reason"]
    server.admin("POST", route, {"enabled": False})
    until("tracing is off", lambda: kinds(server, topic, producer.send(b"x")) == ["produced"])
    told = attempt("trace", topic, "1:1", "--admin-url", server.admin_url).stderr
    assert "neither a message 1:1" in told
    assert "tracing is off" in told
    assert "LEDGER:ENTRY" in refusal("trace", topic, "7", "--admin-url", server.admin_url)


def pages(server, topic, query):
    found, after = [], ""
    while after is not None:
        page = server.admin("GET", f"{topic}/messages?{query}&after={after}")
        found, after = found + page["messages"], page["next"]
    return found


@pytest.mark.parametrize("partitions", [0, 3])
def test_messages_are_found_by_key_in_compressed_batches_each_once(server, partitions):
    topic = server.new_topic()
    if partitions:
        server.admin("PUT", f"{topic}/partitions", partitions)
    server.consumer(topic).close()
    batching = {"batching_enabled": True, "batching_max_messages": 7, "compression_type": pulsar.CompressionType.ZSTD}
    producer = server.producer(topic, **batching)
    keys = ["a&b=c ü+", "other", "third", "fourth"]
    for number in range(200):
        producer.send_async(b"%d" % number, None, partition_key=keys[number % 4], properties={"n": str(number)})
    producer.flush()

    found = ask(server, "trace", topic, "--key", keys[0], "--limit", 1000)["messages"]
    assert [(it["body"], it["properties"]) for it in found] == [(str(n), {"n": str(n)}) for n in range(0, 200, 4)]
    assert sorted(int(it["body"]) for it in pages(server, topic, "limit=3")) == list(range(200))
    last = found[-1]
    assert last in pages(server, topic, f"id={last['id']}&limit=2")
    traced = ask(server, "trace", topic, f"{last['id']}:{last['batch_index']}")
    assert (traced["topic"], traced["events"][1]["kind"]) == (last["topic"], "stored")


def test_a_time_range_includes_both_ends_and_bodies_are_bounded(server):
    topic = server.new_topic()
    server.consumer(topic).close()
    producer = server.producer(topic, batching_enabled=False)
    for body in [b"first", b"\xff\x00", "€".encode() * 100_000, b"\x1b[2Jlast"]:
        producer.send(body)
        time.sleep(0.01)
    first, binary, large, last = pages(server, topic, "")
    assert pages(server, topic, f"from={binary['time']}&to={large['time']}") == [binary, large]
    assert pages(server, topic, f"from={last['time'] + 1}") == pages(server, topic, f"to={first['time'] - 1}") == []
    assert (binary["body"], binary["body_base64"], binary["is_truncated"]) == (None, "/wA=", False)
    assert (large["size"], large["is_truncated"], large["body"]) == (300_000, True, "€" * (65536 // 3))
    assert "\x1b" not in geminga("trace", topic, "--from", "1h", "--admin-url", server.admin_url)
    for query in ["id=7", "id=-1:0", "limit=0", "limit=1001", "from=2&to=1", "from=yesterday", "after=x"]:
        assert server.request("GET", f"{topic}/messages?{query}").status_code == 400, query


def test_why_names_the_consumer_that_holds_the_first_hole(server):
    topic = server.new_topic()
    consumer = server.consumer(topic, "a/b c", consumer_name="forgetful", consumer_type=pulsar.ConsumerType.Shared)
    send(server.producer(topic, batching_enabled=False), range(5))
    messages = take(consumer, 5)
    for message in messages[:2] + messages[3:]:
        consumer.acknowledge(message)

    def why():
        return ask(server, "subscriptions", "why", topic, "a/b c")["subscriptions"][0]

    until("the acks have arrived", lambda: why()["backlog"] == 1)
    hole = "{}:{}".format(*place(messages[2].message_id()))
    assert [reason["code"] for reason in why()["reasons"]] == ["awaiting_acks"]
    text = geminga("subscriptions", "why", topic, "a/b c", "--admin-url", server.admin_url)
    assert f"Its first hole, {hole}, is delivered: forgetful at 127.0.0.1:" in text
    assert "not found" in refusal("subscriptions", "why", topic, "typo", "--admin-url", server.admin_url)
