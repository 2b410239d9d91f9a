"""The admin API's work on messages, its deletions and refusals, and any broker answering for any topic."""

import json
from concurrent.futures import ThreadPoolExecutor

import pulsar
import requests

from rig.messages import expect, numbers, payload, send, take
from rig.service import Service, persistence
from rig.waiting import PATIENCE_SECONDS, until

SCHEMA = {"type": "STRING", "schema": "", "properties": {}}


def test_a_subscription_is_skipped_expired_and_moved(server):
    topic = server.new_topic(retention={"retentionTimeInMinutes": -1, "retentionSizeInMB": -1})
    at = f"{topic}/subscription/a%2520b%252Fc"
    server.admin("PUT", at)
    producer = server.producer(topic)
    ids = [{"ledgerId": it.ledger_id(), "entryId": it.entry_id()} for it in map(producer.send, map(payload, range(10)))]
    for route, body, first in [
        ("skip/3", None, 3),
        ("expireMessages", ids[5], 6),
        ("resetcursor", ids[2], 2),
        ("resetcursor", ids[2] | {"isExcluded": True}, 3),
        ("expireMessages/3600", None, 3),
        ("resetcursor/1", None, 0),
    ]:
        server.admin("POST", f"{at}/{route}", body)
        assert server.subscription_stats(topic, "a b/c")["msgBacklog"] == 10 - first, route
        assert server.request("GET", f"{at}/position/1").content == payload(first)
    assert server.request("GET", f"{topic}/examinemessage?messagePosition=2").content == payload(8)
    server.admin("DELETE", f"{topic}/truncate")
    assert (server.segments(topic), server.subscription_stats(topic, "a b/c")["msgBacklog"]) == ([], 0)


def test_a_message_is_shown_uncompressed_and_its_text_stays_text(server):
    topic, properties = server.new_topic(), {"line\r\nbreak": "ü\x7f"}
    producer = server.producer(topic, compression_type=pulsar.CompressionType.LZ4)
    sent = producer.send(b"hello" * 50, properties=properties, partition_key="a\nb")
    reply = server.request("GET", f"{topic}/ledger/{sent.ledger_id()}/entry/{sent.entry_id()}")
    assert (reply.content, json.loads(reply.headers["X-Pulsar-Property"])) == (b"hello" * 50, properties)
    assert server.request("GET", f"{topic}/subscription/none/position/1").content == b"hello" * 50
    assert server.admin("GET", f"{topic}/subscriptions") == []


def test_new_partitions_get_the_subscriptions(server):
    topic = server.new_topic()
    server.admin("PUT", f"{topic}/partitions", 1)
    server.admin("PUT", f"{topic}/subscription/s")
    server.admin("POST", f"{topic}/partitions", 3)
    server.producer(f"{topic}-partition-2").send(payload(7))
    expect(server.consumer(topic, initial_position=pulsar.InitialPosition.Latest), [7])


def test_every_route_shows_a_partitioned_topics_properties(server):
    topic = server.new_topic()
    server.admin("PUT", f"{topic}/partitions", {"partitions": 2, "properties": {"team": "a"}})
    shown = server.admin("GET", f"{topic}/partitions")
    assert shown == {"partitions": 2, "deleted": False, "properties": {"team": "a"}}
    for route in ["partitioned-stats", "partitioned-internalStats"]:
        assert server.admin("GET", f"{topic}/{route}")["metadata"] == shown


def test_a_client_on_one_partition_keeps_them_all(server):
    topic = server.new_topic()
    server.admin("PUT", f"{topic}/partitions", 3)
    producer = server.producer(f"{topic}-partition-1")
    assert server.request("DELETE", f"{topic}/partitions").status_code == 412
    assert len(server.admin("GET", topic.rpartition("/")[0])) == 3
    producer.close()


def test_racing_creations_do_not_pass_the_limit_on_topics(server):
    topic = server.new_topic(maxTopicsPerNamespace=5)
    server.admin("PUT", f"{topic}/partitions", 2)
    with ThreadPoolExecutor(12) as pool:
        statuses = list(pool.map(lambda number: server.request("PUT", f"{topic}{number}").status_code, range(12)))
    assert sorted(statuses) == [204] * 3 + [409] * 9
    assert server.request("POST", f"{topic}/partitions", 3).status_code == 412


def test_a_topic_that_is_made_again_inherits_nothing(server):
    for suffix, body in [("", None), ("/partitions", 2)]:
        topic = server.new_topic()
        schema = f"schemas/{topic.removeprefix('persistent://')}/schema"
        server.admin("PUT", topic + suffix, body)
        server.admin("POST", f"{topic}/maxProducers", 1)
        server.admin("POST", schema, SCHEMA)
        server.admin("DELETE", topic + suffix)
        server.admin("PUT", topic + suffix, body)
        assert (server.admin("GET", f"{topic}/maxProducers"), server.request("GET", schema).status_code) == (None, 404)


def test_a_tenant_that_is_deleted_while_topics_are_made_leaves_nothing(server):
    def create():
        server.admin("PUT", "tenants/doomed", {"allowedClusters": ["standalone"]})
        server.admin("PUT", "namespaces/doomed/n")

    def populate(number):
        topic = f"persistent/doomed/n/t{number}"
        made = server.request("PUT", f"{topic}/partitions", 2) if number % 2 else server.request("PUT", topic)
        server.request("PUT", f"{topic}/subscription/s")
        server.request("POST", f"{topic}/maxProducers", 1)
        server.request("POST", f"{topic}/permissions/role", ["produce"])
        server.request("POST", f"schemas/doomed/n/t{number}/schema", SCHEMA)
        return made.status_code

    create()
    with ThreadPoolExecutor(4) as pool:
        statuses = pool.map(populate, range(60))
        until("there are topics", lambda: len(server.admin("GET", "namespaces/doomed/n/topics")) > 10)
        server.admin("DELETE", "tenants/doomed?force=true")
        assert set(statuses) <= {204, 404}
    (broker,) = server.admin("GET", "brokers")
    assert [it for it in server.admin("GET", f"brokers/standalone/{broker}/ownedNamespaces") if "doomed" in it] == []
    create()
    assert server.admin("GET", "persistent/doomed/n") + server.admin("GET", "persistent/doomed/n/partitioned") == []
    assert server.admin("GET", "namespaces/doomed/n")["auth_policies"]["destination_auth"] == {}
    assert {server.request("GET", f"schemas/doomed/n/t{number}/schema").status_code for number in range(60)} == {404}


def test_what_is_not_built_or_makes_no_sense_is_refused_with_its_reason(server):
    namespace = server.new_namespace()
    server.admin("PUT", "clusters/elsewhere", {})
    server.admin("POST", "tenants/public", {"allowedClusters": ["standalone", "elsewhere"]})
    bookie = server.admin("GET", "bookies/all")["bookies"][0]["bookieId"]
    for method, path, body, status, words in [
        ("GET", "../v3/functions/public/default", None, 501, "Functions"),
        ("GET", "../v3/sinks/public/default", None, 501, "connectors"),
        ("GET", "../v3/transactions/coordinators", None, 501, "Transactions"),
        ("PUT", "resourcegroups/group", {}, 501, "resourcegroups"),
        ("POST", f"namespaces/{namespace}/antiAffinity", "group", 501, "antiAffinity"),
        ("POST", f"namespaces/{namespace}/replication", ["standalone", "elsewhere"], 412, "no brokerServiceUrl"),
        ("POST", f"bookies/racks-info/{bookie}?group=default", {"rack": "/other"}, 501, "--rack"),
        ("POST", f"namespaces/{namespace}/persistence", persistence("2-3-2"), 400, "2-3-2"),
        ("POST", "namespaces/public/missing/messageTTL", -1, 412, "message TTL"),
        ("POST", "namespaces/public/missing/messageTTL", 1, 404, "Namespace does not exist"),
        ("PUT", f"namespaces/{namespace}/properties", {"key": "x" * 300_000}, 412, "bytes"),
        ("PUT", f"namespaces/{namespace}x", {"bundles": {"boundaries": ["0x00000005"]}}, 400, "boundaries"),
        ("PUT", f"persistent/{namespace}/a%2Fb", None, 412, "a/b"),
        ("DELETE", "clusters/standalone", None, 412, "this broker"),
    ]:
        reply = server.request(method, path, body)
        assert (reply.status_code, words in reply.json()["reason"]) == (status, True), (path, reply.text)


def test_every_read_in_the_openapi_document_is_served(server):
    paths = server.admin("GET", "../geminga/openapi.json")["paths"]
    assert "requestBody" in paths["/admin/v2/{domain}/{tenant}/{namespace}/{topic}/retention"]["post"]
    topic = server.new_topic()
    server.admin("PUT", f"{topic}/subscription/1")
    known = dict(zip(["domain", "tenant", "namespace", "topic"], topic.replace(":/", "").split("/"), strict=True))
    known |= {"cluster": "standalone", "bundle": "0x00000000_0x40000000"}
    for path, operation in ((path, item["get"]) for path, item in paths.items() if "get" in item):
        parts = {it["name"]: known.get(it["name"], "1") for it in operation["parameters"]}
        status = requests.get(server.admin_url + path.format(**parts), timeout=PATIENCE_SECONDS).status_code
        assert status in ({501} if operation["summary"] == "Not supported" else {200, 204, 404, 412}), path


def test_any_broker_answers_for_any_topic_through_a_move_a_split_and_a_kill(cluster):
    namespace = cluster.new_namespace()
    topic, brokers = f"persistent://{namespace}/caf%C3%A9+%2B", cluster.nodes(role="broker")
    admins = [Service(None, broker["http_url"]) for broker in brokers]
    reply = cluster.request("POST", f"namespaces/{namespace}/persistence", persistence("2-2-1"))
    assert "2-2-1" in reply.headers["Warning"]
    cluster.admin("PUT", f"{topic}/partitions", 12)
    admins[1].admin("PUT", f"{topic}/subscription/s")
    first, name = f"{topic}-partition-0", f"persistent://{namespace}/café +-partition-0"
    send(cluster.producer(name), range(10))
    for skipped, admin in enumerate(admins, 1):
        admin.admin("POST", f"{first}/subscription/s/skip/1")
        stats = admin.admin("GET", f"{topic}/partitioned-stats")
        assert (stats["subscriptions"]["s"]["msgBacklog"], "2-2-1" in stats["placementWarning"]) == (10 - skipped, True)
        assert len({it["ownerBroker"] for it in stats["partitions"].values()}) > 1
        assert admin.request("GET", f"{first}/subscription/s/position/1").content == payload(skipped)
        (ledger,) = admin.admin("GET", f"{first}/internalStats?metadata=true")["ledgers"]
        assert ("ackQuorumSize=1" in ledger["metadata"], ledger["metadata"].count("bookie-")) == (True, 2)
    cluster.admin("DELETE", f"namespaces/{namespace}/persistence")

    target = next(broker for broker in brokers if broker != cluster.owner(first))
    bundle = requests.get(f"{cluster.admin_url}/lookup/v2/topic/{first.replace(':/', '')}/bundle", timeout=90).text
    cluster.admin("PUT", f"namespaces/{namespace}/{bundle}/unload?destinationBroker={target['name']}")
    until("the bundle has moved", lambda: cluster.owner(first) == target)
    cluster.avoid([target])
    cluster.admin("PUT", f"namespaces/{namespace}/{bundle}/split")
    assert cluster.admin("GET", f"namespaces/{namespace}/bundles")["numBundles"] == 5
    cluster.kill([target])
    assert cluster.subscription_stats(first)["msgBacklog"] == 7
    assert numbers(take(cluster.consumer(name), 7)) == list(range(3, 10))

    racks = cluster.admin("GET", "bookies/racks-info")["default"]
    assert {it: racks[it]["rack"].split("/")[1] for it in racks} == {
        it["name"]: it["zone"] for it in cluster.nodes(role="bookie")
    }
    cluster.kill(cluster.nodes(role="metastore"))
    reply = cluster.request("PUT", f"namespaces/{namespace}x")
    assert (reply.status_code, "metastore" in reply.json()["reason"]) == (503, True)
