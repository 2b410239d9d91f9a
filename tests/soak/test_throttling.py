"""Rates hold within 10%, and cost their neighbours little."""

import statistics
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import pulsar
import pytest

from rig.messages import payload, send
from rig.probes import metrics
from rig.tenancy import dispatch_rate, new_tenant, publish_rate, quota_path, throttled

pytestmark = pytest.mark.soak

WARM_UP_SECONDS, SECONDS = 3, 10
BATCHED = {"batching_enabled": True, "batching_max_messages": 100}


@contextmanager
def repeating(step):
    """Calls `step` over and over on a thread of its own."""
    stop = threading.Event()

    def run():
        while not stop.is_set():
            step()

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def producing(service, topic, events, size=10, window=1, **options):
    """Keeps `window` sends in flight, and adds each result to `events`."""
    producer, room, data = service.producer(topic, **options), threading.Semaphore(window), bytes(size)

    def answered(result, _):
        if result == pulsar.Result.Ok:
            events.append(result)
        room.release()

    with repeating(lambda: room.acquire(timeout=0.1) and producer.send_async(data, answered)):
        yield producer
    producer.close()


def receiving(receive, events, acknowledge=lambda _: None):
    def step():
        with suppress(pulsar.Timeout):
            acknowledge(receive(100))
            events.append(None)

    return repeating(step)


def assert_rate(what, events, wanted):
    time.sleep(WARM_UP_SECONDS)
    before, began = len(events), time.monotonic()
    time.sleep(SECONDS)
    rate = (len(events) - before) / (time.monotonic() - began)
    print(f"{what}: {rate:.1f} a second, {rate / wanted - 1:+.1%} from the limit")
    assert 0.9 * wanted <= rate <= 1.1 * wanted


@pytest.mark.parametrize(
    ("limit", "wanted", "options"),
    [
        pytest.param(publish_rate(50), 50, {}, id="one at a time"),
        pytest.param(publish_rate(1000), 1000, {"size": 1, "window": 1000}, id="tiny"),
        pytest.param(publish_rate(2000), 2000, {"window": 2000, **BATCHED}, id="batched"),
        pytest.param(publish_rate(size=1_000_000), 2, {"size": 500_000, "window": 60}, id="large, beyond the buffer"),
    ],
)
def test_a_publish_rate_holds(server, limit, wanted, options):
    events, topic = [], server.new_topic(publishRate=limit)
    with producing(server, topic, events, **options):
        assert_rate(f"publishing {options}", events, wanted)
        server.admin("DELETE", f"namespaces/{topic.split('//')[1].rpartition('/')[0]}/publishRate")


@pytest.mark.parametrize(
    ("kind", "limit", "wanted", "size", "options"),
    [
        ("Exclusive", dispatch_rate(size=1_000_000), 4, 250_000, {}),
        ("Shared", dispatch_rate(1000), 1000, 1, BATCHED),
        ("KeyShared", dispatch_rate(1000, seconds=5), 200, 100, {}),
        ("reader", dispatch_rate(size=1_000_000), 100, 10_000, {}),
    ],
)
def test_a_dispatch_rate_holds(server, kind, limit, wanted, size, options):
    events, topic = [], server.new_topic(dispatchRate=limit)
    server.consumer(topic).close()
    producer = server.producer(topic, **options)
    for number in range(wanted * 2 * SECONDS):
        producer.send_async(payload(number, size), None, partition_key=str(number % 50))
    send(producer, [0])
    with ExitStack() as stack:
        if kind == "reader":
            stack.enter_context(
                receiving(server.client.create_reader(topic, pulsar.MessageId.earliest).read_next, events)
            )
        for _ in range({"reader": 0, "Exclusive": 1}.get(kind, 3)):
            consumer = server.consumer(topic, consumer_type=getattr(pulsar.ConsumerType, kind))
            stack.enter_context(receiving(consumer.receive, events, consumer.acknowledge))
        assert_rate(f"{kind} consumers", events, wanted)


def test_a_tenants_rate_holds_across_brokers_follows_demand_and_outlasts_the_metastore(cluster):
    tenant, events, limit = new_tenant(cluster, "n"), [], 600
    cluster.admin("PUT", quota_path(tenant), {"publishMessagesPerSecond": limit})
    names = [f"persistent://{tenant}/n/t{number}" for number in range(40)]
    first, second, third = {cluster.owner(topic)["name"]: topic for topic in names}.values()
    with producing(cluster, first, events, window=200):
        assert_rate("one busy broker", events, limit)
        with producing(cluster, second, events, window=200), producing(cluster, third, events, window=200):
            assert_rate("three busy brokers", events, limit)
            with cluster.paused(cluster.nodes(role="metastore")):
                assert_rate("without the metastore", events, limit)
    modest = cluster.producer(third)
    with (
        producing(cluster, second, events, window=200),
        repeating(lambda: (events.append(modest.send(b"")), time.sleep(0.01))),
    ):
        assert_rate("another busy broker, and a modest one", events, limit)


def test_a_namespaces_dispatch_rate_holds_across_brokers(cluster):
    namespace, events = cluster.new_namespace(totalDispatchRate=dispatch_rate(500)), []
    topic = f"persistent://{namespace}/t"
    cluster.admin("PUT", f"{topic}/partitions", 12)
    cluster.consumer(topic).close()
    assert len({cluster.owner(f"{topic}-partition-{index}")["name"] for index in range(12)}) > 1
    send(cluster.producer(topic), range(500 * 2 * SECONDS))
    with receiving(cluster.consumer(topic).receive, events):
        assert_rate("twelve partitions", events, 500)


def p99_ms(producer):
    times, end = [], time.monotonic() + SECONDS
    while (began := time.monotonic()) < end:
        producer.send(bytes(100))
        times.append(time.monotonic() - began)
        time.sleep(0.002)
    return statistics.quantiles(times, n=100)[98] * 1000


def test_f23_an_overdriven_topic_is_held_to_its_rate_and_its_connection_serves_another(own_server):
    server, events = own_server, []
    neighbour = server.producer(server.new_topic())
    alone_ms = p99_ms(neighbour)
    topic = server.new_topic(publishRate=publish_rate(size=1_000_000))
    with producing(server, topic, events, size=10_000, window=1000):
        publishers = server.admin("GET", f"{topic}/stats")["publishers"]
        assert_rate("an overdriven topic", events, 100)
        beside_ms = p99_ms(neighbour)
        [now] = server.admin("GET", f"{topic}/stats")["publishers"]
        assert (now["address"], now["connectedSince"]) == (publishers[0]["address"], publishers[0]["connectedSince"])
        assert server.admin("GET", f"{neighbour.topic()}/stats")["publishers"][0]["address"] == now["address"]
        assert throttled(server.admin_url, "publish") > 1000
        assert metrics(server.admin_url)["geminga_broker_throttled_bytes"] < 16 << 20
    print(f"the neighbour's p99 is {alone_ms:.2f} ms alone, and {beside_ms:.2f} ms beside it")
    assert beside_ms <= 2 * alone_ms
