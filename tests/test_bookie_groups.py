"""Namespaces that have brokers and bookies of their own."""

import json

import pulsar

from rig.binary import attempt, spare_ports, with_flags
from rig.messages import read_all, take
from rig.probes import is_ready
from rig.repair import holders, new_mark, send_marks, spreads, status, steer, wait_bookies, wait_repaired
from rig.waiting import until
from test_isolation import POLICIES, owners, policy


def affinity(primary, secondary=""):
    return {"bookkeeperAffinityGroupPrimary": primary, "bookkeeperAffinityGroupSecondary": secondary}


def isolate(service, namespace, primary, secondary=""):
    service.admin("POST", f"namespaces/{namespace}/persistence/bookieAffinity", affinity(primary, secondary))


def add_bookie(launch, folder, model, name, group):
    """Starts one beside `model`, a bookie of the cluster, and returns it as a node with its `process`."""
    (port, http_port), data_dir = spare_ports(2), folder / "data" / name
    args = with_flags(model["argv"], name=name, data_dir=data_dir, port=port, http_port=http_port)
    process = launch(*args, "--group", group)
    process.until(f"{name} is ready", lambda: is_ready(f"http://127.0.0.1:{http_port}"))
    return {"name": name, "zone": model["zone"], "data_dir": data_dir, "process": process}


def add_group(launch, folder, models, group):
    return [add_bookie(launch, folder, model, f"{group}-{model['zone']}", group) for model in models]


def holding(bookies, marks):
    found = holders(bookies)
    return {bookie["name"] for mark in marks for bookie in found[mark]}


def names(nodes):
    return {node["name"] for node in nodes}


def send_blocked(cluster, producer):
    """Sends a mark that must wait for the group gold. Returns a list of it, and one for its receipt."""
    mark, receipts = new_mark(), []
    producer.send_async(mark, lambda result, _: receipts.append(result))
    stats = f"{producer.topic()}/stats"
    until("the cause is shown", lambda: "in group gold needs" in cluster.admin("GET", stats).get("writesBlockedBy", ""))
    assert receipts == []
    return [mark], receipts


def check_without(cluster, loss):
    return json.loads(attempt("check", "--admin-url", cluster.admin_url, "--without", loss, "--json").stdout)


def test_an_isolated_namespace_touches_only_its_own_brokers_and_bookies(new_cluster, launch, tmp_path):
    cluster = new_cluster
    cluster.up("--bookies-per-zone", 1)
    steer(cluster, "--delay", "1s")
    shared = cluster.nodes(role="bookie")
    gold = add_group(launch, tmp_path, shared, "gold")
    wait_bookies(cluster, 6)
    racks = cluster.admin("GET", "bookies/racks-info")
    assert {group: set(bookies) for group, bookies in racks.items()} == {"default": names(shared), "gold": names(gold)}

    isolated, other = cluster.new_namespace(bundles=6), cluster.new_namespace(bundles=6)
    isolate(cluster, isolated, "gold")
    cluster.admin("POST", f"{POLICIES}/own", policy([isolated], ["c1-broker-b1", "c1-broker-c1"]))
    until("it is on its brokers", lambda: owners(cluster, isolated) <= {"c1-broker-b1", "c1-broker-c1"})
    until("the other is off them", lambda: owners(cluster, other) == {"c1-broker-a1"})
    topic, neighbour = f"persistent://{isolated}/t0", f"persistent://{other}/t0"
    cluster.consumer(topic).close()
    cluster.consumer(neighbour).close()
    producer, neighbours_producer = cluster.producer(topic), cluster.producer(neighbour)
    own, foreign = send_marks(producer, 10), send_marks(neighbours_producer, 10)
    until("every zone has a copy", lambda: spreads(gold, own) == spreads(shared, foreign) == {"abc"})

    # The only bookie left in that zone is a shared one, so the position stays vacant until the group has another.
    gold[0]["process"].stop()
    own += send_marks(producer, 10)
    until("repair has nowhere to go", lambda: any("no other" in it["reason"] for it in status(cluster)["problems"]))
    gold.append(add_bookie(launch, tmp_path, shared[0], "gold-new", "gold"))
    until("the new bookie has every message", lambda: spreads(gold[1:], own) == {"abc"})
    wait_repaired(cluster)

    # A new owner recovers the open ledger, and compaction writes another.
    owner = cluster.owner(topic)
    cluster.kill([owner])
    cluster.avoid([owner])
    own += send_marks(producer, 10)
    assert [message.data() for message in take(cluster.consumer(topic), len(own))] == own
    cluster.admin("PUT", f"{topic}/compaction")
    until("it is compacted", lambda: cluster.admin("GET", f"{topic}/compaction")["status"] == "SUCCESS")
    assert cluster.admin("GET", f"{topic}/internalStats")["compactedLedger"]["entries"] == len(own)

    # The same holds the other way round.
    cluster.kill([shared[1]])
    foreign += send_marks(neighbours_producer, 10)
    assert cluster.owner(topic)["name"] in {"c1-broker-b1", "c1-broker-c1"} - {owner["name"]}
    assert cluster.owner(neighbour)["name"] == "c1-broker-a1"
    assert (holding(shared + gold, own), holding(shared + gold, foreign)) == (names(gold), names(shared))


def test_a_group_that_is_too_small_is_named_and_holds_writes_up(new_cluster, launch, tmp_path):
    cluster = new_cluster
    cluster.up("--bookies-per-zone", 1)
    shared, namespace = cluster.nodes(role="bookie"), cluster.new_namespace()
    topic = f"persistent://{namespace}/t"
    cluster.consumer(topic).close()
    producer = cluster.producer(topic)
    before = send_marks(producer, 3)
    assert (status(cluster)["unsafe_policies"], check_without(cluster, "zone=a")["survivable"]) == ([], True)

    # A new producer is served under the latest policies. The ledger that is open on shared bookies then gets no more.
    isolate(cluster, namespace, "gold")
    cluster.producer(topic).close()
    after, receipts = send_blocked(cluster, producer)
    assert "no bookie is in group gold" in status(cluster)["unsafe_policies"][0]["reason"]
    gold = add_group(launch, tmp_path, shared[:2], "gold")
    until("the group takes the message", lambda: receipts == [pulsar.Result.Ok])
    wait_bookies(cluster, 5)
    assert (holding(shared + gold, before), holding(shared + gold, after)) == (names(shared), names(gold))
    (weak,) = status(cluster)["unsafe_policies"]
    assert namespace in weak["used_by"]
    assert "without zone a, too few bookies are left for 3-3-2 in group gold" in weak["reason"]
    check = check_without(cluster, "zone=a")
    assert (check["survivable"], check["data"], check["writes"]) == (False, True, False)
    assert check_without(cluster, "zone=c")["survivable"]
    refused = attempt("bookie", "decommission", "gold-a", "--admin-url", cluster.admin_url)
    assert (refused.returncode, "group gold" in refused.stderr) == (1, True), refused.stderr

    gold[0]["process"].stop()
    last, receipts = send_blocked(cluster, producer)
    isolate(cluster, namespace, "gold", "default")
    elsewhere = send_marks(cluster.producer(f"persistent://{namespace}/new"), 1)
    until("secondaries stand in", lambda: holding(shared + gold, elsewhere) == {"gold-b", *names(shared[::2])})
    gold[0]["process"].start()
    until("the old ledger takes what it was given", lambda: receipts == [pulsar.Result.Ok])
    reader = cluster.client.create_reader(topic, pulsar.MessageId.earliest)
    assert [message.data() for message in read_all(reader)] == before + after + last


def test_a_migration_copies_to_the_groups_of_the_target(own_region, launch, tmp_path):
    region = own_region
    namespace = region.new_namespace()
    source = region.home(namespace)
    target = {"c1": "c2", "c2": "c1"}[source]
    shared = {name: region.nodes(role="bookie", cluster=name) for name in (source, target)}
    add_group(launch, tmp_path / source, shared[source], "gold")
    isolate(region, namespace, "gold")
    topic = f"persistent://{namespace}/t"
    region.consumer(topic).close()
    marks = send_marks(region.producer(topic), 10)
    assert "in group gold" in region.refusal("migrate", "start", namespace, "--to", target)

    gold = add_group(launch, tmp_path / target, shared[target], "gold")
    with region.directly(target) as cluster:
        wait_bookies(cluster, 2)
    region.move(namespace)
    assert (spreads(gold, marks), holding(shared[source] + shared[target], marks)) == ({"a"}, set())
    assert [message.data() for message in take(region.consumer(topic), 10)] == marks


def test_an_affinity_that_cannot_be_met_is_refused_or_flagged(server):
    path = f"namespaces/{server.new_namespace()}/persistence/bookieAffinity"
    assert server.request("POST", path, {"bookkeeperAffinityGroupPrimary": "gold;silver"}).status_code == 400
    reply = server.request("POST", path, {"bookkeeperAffinityGroupPrimary": "gold"})
    shown = server.request("GET", path)
    assert all("cannot hold 1-1-1 in group gold" in it.headers["Warning"] for it in [reply, shown])
    assert shown.json() == {"bookkeeperAffinityGroupPrimary": "gold"}
