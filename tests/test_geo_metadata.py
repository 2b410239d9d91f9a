"""Metadata follows along links between regions."""

import json
import shutil
import signal
from contextlib import ExitStack, closing

import pulsar
import pytest
from pulsar.schema import Integer, JsonSchema, Record, String

from rig.region import SMALL, running
from rig.security import SecureStandalone
from rig.service import serial
from rig.standalone import Standalone
from rig.waiting import until

RETENTION = {"retentionTimeInMinutes": 77, "retentionSizeInMB": 123}


class Order(Record):
    name = String()
    count = Integer()


def start(stack, folder, name, *flags):
    (folder / name).mkdir()
    return stack.enter_context(closing(Standalone(folder / name, "--cluster", name, *flags)))


def address(server):
    return {"serviceUrl": server.admin_url, "brokerServiceUrl": server.service_url}


@pytest.fixture(scope="module")
def regions(tmp_path_factory):
    """The west's cluster has a name of its own."""
    folder = tmp_path_factory.mktemp("geo")
    with ExitStack() as stack:
        east, west = start(stack, folder, "east"), start(stack, folder, "w1", "--region", "west")
        east.wait()
        west.wait()
        east.admin("PUT", "clusters/west", address(west))
        west.admin("PUT", "clusters/east", address(east))
        yield east, west


def links(server, namespace):
    return server.admin("GET", f"../geminga/v1/geo/metadata/{namespace}")["links"]


def in_step(namespace, *servers):
    for server in servers:
        until("it is in step", lambda server=server: all(link["in_step"] for link in links(server, namespace)))


def problem(server, namespace, words):
    until(f"the status says {words}", lambda: words in (links(server, namespace)[0]["problem"] or ""))
    assert not links(server, namespace)[0]["in_step"]


def new_namespace(server):
    tenant = f"shop-{next(serial)}"
    server.admin("PUT", f"tenants/{tenant}", {"adminRoles": ["boss"], "allowedClusters": ["east", "west"]})
    server.admin("PUT", f"namespaces/{tenant}/orders")
    return f"{tenant}/orders"


def link(sender, *others):
    """A new namespace, of metadata only, that the first sends and the others send back."""
    namespace = new_namespace(sender)
    for server in (sender, *others):
        server.admin("POST", f"namespaces/{namespace}/replicateMessages", False)
        server.admin("POST", f"namespaces/{namespace}/replication", ["east", "west"])
        in_step(namespace, server)
    return namespace


def test_a_partitioned_topic_with_its_schema_and_policies_is_usable_in_the_other_region(regions):
    east, west = regions
    namespace = link(east)
    tenant, topic = namespace.split("/")[0], f"persistent://{namespace}/t"
    east.admin("POST", f"namespaces/{namespace}/retention", RETENTION)
    east.admin("POST", f"namespaces/{namespace}/permissions/clerk", ["produce"])
    east.admin("POST", f"namespaces/{namespace}/totalPublishRate", {"publishThrottlingRateInMsg": 1000})
    east.admin("PUT", f"namespaces/{namespace}/offloadThreshold", 1 << 30)
    east.admin("PUT", f"{topic}/partitions", 2)
    east.admin("POST", f"{topic}/messageTTL?messageTTL=60")
    east.producer(topic, schema=JsonSchema(Order)).close()
    east.admin("POST", f"{topic}/partitions", 3)
    until("it follows unasked", lambda: west.request("GET", f"{topic}-partition-2/stats").ok)
    in_step(namespace, east)

    assert west.admin("GET", f"tenants/{tenant}") == {"adminRoles": ["boss"], "allowedClusters": ["west", "east"]}
    for path in [f"namespaces/{namespace}/{it}" for it in ("retention", "permissions")] + [f"{topic}/messageTTL"]:
        assert west.admin("GET", path) == east.admin("GET", path)
    assert json.loads(west.admin("GET", f"schemas/{namespace}/t/schema")["data"])["name"] == "Order"
    own = {"replication": ["west"], "replicateMessages": True, "totalPublishRate": None, "offloadThreshold": -1}
    assert {name: west.admin("GET", f"namespaces/{namespace}/{name}") for name in own} == own
    consumer = west.consumer(topic, schema=JsonSchema(Order))
    west.producer(topic, schema=JsonSchema(Order)).send(Order(name="tea", count=2))
    assert consumer.receive(30_000).value().name == "tea"

    # The link is one way.
    west.admin("POST", f"namespaces/{namespace}/messageTTL", 5)
    east.admin("DELETE", f"namespaces/{namespace}/permissions/clerk")
    east.admin("POST", f"tenants/{tenant}", {"adminRoles": ["heir"], "allowedClusters": ["east", "west"]})
    in_step(namespace, east, west)
    assert west.admin("GET", f"namespaces/{namespace}/permissions") == {}
    assert west.admin("GET", f"tenants/{tenant}")["adminRoles"] == ["heir"]
    assert east.admin("GET", f"namespaces/{namespace}/messageTTL") is None


def test_changes_on_both_sides_of_an_outage_converge_and_a_deleted_topic_stays_deleted(regions):
    east, west = regions
    namespace = link(east, west)
    policies, topic, doomed = f"namespaces/{namespace}", f"persistent://{namespace}/t", f"persistent://{namespace}/x"
    east.admin("PUT", f"{topic}/partitions", 1)
    east.admin("PUT", doomed)
    in_step(namespace, east)
    for here, there, seconds, partitions in ((east, west, 10, 4), (west, east, 20, 2)):
        there.disconnect()
        there.process.stop(signal.SIGTERM if there is east else signal.SIGKILL)
        if here is west:
            west.start()
        here.admin("POST", f"{policies}/messageTTL", seconds)
        here.admin("POST", f"{policies}/permissions/role-{seconds}", ["consume"])
        here.admin("POST", f"{topic}/partitions", partitions)
        if here is east:
            east.admin("DELETE", doomed)
        problem(here, namespace, "cannot reach")
    east.start()
    in_step(namespace, east, west, east)
    for server in regions:
        assert server.admin("GET", f"{policies}/messageTTL") == 20
        assert set(server.admin("GET", f"{policies}/permissions")) == {"role-10", "role-20"}
        assert server.admin("GET", f"{topic}/partitions")["partitions"] == 4
        assert doomed not in server.admin("GET", f"{policies}/topics")


def test_a_deletion_spares_unconsumed_messages_and_says_so(regions):
    east, west = regions
    namespace = link(east, west)
    topic = f"persistent://{namespace}/t"
    east.admin("PUT", topic)
    east.admin("POST", f"{topic}/retention", RETENTION)
    in_step(namespace, east)
    west.consumer(topic, "audit").close()
    producer = west.producer(topic)
    producer.send(b"precious")
    producer.close()
    east.admin("DELETE", topic)
    for server in regions:
        [kept] = until("it is reported", lambda server=server: links(server, namespace)[0]["kept"])
        assert f"{topic} was deleted in east and is kept in west: its subscription audit" in kept
    assert west.admin("GET", f"{topic}/retention") == RETENTION
    assert west.consumer(topic, "audit").receive(30_000).data() == b"precious"
    in_step(namespace, west)
    assert east.admin("GET", f"namespaces/{namespace}/topics") == []

    east.admin("PUT", topic)
    until("it has its policies again", lambda: east.admin("GET", f"{topic}/retention") == RETENTION)
    until("nothing is kept", lambda: links(east, namespace)[0]["kept"] == [])


def leave_backlog(server, topic):
    server.consumer(topic, "audit").close()
    producer = server.producer(topic)
    producer.send(b"precious")
    producer.close()


@pytest.mark.parametrize("suffix", ["", "/partitions"])
def test_a_deletion_can_be_on_condition_that_all_is_consumed(regions, suffix):
    east, _ = regions
    topic = f"persistent://{new_namespace(east)}/t"
    east.admin("PUT", topic + suffix, 2 if suffix else None)
    leave_backlog(east, topic)
    reply = east.request("DELETE", f"{topic}{suffix}?ifConsumed=true")
    assert (reply.status_code, "unconsumed" in reply.text) == (412, True), reply.text
    east.admin("POST", f"{topic}/subscription/audit/skip_all")
    east.admin("DELETE", f"{topic}{suffix}?ifConsumed=true")


@pytest.mark.parametrize("suffix", ["", "/partitions"])
def test_a_topic_that_is_remade_at_once_leaves_the_other_copy_its_policies(regions, suffix):
    east, west = regions
    namespace = link(east, west)
    topic, count = f"persistent://{namespace}/t", 1 if suffix else None
    east.admin("PUT", topic + suffix, count)
    east.admin("POST", f"{topic}/retention", RETENTION)
    in_step(namespace, east)
    leave_backlog(west, topic)
    for seconds in range(1000, 1005):
        # The pause after the look at this change hides the next two.
        east.admin("POST", f"namespaces/{namespace}/messageTTL", seconds)
        east.admin("DELETE", topic + suffix)
        east.admin("PUT", topic + suffix, count)
        in_step(namespace, east)
        assert west.admin("GET", f"{topic}/retention") == RETENTION
        until("it has its policies again", lambda: east.admin("GET", f"{topic}/retention") == RETENTION)


def test_a_revocation_reaches_a_kept_copy_with_the_deletion(regions):
    east, west = regions
    namespace = link(east)
    topic = f"persistent://{namespace}/t"
    east.admin("PUT", topic)
    holders = (topic, f"namespaces/{namespace}")
    for holder in holders:
        east.admin("POST", f"{holder}/permissions/clerk", ["consume"])
    in_step(namespace, east)
    leave_backlog(west, topic)
    assert "clerk" in west.admin("GET", f"{topic}/permissions")
    west.admin("POST", f"namespaces/{namespace}/allowedClusters", ["west"])
    for holder in holders:
        east.admin("DELETE", f"{holder}/permissions/clerk")
    problem(east, namespace, "does not allow east")
    for holder in holders:
        east.admin("DELETE", holder)
    west.admin("POST", f"namespaces/{namespace}/allowedClusters", ["west", "east"])
    for holder in holders:
        until("it is revoked", lambda holder=holder: west.admin("GET", f"{holder}/permissions") == {})


def test_a_deletion_just_after_unlinking_stays_in_its_region(regions):
    east, west = regions
    for _ in range(5):
        namespace = link(east)
        topic = f"persistent://{namespace}/t"
        east.admin("PUT", topic)
        in_step(namespace, east)
        east.admin("POST", f"namespaces/{namespace}/messageTTL", 1000)
        east.admin("POST", f"namespaces/{namespace}/replication", ["east"])
        east.admin("DELETE", topic)
        assert links(east, namespace) == []
        assert west.admin("GET", f"namespaces/{namespace}/topics") == [topic]


def test_a_link_makes_no_namespace_where_its_tenant_is_not_allowed(regions):
    east, west = regions
    namespace = new_namespace(east)
    tenant = namespace.split("/")[0]
    west.admin("PUT", f"tenants/{tenant}", {"allowedClusters": ["east"]})
    east.admin("POST", f"namespaces/{namespace}/replication", ["east", "west"])
    problem(east, namespace, "lacks west")
    assert west.admin("GET", f"namespaces/{tenant}") == []


def test_a_region_that_is_restored_from_a_backup_hears_of_revocations_again(regions):
    east, west = regions
    namespace = link(east)
    policies, backup = f"namespaces/{namespace}", west.data_dir.with_name("backup")
    east.admin("POST", f"{policies}/permissions/clerk", ["consume"])
    in_step(namespace, east)
    west.disconnect()
    west.process.stop(signal.SIGTERM)
    shutil.copytree(west.data_dir, backup)
    west.start()
    east.admin("DELETE", f"{policies}/permissions/clerk")
    in_step(namespace, east)
    west.process.stop(signal.SIGTERM)
    shutil.rmtree(west.data_dir)
    backup.rename(west.data_dir)
    west.start()
    east.admin("POST", f"{policies}/messageTTL", 1000)
    until("it is revoked again", lambda: west.admin("GET", f"{policies}/permissions") == {})


def test_the_deletion_of_a_whole_tenant_follows_where_nothing_is_lost(regions):
    east, west = regions
    namespace = link(east, west)
    tenant = namespace.split("/")[0]
    east.admin("PUT", f"persistent://{namespace}/t/partitions", 2)
    in_step(namespace, east)
    assert "is replicated there" in east.request("DELETE", "clusters/west").text
    east.admin("DELETE", f"tenants/{tenant}?force=true")
    until("it is gone", lambda: tenant not in west.admin("GET", "tenants"))
    assert tenant not in east.admin("GET", "tenants")


def test_a_topic_with_a_list_of_its_own_brings_its_namespace_and_no_other_topic(regions):
    east, west = regions
    namespace = new_namespace(east)
    sent, private = (f"persistent://{namespace}/{name}" for name in ("sent", "private"))
    for topic in (sent, private):
        east.admin("PUT", topic)
    assert links(east, namespace) == []
    east.admin("POST", f"{sent}/replication", ["east", "west"])
    in_step(namespace, east)
    assert west.admin("GET", f"namespaces/{namespace}/topics") == [sent]


def test_what_does_not_allow_the_sender_is_not_overwritten(regions):
    east, west = regions
    namespace = new_namespace(east)
    tenant, policies = f"tenants/{namespace.split('/')[0]}", f"namespaces/{namespace}"
    west.admin("PUT", tenant, {"adminRoles": ["local"], "allowedClusters": ["west"]})
    west.admin("PUT", policies, {"allowed_clusters": ["west"], "message_ttl_in_seconds": 99})
    east.admin("POST", f"{policies}/messageTTL", 1)
    east.admin("POST", f"{policies}/replication", ["east", "west"])
    problem(east, namespace, "the tenant")
    assert west.admin("GET", tenant)["adminRoles"] == ["local"]
    west.admin("POST", tenant, {"adminRoles": ["local"], "allowedClusters": ["west", "east"]})
    problem(east, namespace, "the namespace")
    assert west.admin("GET", f"{policies}/messageTTL") == 99
    west.admin("POST", f"{policies}/allowedClusters", ["west", "east"])
    in_step(namespace, east)
    assert west.admin("GET", f"{policies}/messageTTL") == 1


def test_a_link_that_cannot_work_is_refused_with_its_cause(regions, tmp_path):
    east, west = regions
    number = east.admin("GET", "../geminga/v1/geo/region")["numbers"][0]
    with ExitStack() as stack:
        twin = start(stack, tmp_path, "twin", "--cluster-number", number)
        twin.wait()
        secret = {"authenticationPlugin": "org.example.Kerberos", "authenticationParameters": "hush"}
        records = {"twin": address(twin), "north": address(west), "odd": address(west) | secret}
        for name, record in records.items():
            east.admin("PUT", f"clusters/{name}", record)
        east.admin("PUT", "tenants/picky", {"allowedClusters": ["east", *records]})
        east.admin("PUT", "namespaces/picky/n")
        for listed, status, words in [
            (["east", "twin"], 412, f"both have the cluster number {number}"),
            (["east", "north"], 412, "leads to the region west"),
            (["east", "odd"], 412, "authenticationPlugin"),
            (["east", "west"], 403, "allowed clusters"),
            (["twin"], 412, "must include this one"),
        ]:
            reply = east.request("POST", "namespaces/picky/n/replication", listed)
            assert (reply.status_code, words in reply.text, "hush" in reply.text) == (status, True, False), reply.text


def test_a_secure_link_needs_the_token_of_a_superuser(tmp_path):
    with ExitStack() as stack:
        for name in ("east", "west"):
            (tmp_path / name).mkdir()
        east, west = (stack.enter_context(closing(SecureStandalone(tmp_path / name))) for name in ("east", "west"))
        east.start("--region", "east", "--cluster-number", 1)
        west.start("--region", "west", "--cluster-number", 2)
        record = {
            "serviceUrlTls": west.admin_url,
            "brokerServiceUrlTls": west.service_url,
            "brokerClientTlsEnabled": True,
            "brokerClientTrustCertsFilePath": west.ca,
            "authenticationPlugin": "org.apache.pulsar.client.impl.auth.AuthenticationToken",
            "authenticationParameters": f"token:{west.token('shop-admin')}",
        }
        east.admin("PUT", "clusters/west", record)
        namespace = new_namespace(east)
        east.admin("POST", f"namespaces/{namespace}/permissions/clerk", ["produce"])
        assert east.request("POST", f"namespaces/{namespace}/replication", ["east", "west"], role="boss").ok
        problem(east, namespace, "403")
        (tmp_path / "link.token").write_text(west.token("admin"))
        east.admin("POST", "clusters/west", record | {"authenticationParameters": f"file://{tmp_path}/link.token"})
        in_step(namespace, east)
        topic = f"persistent://{namespace}/t"
        west.connect("clerk").create_producer(topic).send(b"allowed")
        with pytest.raises(pulsar.AuthorizationError):
            west.connect("stranger").create_producer(topic)
        status = f"../geminga/v1/geo/metadata/{namespace}"
        assert [east.request("GET", status, role=role).status_code for role in ("boss", "clerk")] == [200, 403]
        said = east.process.log() + json.dumps(east.audit("changes"))
        assert not any(west.token(role) in said for role in ("admin", "shop-admin"))


def test_metadata_follows_through_a_lookup_node_and_a_migration(tmp_path):
    with ExitStack() as stack:
        west, east = start(stack, tmp_path, "west"), stack.enter_context(running(tmp_path, *SMALL))

        def name_region(cluster):
            brokers = east.nodes(role="broker", cluster=cluster)
            east.kill(brokers)
            layout = east.layout()
            for node in layout["nodes"]:
                if node["name"] in [broker["name"] for broker in brokers]:
                    node["argv"] += ["--region", "east"]
            (east.dir / "cluster.json").write_text(json.dumps(layout))
            east.start(brokers)
            east.wait_ready()

        name_region("c1")
        west.wait()
        until("both clusters have the record", lambda: east.request("PUT", "clusters/west", address(west)).ok)
        east.admin("PUT", "tenants/shop", {"allowedClusters": ["c1", "west"]})
        east.admin("PUT", "namespaces/shop/old")
        east.admin("POST", "namespaces/shop/old/replication", ["east", "west"])
        in_step("shop/old", east)
        assert "give both one --region" in east.refusal("migrate", "start", "shop/old", "--to", "c2")
        name_region("c2")

        west.admin("PUT", "clusters/east", address(east))
        namespace = link(west, east)
        tenant = f"tenants/{namespace.split('/')[0]}"
        topic, policies = f"persistent://{namespace}/t", f"namespaces/{namespace}"
        west.admin("PUT", f"{topic}/partitions", 2)
        in_step(namespace, west)
        target = {"c1": "c2", "c2": "c1"}[east.home(namespace)]
        east.admin("POST", "namespaces/shop/old/replication", ["east"])
        with east.directly(target) as cluster:
            cluster.admin("DELETE", "clusters/west")
        assert "lacks the link to west" in east.refusal("migrate", "start", namespace, "--to", target)
        assert "is replicated there" in east.request("DELETE", "clusters/west").text
        east.admin("PUT", "clusters/west", address(west))
        # The west revokes a role, and cannot say so until the namespace has moved.
        west.admin("POST", "clusters/east", address(east) | {"serviceUrl": west.admin_url})
        west.admin("POST", tenant, {"adminRoles": [], "allowedClusters": ["east", "west"]})
        problem(west, namespace, "leads to the region west")
        east.move(namespace)
        in_step(namespace, east)
        assert west.admin("GET", tenant)["adminRoles"] == []
        west.admin("POST", "clusters/east", address(east))
        east.admin_of_region("DELETE", f"retained/{namespace}")

        east.admin("POST", f"{policies}/retention", RETENTION)
        west.admin("POST", f"{topic}/partitions", 3)
        west.admin("POST", tenant, {"adminRoles": ["heir"], "allowedClusters": ["east", "west"]})
        in_step(namespace, east, west)
        assert east.admin("GET", f"{policies}/replication") == ["east", "west"]
        for server in (east, west):
            assert server.admin("GET", f"{policies}/retention") == RETENTION
            assert server.admin("GET", f"{topic}/partitions")["partitions"] == 3
        for name in ("c1", "c2"):
            with east.directly(name) as cluster:
                assert cluster.admin("GET", tenant)["adminRoles"] == ["heir"]


def test_another_broker_goes_on_whichever_one_dies(new_cluster, tmp_path):
    with ExitStack() as stack:
        west, east = start(stack, tmp_path, "west"), new_cluster
        east.up("--zones", 1, "--bookies-per-zone", 1, "--brokers-per-zone", 2)
        west.wait()
        brokers = east.nodes(role="broker")
        urls = ",".join(broker["http_url"].removeprefix("http://") for broker in brokers)
        east.admin("PUT", "clusters/west", address(west))
        west.admin("PUT", "clusters/c1", address(east) | {"serviceUrl": f"http://{urls}"})
        east.admin("PUT", "tenants/shop", {"allowedClusters": ["c1", "west"]})
        east.admin("PUT", "namespaces/shop/n")
        for server in (east, west):
            server.admin("POST", "namespaces/shop/n/replication", ["c1", "west"])
            in_step("shop/n", server)
        for count, (victim, survivor) in enumerate([brokers, brokers[::-1]], 1):
            east.kill([victim])
            east.admin_url = survivor["http_url"]
            east.admin("POST", "namespaces/shop/n/messageTTL", count)
            west.admin("POST", "namespaces/shop/n/maxProducersPerTopic", count)
            for server, policy in ((west, "messageTTL"), (east, "maxProducersPerTopic")):
                path = f"namespaces/shop/n/{policy}"
                until("it follows", lambda server=server, path=path, count=count: server.admin("GET", path) == count)
            east.start([victim])
            east.wait_ready()
