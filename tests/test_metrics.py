"""What /metrics says of topics and zones, and to whom."""

import pulsar
import pytest
import requests

from rig.binary import refusal
from rig.messages import send, take
from rig.prometheus import scrape
from rig.repair import steer
from rig.waiting import PATIENCE_SECONDS, until

SIZE = 3000


def shown(url, name, value, **labels):
    """The first page on which the series with these labels add up to the value."""
    return until(f"{name} is {value}", lambda: (page := scrape(url)).sum(name, **labels) == value and page)


def test_a_topics_series_say_what_happened_and_its_counters_outlast_an_unload(server):
    topic, name = server.new_topic() + ' "é\\}', 'a"} 1 \\'
    path = topic.replace(' "é\\}', "%20%22%C3%A9%5C%7D")
    consumer = server.consumer(topic, name, consumer_type=pulsar.ConsumerType.Shared)
    producer = server.producer(topic, batching_enabled=False)
    send(producer, range(10), SIZE)
    producer.send(b"later".ljust(SIZE), deliver_at=1 << 42)
    for message in take(consumer, 10)[:4]:
        consumer.acknowledge(message)
    of_topic = {"cluster": "standalone", "namespace": "/".join(topic.split("/")[2:4]), "topic": topic}
    page = shown(server.admin_url, "pulsar_subscription_back_log", 7, subscription=name, **of_topic)
    stats = server.admin("GET", f"{path}/stats")
    expected = {
        "pulsar_in_messages_total": 11,
        "pulsar_in_bytes_total": stats["bytesInCounter"],
        "pulsar_out_messages_total": 10,
        "pulsar_out_bytes_total": stats["bytesOutCounter"],
        "pulsar_storage_size": stats["storageSize"],
        "pulsar_storage_backlog_size": stats["backlogSize"],
        "pulsar_storage_backlog_quota_limit": None,
        "pulsar_msg_backlog": 7,
        "pulsar_producers_count": 1,
        "pulsar_consumers_count": 1,
        "pulsar_subscriptions_count": 1,
        "pulsar_subscription_unacked_messages": 6,
        "pulsar_subscription_delayed": 1,
        "pulsar_subscription_back_log_no_delayed": 6,
    }
    assert {metric: page.sum(metric, **of_topic) for metric in expected} == expected
    assert page.sum("pulsar_topics_count", namespace=of_topic["namespace"]) == 1
    assert page.sum("pulsar_broker_publish_latency_count") >= 11

    page = shown(server.admin_url, "pulsar_entry_size_le_4_kb", 11, **of_topic)
    assert page.sum(r"pulsar_storage_write_latency_(?:le_\w+|overflow)", **of_topic) == 11
    age = page.sum("geminga_subscription_oldest_unacked_seconds", **of_topic)
    assert 0 < age < PATIENCE_SECONDS

    producer.send(b"x")
    producer.close()
    server.admin("PUT", f"{path}/unload")
    page = shown(server.admin_url, "pulsar_producers_count", 0, **of_topic)
    assert page.sum("pulsar_in_messages_total", **of_topic) == 12
    # This topic has stored nothing since it was loaded, so the age comes from a bookie.
    assert age < page.sum("geminga_subscription_oldest_unacked_seconds", **of_topic) < 2 * PATIENCE_SECONDS


@pytest.mark.parametrize("own_server", [["--metrics-max-topics=3", "--metrics-max-subscriptions=2"]], indirect=True)
def test_beyond_the_bound_a_namespaces_remainder_keeps_the_sums_right(own_server):
    namespace, url = own_server.new_namespace(), own_server.admin_url
    topics = [f"persistent://{namespace}/t{number}" for number in range(8)]
    for count, topic in enumerate(topics, 1):
        own_server.consumer(topic).close()
        producer = own_server.producer(topic, batching_enabled=False)
        send(producer, range(count))
        producer.close()
    page = shown(url, "pulsar_in_messages_total", 36, namespace=namespace)
    for name, label, bound in [("pulsar_msg_backlog", "topic", 3), ("pulsar_subscription_back_log", "subscription", 2)]:
        assert page.sum(name, namespace=namespace) == 36
        assert len([labels for labels, _ in page.series(name) if label in labels]) == bound
    assert page.sum("geminga_broker_metrics_summed_topics") >= 5
    own_server.admin("PUT", f"namespaces/{namespace}/unload")
    send(own_server.producer(topics[0]), range(4))

    def increase():
        earlier = page.series("pulsar_in_messages_total", namespace=namespace)
        before = {labels.get("topic"): value for labels, value in earlier}
        now = scrape(url).series("pulsar_in_messages_total", namespace=namespace)
        return sum(value - before.get(labels.get("topic"), 0) for labels, value in now)

    until("the increases add up", lambda: increase() == 4)
    assert namespace not in scrape(url, params={"tenants": "false"}).text


def test_hundreds_of_topics_are_all_there(server):
    topic = server.new_topic()
    server.admin("PUT", f"{topic}/partitions", 300)
    server.consumer(topic)
    shown(server.admin_url, "pulsar_consumers_count", 300, namespace="/".join(topic.split("/")[2:4]))


def test_with_authentication_only_superusers_and_metrics_roles_see_tenants(secure_server, tmp_path):
    server = secure_server
    server.producer(server.start("--metrics-roles=scraper")).send(b"x")

    def page(role):
        return scrape(server.admin_url, headers=server.headers(role), verify=server.ca)

    for role in ["admin", "scraper"]:
        until(f"{role} sees it", lambda role=role: page(role).sum("pulsar_in_messages_total", namespace="shop/orders"))
    for role in [None, "writer", "shop-admin"]:
        assert "shop" not in page(role).text
        assert page(role).sum("geminga_broker_messages_in_total") >= 1
    expired = {"Authorization": f"Bearer {server.token('scraper', exp=1)}"}
    reply = requests.get(f"{server.admin_url}/metrics", headers=expired, verify=server.ca, timeout=PATIENCE_SECONDS)
    assert reply.status_code == 401
    assert "expired" in reply.json()["reason"]
    assert server.request("GET", "tenants", role="scraper").status_code == 403
    assert "means nothing without" in refusal("standalone", "--data-dir", tmp_path / "other", "--metrics-roles=scraper")


def test_the_auditor_says_which_zone_a_ledger_cannot_lose_and_counts_the_repair(cluster):
    steer(cluster, "--delay", "1s")
    safe, frail = cluster.new_topic(), cluster.new_topic("1-1-1")
    for topic in [safe, frail]:
        cluster.consumer(topic).close()
        producer = cluster.producer(topic, batching_enabled=False)
        send(producer, range(20), SIZE)
        producer.close()
    nodes = cluster.nodes(role="autorecovery")

    def series(name):
        return [each for node in nodes for each in scrape(node["http_url"]).series(name)]

    def by_zone(name):
        return {labels["zone"]: value for labels, value in series(f"geminga_autorecovery_{name}")}

    until("one zone has the only copy", lambda: sorted(by_zone("ledgers_at_risk").values()) == [0, 0, 1])
    risks = by_zone("ledgers_at_risk")
    holders = [it for it in cluster.nodes(role="bookie") if scrape(it["http_url"]).sum("bookie_WRITE_BYTES")]
    stored = dict.fromkeys("abc", 0)
    for bookie in holders:
        stored[bookie["zone"]] += scrape(bookie["http_url"]).sum("bookie_WRITE_BYTES")
    assert max(risks, key=risks.get) == max(stored, key=stored.get)
    assert by_zone("bookies") == by_zone("bookies_up") == {"a": 2, "b": 2, "c": 2}

    victim = next(bookie for bookie in holders if not risks[bookie["zone"]])
    cluster.kill([victim])
    until("it is missed", lambda: by_zone("bookies_up").get(victim["zone"]) == 1)
    until(
        "its copies are made again", lambda: sum(n for _, n in series("replication_worker_NUM_ENTRIES_WRITTEN")) >= 20
    )
    until("none lacks any", lambda: {n for _, n in series("auditor_NUM_UNDER_REPLICATED_LEDGERS_count")} == {0})
