"""Every route and command, tried by nobody, by another tenant and by its owners, at a broker and a lookup node."""

import re
from collections import Counter
from pathlib import Path

import pytest
import requests

from rig import wire
from rig.binary import flag
from rig.security import secure_region
from rig.waiting import PATIENCE_SECONDS, until

TOPIC = "persistent://shop/orders/commands"
NAMES = {
    "tenant": "shop",
    "namespace": "orders",
    "domain": "persistent",
    "topic": "t",
    "bundle": "0x00000000_0x40000000",
    "cluster": "c1",
    "scope": "shop",
}
ROLES = ["rival-admin", "writer", "reader", "shop-admin"]
ALLOWED = {
    "authenticated": set(ROLES),
    "namespace-user": {"writer", "reader", "shop-admin"},
    "topic-user": {"writer", "reader", "shop-admin"},
    "consumer": {"reader", "shop-admin"},
    "subject-user": {"writer", "reader", "shop-admin"},
    "subject-producer": {"writer", "shop-admin"},
    "tenant-admin": {"shop-admin"},
    "superuser": set(),
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with secure_region(tmp_path_factory.mktemp("walk"), clusters=1) as region:
        for tenant in ["shop", "rival"]:
            region.furnish(tenant, ["c1"])
        yield region


def operations(shop, node):
    url = f"{node['http_url']}/admin/geminga/openapi.json"
    paths = requests.get(url, headers=shop.headers("admin"), verify=shop.ca, timeout=PATIENCE_SECONDS).json()["paths"]
    return {(method.upper(), path): it["x-allowed"] for path, each in paths.items() for method, it in each.items()}


def test_the_rules_give_away_no_more_than_this(shop):
    rules = operations(shop, shop.nodes(role="lookup")[0])

    def having(*names):
        return {route for route, rule in rules.items() if rule in names}

    assert set(rules.values()) == set(ALLOWED)
    assert having("authenticated") == {
        ("GET", f"/admin/{path}")
        for path in ["geminga/openapi.json", "geminga/v1/caller", "v2/clusters", "v2/brokers/version"]
    }
    assert {route for route in rules if "{tenant}" not in route[1]} <= having("authenticated", "superuser")
    # A producer changes nothing and reads no message, and a consumer changes only subscriptions.
    assert {path.rpartition("/")[2] for method, path in having("topic-user", "namespace-user") if method != "GET"} == {
        "compatibility",
        "version",
    }
    # A trace has no body, key or property of its message.
    with_messages = r"examinemessage|/messages$|/entry/(?!\{entry\}/trace$)|/position/"
    assert {route for route in rules if re.search(with_messages, route[1])} <= having("consumer")
    assert all(method == "GET" or re.search("/subscription/|backlogSize", path) for method, path in having("consumer"))
    operators_own = r"/tenants/\{tenant\}(/quota)?$|bookieAffinity|/total|resource-quotas|/seal/|/split"
    assert {route for route in rules if route[0] != "GET" and re.search(operators_own, route[1])} <= having("superuser")


@pytest.mark.parametrize("role", ["broker", "lookup"])
def test_every_route_admits_just_whom_its_rule_names_and_the_audit_log_has_it_all(shop, role):
    [node] = shop.nodes(role=role)
    rules, expected = operations(shop, node), {"changes": Counter(), "refusals": Counter()}
    assert len(rules) > 300
    before = {kind: len(shop.audit(node, kind)) for kind in expected}
    with requests.Session() as session:
        for (method, pattern), rule in rules.items():
            path = re.sub(r"\{(\w+)\}", lambda name: NAMES.get(name[1], "1"), pattern)
            for caller in [None, *ROLES]:
                # None of these headers may count for anything from a client.
                headers = shop.headers(caller) | {"x-geminga-role": "admin", "x-geminga-forwarded": "1"}
                options = {"headers": headers, "verify": shop.ca, "timeout": PATIENCE_SECONDS}
                status = session.request(method, node["http_url"] + path, **options).status_code
                refusal = None if caller in ALLOWED[rule] else 403 if caller else 401
                assert (status if status in (401, 403) else None) == refusal, (method, path, caller, status)
                if refusal or method != "GET":
                    expected["refusals" if status in range(400, 500) or status == 501 else "changes"][
                        f"{method} {path}", caller, status
                    ] += 1
            if path == "/admin/v2/namespaces/shop/orders":
                shop.furnish("shop", ["c1"])

    def logged(kind):
        entries = [entry for entry in shop.audit(node, kind)[before[kind] :] if entry["role"] != "admin"]
        return Counter((entry["action"], entry["role"], entry["status"]) for entry in entries)

    assert logged("changes") == expected["changes"]
    until("every refusal is in the log", lambda: logged("refusals").total() >= expected["refusals"].total())
    assert logged("refusals") == expected["refusals"]


# Commands that name a topic: their fields, the field of their answer that has an error, and who may send them.
EITHER = {"writer", "reader", "shop-admin"}
NAMING = {
    "Lookup": ({1: TOPIC, 2: 1, 4: "admin"}, 6, EITHER),
    "PartitionedMetadata": ({1: TOPIC, 2: 1, 3: "admin"}, 4, EITHER),
    "GetTopicsOfNamespace": ({1: 1, 2: "shop/orders", 1000: "admin"}, 2, EITHER),
    "GetSchema": ({1: 1, 2: TOPIC, 1000: "admin"}, 2, EITHER),
    "GetOrCreateSchema": ({1: 1, 2: TOPIC, 3: {1: "s", 3: b"", 4: 1}, 1000: "admin"}, 2, {"writer", "shop-admin"}),
    "Producer": ({1: TOPIC, 2: 1, 3: 1}, 2, {"writer", "shop-admin"}),
    "Subscribe": ({1: TOPIC, 2: "walk", 3: 1, 4: 1, 5: 1}, 2, {"reader", "shop-admin"}),
}
# Those that act on a producer or consumer of their own connection, here the one with the id 1.
ATTACHED = {
    "Send": {1: 1, 2: 0},
    "Flow": {1: 1, 2: 10},
    "Ack": {1: 1, 2: 1, 3: {1: 1 << 60, 2: 0}},
    "RedeliverUnacknowledgedMessages": {1: 1},
    "Seek": {1: 1, 2: 1, 4: 1 << 60},
    "GetLastMessageId": {1: 1, 2: 1},
    "ConsumerStats": {1: 1, 4: 1},
    "Unsubscribe": {1: 1, 2: 1},
    "CloseProducer": {1: 1, 2: 1},
    "CloseConsumer": {1: 1, 2: 1},
}
# The rest name nothing: they are the connection's own, are only sent by servers, or belong to what is not built.
HARMLESS = re.compile(
    "Connect(ed)?|P[io]ng|Auth.*|.*Response|.*Success|Error|Send(Receipt|Error)|Message|ReachedEndOfTopic"
    "|ActiveConsumerChange|TopicMigrated|.*Txn.*|TcClient.*|WatchTopic.*"
)
TABLE = (Path(__file__).parents[1] / "lib/pulsar/src/wire/command.rs").read_text()
COMMANDS = {name: int(number) for number, name in re.findall(r"^    (\d+) (\w+)\(Command", TABLE, re.MULTILINE)}


def test_every_command_has_a_rule():
    assert {name for name in COMMANDS if not HARMLESS.fullmatch(name)} == {*NAMING, *ATTACHED}


def frame(name):
    fields = NAMING[name][0] if name in NAMING else ATTACHED.get(name, {1: 1})
    return wire.send_frame(0, b"forged") if name == "Send" else wire.frame(COMMANDS[name], fields)


@pytest.mark.parametrize("role", ["broker", "lookup"])
def test_nobody_gets_a_command_through(shop, role):
    [node] = shop.nodes(role=role)
    port, before = int(flag(node["argv"], "--port")), len(shop.audit(node, "refusals"))
    for name in COMMANDS.keys() - {"Connect"}:
        with wire.Connection(port, shop.tls()) as connection:
            connection.write(frame(name))
            assert connection.next() == (None, None), name
        with wire.Connection(port, shop.tls()) as connection:
            connection.write(wire.frame(wire.CONNECT, {1: "by-hand", 4: 20}) + frame(name))
            assert connection.read(wire.ERROR)[2] == wire.AUTHENTICATION_ERROR
            assert connection.next() == (None, None), name
    expected = [("Connect", None)] * (len(COMMANDS) - 1)
    until(
        "the log has them",
        lambda: [(it["action"], it["role"]) for it in shop.audit(node, "refusals")[before:]] == expected,
    )


@pytest.mark.parametrize("role", ["broker", "lookup"])
def test_a_command_that_names_a_topic_needs_its_grant(shop, role):
    [node] = shop.nodes(role=role)
    port, before, refused = int(flag(node["argv"], "--port")), len(shop.audit(node, "refusals")), []
    for name, (_, error_field, allowed) in NAMING.items():
        for caller in ROLES:
            with shop.by_hand(caller, port) as connection:
                connection.write(frame(name))
                kind, fields = connection.next()
            if role == "lookup" and name in ("Producer", "Subscribe"):
                assert kind == wire.ERROR
                assert b"carries no messages" in fields[3]
            elif caller in allowed:
                assert kind != wire.ERROR, (name, caller, fields)
                assert fields.get(error_field) != wire.AUTHORIZATION_ERROR, (name, caller, fields)
            else:
                assert fields[error_field] == wire.AUTHORIZATION_ERROR, (name, caller, fields)
                refused.append((name, caller))
    until(
        "the log has them",
        lambda: [(it["action"], it["role"]) for it in shop.audit(node, "refusals")[before:]] == refused,
    )


def test_no_other_command_of_another_tenant_reaches_what_the_owner_has_open(shop):
    port = int(flag(shop.nodes(role="broker")[0]["argv"], "--port"))
    with shop.by_hand("shop-admin", port) as owner:
        owner.write(frame("Subscribe"))
        owner.read(wire.SUCCESS)
        owner.open_producer(TOPIC)
        owner.write(wire.send_frame(0, b"private"))
        owner.read(wire.SEND_RECEIPT)
        for name in COMMANDS.keys() - NAMING.keys():
            with shop.by_hand("rival-admin", port) as rival:
                # Both are refused, and leave their ids known to the connection.
                rival.write(frame("Subscribe") + frame("Producer"))
                assert [rival.read(wire.ERROR)[2] for _ in range(2)] == [wire.AUTHORIZATION_ERROR] * 2
                rival.write(frame(name) + wire.frame(wire.PING, {}))
                while (answer := rival.next())[0] not in (None, wire.PONG):
                    kind, fields = answer
                    assert kind not in (wire.MESSAGE, wire.SEND_RECEIPT, COMMANDS["GetLastMessageIdResponse"]), name
                    assert kind != COMMANDS["ConsumerStatsResponse"] or 2 in fields
        stats = shop.admin("GET", f"{TOPIC}/stats")
        assert (stats["msgInCounter"], stats["subscriptions"]["walk"]["msgBacklog"]) == (1, 1)
        owner.write(frame("Flow"))
        owner.read(wire.MESSAGE)
        for name, answer in [("GetLastMessageId", 30), ("ConsumerStats", 26), ("Unsubscribe", wire.SUCCESS)]:
            owner.write(frame(name))
            owner.read(answer)
