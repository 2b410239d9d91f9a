"""What grants allow, and what happens to a client that loses one."""

import json
import socket
import ssl

import pulsar
import pytest
import requests

from rig import wire
from rig.binary import flag, geminga, refusal
from rig.security import secure_region
from rig.waiting import PATIENCE_SECONDS, until


def may(attempt, *args, **options):
    try:
        attempt(*args, **options).close()
    except pulsar.AuthorizationError:
        return False
    return True


def test_a_grant_on_a_topic_covers_its_partitions_and_no_other_topic(secure_server):
    topic = secure_server.start()
    secure_server.admin("PUT", f"{topic}/partitions", 2)
    secure_server.admin("POST", f"{topic}/permissions/guest", ["produce"])
    guest = secure_server.connect("guest")
    assert [may(guest.create_producer, name) for name in [topic, f"{topic}2"]] == [True, False]
    assert not may(guest.subscribe, topic, "s")
    assert f"{topic}2" not in secure_server.admin("GET", "namespaces/shop/orders/topics")
    with secure_server.by_hand("guest") as connection:
        # A dead-letter producer may ask for a subscription to be made.
        connection.write(wire.frame(wire.PRODUCER, {1: f"{topic}-partition-0", 2: 1, 3: 1, 13: "planted"}))
        assert connection.read(wire.ERROR)[2] == wire.AUTHORIZATION_ERROR


def test_a_subscription_can_be_kept_for_some_roles_or_named_after_its_role(secure_server):
    topic, namespace = secure_server.start(), "namespaces/shop/orders"
    secure_server.admin("POST", f"{namespace}/permissions/subscription/billing", ["accountant"])
    secure_server.admin("POST", f"{namespace}/permissions/accountant", ["consume"])
    reader, accountant = secure_server.connect("reader"), secure_server.connect("accountant")
    assert [may(client.subscribe, topic, "billing") for client in [reader, accountant]] == [False, True]
    # However its name is encoded in the path.
    for name in ["billing", "%2562illing"]:
        assert secure_server.request("DELETE", f"{topic}/subscription/{name}", role="reader").status_code == 403
    assert may(reader.subscribe, topic, "other")
    secure_server.admin("POST", f"{namespace}/subscriptionAuthMode", "Prefix")
    assert [may(reader.subscribe, topic, name) for name in ["other", "reader-1"]] == [False, True]


@pytest.mark.parametrize(
    ("role", "revocation"),
    [
        ("both", ("DELETE", "namespaces/shop/orders/permissions/both")),
        ("shop-admin", ("POST", "tenants/shop", {"adminRoles": [], "allowedClusters": ["standalone"]})),
    ],
)
def test_a_client_that_ignores_its_revocation_can_neither_read_nor_write(secure_server, role, revocation):
    topic = secure_server.start()
    secure_server.admin("POST", "namespaces/shop/orders/permissions/both", ["produce", "consume"])
    bystander = secure_server.connect("writer").create_producer(topic)
    with secure_server.by_hand(role) as connection:
        connection.open_producer(topic)
        connection.write(wire.frame(wire.SUBSCRIBE, {1: topic, 2: "s", 3: 0, 4: 1, 5: 2}))
        connection.read(wire.SUCCESS)
        connection.write(wire.frame(wire.FLOW, {1: 1, 2: 1000}))
        secure_server.admin(*revocation)
        assert {connection.next()[0], connection.next()[0]} == {wire.CLOSE_PRODUCER, wire.CLOSE_CONSUMER}
        bystander.send(b"private")
        connection.write(wire.send_frame(0, b"forged") + wire.frame(12, {1: 1, 2: 3}))
        assert connection.read(wire.ERROR)[1] == 3
    stats = secure_server.admin("GET", f"{topic}/stats")
    assert (stats["msgInCounter"], stats["msgOutCounter"], len(stats["publishers"])) == (1, 0, 1)
    assert stats["subscriptions"]["s"]["consumers"] == []
    expected = {"Producer (revoked)", "Subscribe (revoked)"}
    until("both are audited", lambda: {entry["action"] for entry in secure_server.audit("refusals")} == expected)


def test_padding_hides_no_change_from_the_audit_log_and_a_failure_is_none(secure_server):
    secure_server.start()
    path, before = "namespaces/shop/orders/permissions/evil", len(secure_server.audit("changes"))
    padded = json.dumps(["produce"] * 1000 + ["consume"]) + " " * 5000
    assert secure_server.request("POST", f"{'/' * 2000}{path}?token=hush", role="shop-admin", data=padded).ok
    assert secure_server.request("POST", "/" * 20_000 + path, ["produce"], role="shop-admin").status_code == 414
    assert secure_server.request("POST", "nothing?token=hush", role="stranger").status_code == 501
    [entry] = secure_server.audit("changes")[before:]
    assert (entry["action"], entry["body"]) == (f"POST /admin/v2/{path}?token=(secret)", ["produce", "consume"])
    until("the others are refusals", lambda: [it["status"] for it in secure_server.audit("refusals")] == [414, 501])
    assert "hush" not in str(secure_server.audit("refusals"))


@pytest.fixture(scope="module")
def region(tmp_path_factory):
    with secure_region(tmp_path_factory.mktemp("secure")) as region:
        yield region


def test_grants_hold_through_a_migration_and_can_be_revoked_after_it(region):
    topic = region.furnish("shop", ["c1", "c2"])
    reader, writer, rival = (region.connect(role) for role in ["reader", "writer", "rival"])
    consumer, producer = reader.subscribe(topic, "s"), writer.create_producer(topic, send_timeout_millis=0)
    producer.send(b"before")
    source = region.move("shop/orders")
    producer.send(b"after")
    received = set()
    while b"after" not in received:
        received.add(consumer.receive(60_000).data())
    assert received == {b"before", b"after"}
    # Those who still come to the cluster that it has left are sent on, or refused, by the grants that have moved.
    region.ask("migrate", "finalize", "shop/orders")
    [former] = [cluster["service_url"] for cluster in region.layout()["clusters"] if cluster["name"] == source]
    assert [may(region.connect(role, former).create_producer, topic) for role in ["writer", "rival"]] == [True, False]
    assert not may(rival.subscribe, topic, "s")
    assert region.request("DELETE", "namespaces/shop/orders/permissions/reader", role="shop-admin").ok
    until("the reader is disconnected", lambda: not consumer.is_connected())


def test_no_stranger_can_talk_to_a_bookie_a_metastore_or_a_brokers_peer_port(region):
    geminga("certs", "issue", "--ca", region.secrets / "ca", "--node", "--out", region.secrets / "tenants")
    ports = [flag(node["argv"], "--port") for role in ["bookie", "metastore"] for node in region.nodes(role=role)]
    ports += [flag(node["argv"], "--peer-port") for node in region.nodes(role="broker")]

    def is_answered(port, certificate):
        tls = ssl.create_default_context(cafile=region.secrets / "node-ca.pem")
        if certificate:
            tls.load_cert_chain(region.secrets / f"{certificate}.pem", region.secrets / f"{certificate}.key")
        try:
            plain = socket.create_connection(("127.0.0.1", int(port)), PATIENCE_SECONDS)
            with tls.wrap_socket(plain, server_hostname="geminga-node") as stream:
                stream.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
                return bool(stream.recv(1))
        except OSError:
            return False

    for port in ports:
        assert [is_answered(port, certificate) for certificate in [None, "tenants", "node"]] == [False, False, True]
    metastore = ["metastore", "members", "--json", "--metastore", f"127.0.0.1:{ports[2]}"]
    refusal(*metastore)
    files = {"cert": "node.pem", "key": "node.key", "ca": "node-ca.pem"}
    assert json.loads(geminga(*metastore, *(f"--node-{name}={region.secrets / it}" for name, it in files.items())))


def test_what_repairs_the_cluster_is_for_superusers_and_health_is_for_all(region):
    url = region.nodes(role="broker")[0]["http_url"]

    def status(path, role):
        return requests.get(url + path, headers=region.headers(role), verify=region.ca, timeout=90).status_code

    assert [status("/admin/geminga/v1/status", role) for role in [None, "shop-admin", "admin"]] == [401, 403, 200]
    assert [status(path, None) for path in ["/live", "/ready", "/metrics", "/nothing"]] == [200, 200, 200, 401]
