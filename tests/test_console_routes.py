"""The console's files, and the admin routes that were made for it."""

import pytest
import requests

from rig.security import secure_region
from rig.waiting import PATIENCE_SECONDS, until

OWN = "../geminga/v1"


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with secure_region(tmp_path_factory.mktemp("console")) as region:
        region.furnish("shop", ["c1"])
        region.furnish("rival", ["c2"])
        yield region


@pytest.mark.parametrize("role", ["broker", "lookup"])
def test_the_files_need_no_credentials_and_come_under_a_policy(secure, role):
    url = secure.nodes(role=role)[0]["http_url"]
    reply = requests.get(url, verify=secure.ca, timeout=PATIENCE_SECONDS)
    assert (reply.status_code, reply.url) == (200, f"{url}/console/")
    assert reply.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
    for path in ["caller", "nodes", "region-nodes"]:
        reply = requests.get(f"{url}/admin/geminga/v1/{path}", verify=secure.ca, timeout=PATIENCE_SECONDS)
        assert reply.status_code == 401


def test_a_caller_learns_what_it_is_granted_in_every_cluster_and_nothing_else(secure):
    def granted(role):
        caller = secure.request("GET", f"{OWN}/caller", role=role).json()
        assert (caller["role"], caller["is_superuser"]) == (role, role == "admin")
        assert (caller["is_region"], caller["clusters"], caller["is_truncated"]) == (True, ["c1", "c2"], False)
        return caller["tenants"], caller["namespaces"], caller["topics"]

    topic = "persistent://rival/orders/t"
    secure.admin("PUT", topic)
    secure.admin("POST", f"{topic}/permissions/guest", ["consume"])
    assert granted("shop-admin") == (["shop"], [], [])
    assert granted("reader") == ([], ["rival/orders", "shop/orders"], [])
    assert granted("guest") == ([], [], [topic])
    assert granted("stranger") == granted("admin") == ([], [], [])


def test_superusers_alone_see_the_nodes_of_each_cluster_and_of_the_region(secure):
    def listed(path):
        assert secure.request("GET", f"{OWN}/{path}", role="shop-admin").status_code == 403
        nodes = secure.admin("GET", f"{OWN}/{path}")["nodes"]
        return {(it["name"], it["role"], it["zone"], it["rack"]) for it in nodes if it["up"]}

    for path, cluster in [("nodes?cluster=c1", "c1"), ("nodes?cluster=c2", "c2"), ("region-nodes", None)]:
        real = {(it["name"], it["role"], it["zone"], it["rack"]) for it in secure.nodes(cluster=cluster)}
        until(f"{path} has {real}", lambda path=path, real=real: listed(path) == real)
    assert secure.admin("GET", f"{OWN}/check?without=zone%3Da&cluster=c2")["without"][0].startswith("c2-")


def test_traffic_sums_every_broker_s_topics_and_loads_none(new_cluster):
    new_cluster.up("--zones", 1, "--bookies-per-zone", 1, "--brokers-per-zone", 2)
    namespace = new_cluster.new_namespace(bundles=8)
    wide, small, idle = (f"persistent://{namespace}/{name}" for name in ["wide", "small", "idle"])
    new_cluster.admin("PUT", f"{wide}/partitions", 8)
    new_cluster.admin("PUT", idle)
    for topic, count in [(wide, 16), (small, 3)]:
        new_cluster.consumer(topic)
        producer = new_cluster.producer(topic)
        for _ in range(count):
            producer.send(b"m")

    traffic = new_cluster.admin("GET", f"namespaces/{namespace}/traffic")
    assert len(traffic["brokers"]) == 2
    assert {name: it["msgBacklog"] for name, it in traffic["topics"].items()} == {wide: 16, small: 3}
    assert (traffic["total"]["msgBacklog"], traffic["total"]["consumers"], traffic["isTruncated"]) == (19, 9, False)
    few = new_cluster.admin("GET", f"namespaces/{namespace}/traffic?limit=1")
    assert (len(few["topics"]), few["total"]["msgBacklog"], few["isTruncated"]) == (1, 19, True)
    assert new_cluster.request("GET", f"namespaces/{namespace}/traffic?limit=x").status_code == 400
    assert new_cluster.request("GET", "namespaces/public/absent/traffic").status_code == 404


def test_segments_come_a_page_at_a_time_with_their_bookies(server):
    topic = server.new_topic()
    server.consumer(topic)
    producer = server.producer(topic)
    for _ in range(3):
        server.admin("PUT", f"{topic}/unload")
        producer.send(b"m")

    first = server.admin("GET", f"{topic}/segments?limit=2")
    second = server.admin("GET", f"{topic}/segments?limit=2&before={first['next']}")
    found = first["segments"] + second["segments"]
    assert (first["total"], second["next"]) == (3, None)
    assert [it["id"] for it in found] == server.segments(topic)[::-1]
    assert [(it["entries"], it["is_open"]) for it in found] == [(1, True), (1, False), (1, False)]
    [bookie] = [node for node in server.admin("GET", f"{OWN}/nodes")["nodes"] if node["role"] == "bookie"]
    member = {field: bookie[field] for field in ["id", "name", "zone", "rack", "up"]}
    assert found[0]["fragments"] == [{"first_entry": 0, "quorum": "1-1-1", "bookies": [member]}]
    assert "from 1 to 100" in server.request("GET", f"{topic}/segments?limit=0").json()["reason"]
