"""Rates and tenants' quotas. A busy machine can only make these slower, so they check that nothing is too fast."""

import json
import time

import pulsar
import pytest

from rig.binary import geminga, refusal
from rig.messages import expect, payload, send, take
from rig.tenancy import dispatch_rate, new_tenant, publish_rate, quota_path, throttled, throttled_bytes
from rig.waiting import until
from rig.wire import ERROR, PRODUCER, SEND_RECEIPT, Connection, frame, send_frame

RATE, COUNT = 50, 100
# Less what may go at once.
MIN_SECONDS = COUNT / RATE - 0.6
NO_ROOM = "has reached its storage quota"


def limited(server, path, body):
    """A new topic, with a limit at a path that may name `{tenant}`, `{namespace}` and `{topic}`."""
    tenant = new_tenant(server, "n")
    topic = f"persistent://{tenant}/n/t"
    server.admin("PUT", topic)
    server.admin("PUT", f"{topic}/subscription/s")
    path = path.format(tenant=tenant, namespace=f"namespaces/{tenant}/n", topic=topic)
    reply = server.request("PUT" if path.endswith("quota") else "POST", path, body)
    assert (reply.status_code, reply.headers.get("Warning")) == (204, None)
    return topic


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("{topic}/publishRate", publish_rate(RATE)),
        ("{namespace}/publishRate", publish_rate(size=RATE * 1000)),
        ("{namespace}/totalPublishRate", publish_rate(RATE)),
        (quota_path("{tenant}"), {"publishMessagesPerSecond": RATE}),
        (quota_path("{tenant}"), {"publishBytesPerSecond": RATE * 1000}),
    ],
)
def test_sends_beyond_a_rate_are_delayed_and_keep_their_order(server, path, body):
    topic = limited(server, path, body)
    producer, before, began = server.producer(topic), throttled(server.admin_url, "publish"), time.monotonic()
    send(producer, range(COUNT), 1000)
    assert time.monotonic() - began > MIN_SECONDS
    assert throttled(server.admin_url, "publish") > before
    assert server.admin("GET", f"{topic}/stats")["publishRateLimitedTimes"] > 0
    expect(server.consumer(topic), range(COUNT))


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("{topic}/dispatchRate", dispatch_rate(RATE)),
        ("{topic}/s/dispatchRate", dispatch_rate(2 * RATE, seconds=2)),
        ("{namespace}/subscriptionDispatchRate", dispatch_rate(size=RATE * 1000)),
        ("{namespace}/totalDispatchRate", dispatch_rate(RATE)),
        (quota_path("{tenant}"), {"dispatchMessagesPerSecond": RATE}),
        (quota_path("{tenant}"), {"dispatchBytesPerSecond": RATE * 1000}),
    ],
)
def test_deliveries_beyond_a_rate_are_delayed_and_keep_their_order(server, path, body):
    topic = limited(server, path, body)
    send(server.producer(topic), range(COUNT), 1000)
    before, began = throttled(server.admin_url, "dispatch"), time.monotonic()
    messages = take(server.consumer(topic), COUNT)
    assert time.monotonic() - began > MIN_SECONDS
    assert [int(message.data()) for message in messages] == list(range(COUNT))
    assert throttled(server.admin_url, "dispatch") > before


def test_a_consumer_that_subscribes_too_often_is_refused(server):
    rate = {"subscribeThrottlingRatePerConsumer": 1, "ratePeriodInSecond": 3600}
    topic = limited(server, "{topic}/subscribeRate", rate)
    server.consumer(topic, consumer_name="eager").close()
    with pytest.raises(pulsar.NotAllowedError):
        server.consumer(topic, consumer_name="eager")
    server.consumer(topic, consumer_name="another")


def test_a_namespaces_total_cannot_be_relative(server):
    rate = dispatch_rate(5) | {"relativeToPublishRate": True}
    reply = server.request("POST", f"namespaces/{server.new_namespace()}/totalDispatchRate", rate)
    assert (reply.status_code, "relativeToPublishRate" in reply.json()["reason"]) == (412, True)


def test_throttled_sends_hold_up_neither_their_connection_nor_an_unload(server):
    topic = limited(server, "{topic}/publishRate", publish_rate(size=1))
    producer, results = server.producer(topic), []
    for number in range(200):
        producer.send_async(payload(number, 10_000), lambda result, _: results.append(result))
    until("the sends wait", lambda: throttled_bytes(server.admin_url) > 199 * 10_000)
    send(server.producer(server.new_topic()), range(1000))
    server.admin("PUT", f"{topic}/unload")
    assert len(results) < 10
    server.admin("DELETE", f"{topic}/publishRate")
    until("every send has a receipt", lambda: results == [pulsar.Result.Ok] * 200)
    expect(server.consumer(topic), range(200))


def test_a_flood_is_not_read_beyond_the_buffer_and_is_freed_when_its_client_hangs_up(server):
    topic = limited(server, "{topic}/publishRate", publish_rate(size=1))
    with Connection(server.port) as connection:
        connection.greet()
        connection.open_producer(topic)
        message = send_frame(0, bytes(50_000))
        connection.write(message)
        connection.read(SEND_RECEIPT)
        connection.write(message * 300)
        until("the sends wait", lambda: throttled_bytes(server.admin_url) > 300 * 50_000)
        connection.socket.settimeout(3)
        with pytest.raises(TimeoutError):
            connection.write(message * 2000)
        assert throttled_bytes(server.admin_url) < 33 << 20
        send(server.producer(server.new_topic()), range(100), 50_000)
    until("the sends are freed", lambda: throttled_bytes(server.admin_url) == 0)


@pytest.mark.parametrize("own_server", [("--message-memory", "4MiB")], indirect=True)
def test_floods_far_beyond_the_brokers_memory_arrive_whole_and_in_order(own_server):
    topics = [limited(own_server, "{topic}/publishRate", publish_rate(size=4_000_000)) for _ in range(4)]
    options, results = {"send_timeout_millis": 0, "max_pending_messages": 0}, []
    producers = [own_server.connect().create_producer(topic, **options) for topic in topics]
    for producer in producers:
        for number in range(100):
            producer.send_async(payload(number, 100_000), lambda result, _: results.append(result))
    until("every send has a receipt", lambda: results == [pulsar.Result.Ok] * 400)
    for topic in topics:
        expect(own_server.consumer(topic), range(100))


def test_unloading_a_topic_forgives_nothing_that_its_tenant_has_sent_on_credit(server):
    topic = limited(server, quota_path("{tenant}"), {"publishBytesPerSecond": 100_000})
    producer, began = server.producer(topic), time.monotonic()
    producer.send(bytes(500_000))
    producer.close()
    server.admin("PUT", f"{topic}/unload")
    time.sleep(1)
    server.producer(topic).send(b"after")
    assert time.monotonic() - began > 4


def test_a_quota_is_set_read_and_removed_and_goes_with_its_tenant(server):
    tenant, url = new_tenant(server), ("--admin-url", server.admin_url)
    geminga("tenants", "set-quota", tenant, "--storage", "1GiB", "--topics", 5, *url)
    geminga("tenants", "set-quota", tenant, "--publish-messages", 7, "--topics", "none", *url)
    quota = {"publishMessagesPerSecond": 7, "storageBytes": 1 << 30}
    for wrong in [{"topic": 5}, {"topics": 0}, {"topics": "many"}, [], None]:
        assert server.request("PUT", quota_path(tenant), wrong).status_code == 400
    assert "above 0" in refusal("tenants", "set-quota", tenant, "--topics", 0, *url)
    assert "Tenant does not exist" in refusal("tenants", "set-quota", "nobody", "--topics", 1, *url)
    assert json.loads(geminga("tenants", "get-quota", tenant, "--json", *url)) == quota
    assert "1073741824 bytes" in geminga("tenants", "get-quota", tenant, *url)
    geminga("tenants", "remove-quota", tenant, *url)
    assert server.admin("GET", quota_path(tenant)) == {}

    server.admin("PUT", quota_path(tenant), quota)
    geminga("tenants", "delete", tenant, *url)
    assert server.request("GET", quota_path(tenant)).status_code == 404
    geminga("tenants", "create", tenant, *url)
    assert server.admin("GET", quota_path(tenant)) == {}


def test_a_tenants_topics_are_counted_over_its_namespaces(server):
    tenant = new_tenant(server, "a", "b")
    server.admin("PUT", quota_path(tenant), {"topics": 4})
    server.admin("PUT", f"persistent://{tenant}/a/parts/partitions", 3)
    server.producer(f"{tenant}/b/first").close()
    for method, path, body in [("PUT", "b/t", None), ("PUT", "b/t/partitions", 1), ("POST", "a/parts/partitions", 4)]:
        assert "its quota is 4" in server.request(method, f"persistent://{tenant}/{path}", body).json()["reason"]
    with pytest.raises(pulsar.NotAllowedError):
        server.producer(f"{tenant}/b/t")
    server.admin("DELETE", f"persistent://{tenant}/b/first")
    server.producer(f"{tenant}/b/t")


def producer_refusal(service, topic):
    """The broker's reason, or nothing if it takes a producer."""
    with Connection(int(service.lookup(topic)["brokerUrl"].rpartition(":")[2])) as connection:
        connection.greet()
        connection.write(frame(PRODUCER, {1: topic, 2: 1, 3: 1}))
        kind, fields = connection.next()
        return fields[3].decode() if kind == ERROR else ""


def test_storage_counts_unloaded_topics_of_every_broker_and_acks_free_it(cluster):
    tenant = new_tenant(cluster, "n")
    owners = {
        cluster.owner(f"persistent://{tenant}/n/t{i}")["name"]: f"persistent://{tenant}/n/t{i}" for i in range(30)
    }
    *filled, spare = owners.values()
    cluster.admin("PUT", spare)
    cluster.admin("PUT", quota_path(tenant), {"storageBytes": 1_000_000 * len(filled) - 1})
    waiting = cluster.producer(spare)
    for topic in filled:
        cluster.consumer(topic).close()
        producer = cluster.producer(topic)
        producer.send(payload(0, 1_000_000))
        producer.close()
        cluster.admin("PUT", f"{topic}/unload")
    until("the tenant is full", lambda: NO_ROOM in producer_refusal(cluster, spare))
    results = []
    waiting.send_async(b"held", lambda result, _: results.append(result))
    with pytest.raises(pulsar.ProducerBlockedQuotaExceededError):
        cluster.producer(spare)
    send(cluster.producer(cluster.new_topic()), range(10))
    assert results == []

    consumer = cluster.consumer(filled[0])
    consumer.acknowledge(expect(consumer, [0])[0])
    until("the send that was held is stored", lambda: results == [pulsar.Result.Ok])
    assert producer_refusal(cluster, spare) == ""


def test_a_quota_follows_a_migration_and_is_changed_in_every_cluster(region):
    tenant = new_tenant(region, "stays", "moves", clusters=["c1"])
    region.admin("PUT", quota_path(tenant), {"topics": 1, "storageBytes": 50_000})
    topic = f"persistent://{tenant}/moves/t"
    region.consumer(topic).close()
    region.producer(topic).send(bytes(60_000))
    region.disconnect()
    region.move(f"{tenant}/moves")
    assert "its quota is 1" in region.request("PUT", f"{topic}2").json()["reason"]
    until("the tenant is full in c2", lambda: NO_ROOM in producer_refusal(region, topic))
    until("it has room in c1", lambda: not producer_refusal(region, f"persistent://{tenant}/stays/t"))

    with region.directly("c1") as c1, region.directly("c2") as c2:
        region.admin("PUT", quota_path(tenant), {"topics": 2})
        assert [each.admin("GET", quota_path(tenant)) for each in (region, c1, c2)] == [{"topics": 2}] * 3
        region.move(tenant, "c2")
        assert region.admin("GET", quota_path(tenant)) == {"topics": 2}
        region.admin("DELETE", quota_path(tenant))
        assert [each.admin("GET", quota_path(tenant)) for each in (region, c1, c2)] == [{}] * 3


def test_a_subscription_named_table_has_a_rate_like_any_other(server):
    topic = limited(server, "{topic}/table/dispatchRate", dispatch_rate(RATE))
    assert server.admin("GET", f"{topic}/table/dispatchRate")["dispatchThrottlingRateInMsg"] == RATE
    server.admin("DELETE", f"{topic}/table/dispatchRate")
    assert server.admin("GET", f"{topic}/table/dispatchRate") is None
