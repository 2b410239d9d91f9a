"""The charts in Kubernetes' own API server and controllers. No image and no kubelet runs: see `rig/pods.py`."""

import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pulsar
import pytest
import yaml

from rig import kafka
from rig.kubernetes import CHARTS, Kubernetes, merged
from rig.messages import expect, send
from rig.pods import ROLE
from rig.releases import OUTSIDE, running_site
from rig.s3 import BUCKET, KEY_ID, SECRET
from rig.tables import Tables
from rig.traffic import Traffic
from rig.waiting import until

pytestmark = pytest.mark.operate

serial = itertools.count()
SMALL = {"bookie.perZone": 1}
ONE_ZONE = {"allowUnsafeLayout": True, "zones": ["a"], "metastore.layout": "single"}


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        closing(Kubernetes(tmp_path_factory.mktemp("kubernetes"))) as kubernetes,
    ):
        # The pods' names mean nothing to a proxy.
        patch.setenv("no_proxy", "*")
        kubernetes.start()
        yield kubernetes


@pytest.fixture
def namespace(kubernetes):
    return kubernetes.namespace(f"test-{next(serial)}")


@pytest.fixture
def site(namespace, tmp_path):
    with running_site(namespace, tmp_path) as site:
        yield site


def in_zones(name, zones="abc"):
    return [f"{name}-{zone}-0" for zone in zones]


def is_whole(cluster):
    status = cluster.ask("status")
    return status["under_replicated_ledgers"] == status["misplaced_ledgers"] == 0


@pytest.mark.parametrize(("chart", "role", "others"), [("cluster", "broker", 12), ("region", "lookup", 3)])
def test_kubernetes_takes_every_object_and_pod_whatever_the_names(namespace, chart, role, others):
    zones = [f"northamerica-northeast1-{zone}" for zone in "abc"]
    changes = {"zones": zones, "external": {"enabled": True, "domain": OUTSIDE}, "monitoring.serviceMonitor": True}
    changes |= {"monitoring.alerts": True, "monitoring.dashboard": True} if chart == "cluster" else {}
    release = f"1.{'long-' * 10}x"

    def upgrade(more, pods):
        done = namespace.helm(
            "upgrade", "--install", "--no-hooks", release, CHARTS / chart, values=merged({}, changes | more)
        )
        assert done.returncode == 0, done.stderr
        until(f"there are {pods} pods", lambda: len(namespace.all("pods")) == pods)
        return namespace.all("pods")

    first = upgrade({}, others + 3)
    grown = upgrade({f"{role}.perZone": 2, "metastore.layout": "2-2-1", "image.tag": "next"}, others + 8)
    # Nothing but the hook replaces a pod.
    assert all(grown[name]["metadata"]["uid"] == pod["metadata"]["uid"] for name, pod in first.items())
    assert upgrade({}, others + 3).keys() == first.keys()
    assert {pod["spec"]["nodeSelector"]["topology.kubernetes.io/zone"] for pod in first.values()} == set(zones)

    (monitor,) = namespace.all("servicemonitors").values()
    labels = [service["metadata"]["labels"] for service in namespace.all("services").values()]
    scraped = [
        it[monitor["spec"]["jobLabel"]]
        for it in labels
        if monitor["spec"]["selector"]["matchLabels"].items() <= it.items()
    ]
    assert sorted(scraped) == sorted(
        {pod["metadata"]["labels"]["app.kubernetes.io/component"] for pod in first.values()}
    )
    if chart == "cluster":
        (rules,), (board,) = namespace.all("prometheusrules").values(), namespace.all("configmaps").values()
        assert rules["spec"] == yaml.safe_load((CHARTS / "cluster/files/alerts.yml").read_text())
        assert json.loads(board["data"]["geminga.json"]) == json.loads(
            (CHARTS / "cluster/files/grafana-dashboard.json").read_text()
        )


def test_a_secure_region_loses_nothing_through_a_config_change_and_a_scale_in(site):
    pods, domain = site.pods, site.domain
    site.secure([f"region.{domain}", f"east.{domain}", f"*.east-broker-pods.{domain}", f"*.{OUTSIDE}"])
    outside = {"external": {"enabled": True, "domain": OUTSIDE, "type": "ClusterIP"}}
    region = site.release("region", "region", outside)
    east = site.release(
        "east", "cluster", outside | SMALL | {"bookie.inZone.a": 2, "region.adminUrl": region.admin_url}
    )

    # Neither release needs the other to be first. Brokers wait for bookies, and the access point for brokers.
    pods.held = {"east-bookie"}
    with ThreadPoolExecutor() as pool:
        installs = [pool.submit(release.upgrade, {}) for release in (east, region)]
        log = pods.log("east-broker-a-0")
        until("a broker waits", lambda: log.exists() and "for 2 bookies in 2 zones" in log.read_text())
        assert "is starting" not in log.read_text()
        assert f"east.{domain}" not in dict(pods.names)
        pods.held = set()
        for install in installs:
            install.result()
    assert [cluster["name"] for cluster in region.ask("clusters", "list")] == ["east"]
    assert region.request("GET", "tenants", role=None).status_code == 401

    bookies = east.nodes("bookie")
    with Traffic(region, topics=8, per_second=5) as traffic:
        pods.forget()
        east.upgrade({"bookie.config.scrub-rate": "4MiB", "broker.config.max-message-size": "1MiB"})
        traffic.progress()
        assert pods.ended == [*sorted(bookies), *in_zones("east-broker")]
        assert pods.most_down["east", "bookie"] == pods.most_down["east", "broker"] == 1
        assert [it["id"] for it in east.nodes("bookie").values()] == [it["id"] for it in bookies.values()]
        assert east.ask("autorecovery", "set")["maintenance_left_ms"] > 0

        def add_a_ledger():
            topic = east.new_topic()
            east.consumer(topic).close()
            send(east.producer(topic), [0])

        def ledgers_of(bookie):
            return east.nodes("bookie")[bookie]["ledgers"]

        until("the bookie that is to leave holds something", lambda: ledgers_of("east-bookie-a-1") or add_a_ledger())
        held_at_its_end = {}
        pods.forget()
        pods.before_end = lambda name: held_at_its_end.update({name: ledgers_of(name)})
        east.upgrade({"bookie.inZone.a": 1})
        traffic.progress()
        assert held_at_its_end == {"east-bookie-a-1": 0}
    until("every ledger has its copies", lambda: is_whole(east))

    topic = region.new_topic()
    with pytest.raises(pulsar.MessageTooBig):
        region.producer(topic, batching_enabled=False).send(bytes(2 << 20))
    client = region.connect(url=f"pulsar+ssl://region.{OUTSIDE}:6651")
    consumer = client.subscribe(topic, "outside")
    send(client.create_producer(topic), range(10))
    expect(consumer, range(10))
    assert {"broker", "lookup"} == {pod.labels[ROLE] for pod in pods.connected_at(6651)}


@pytest.mark.soak
def test_kafka_and_tables_are_turned_on_by_an_upgrade(site, s3):
    keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
    for name, value in keys.items():
        (site.folder / name).write_text(value)
    site.secret("s3", {name: name for name in keys})
    east = site.release("east", "cluster", SMALL)
    east.upgrade({})
    store = {"url": f"s3://{BUCKET}/geminga", "endpoint": s3.endpoint, "secret": "s3"}
    east.upgrade({"kafka.enabled": True, "objectStore": store, "compactor.config.compaction-interval": "1s"})

    bootstrap = f"east.{site.domain}:9092"
    topic = kafka.create_topic(bootstrap, 1)
    kafka.produce(bootstrap, topic, kafka.numbered(10), client_id="test,zone_id=b")
    records = kafka.consume(bootstrap, topic, "group", 10)
    assert [record.value() for record in records] == kafka.numbered(10)
    Tables(east, topic, s3).enable().until_they_hold(records)


@pytest.mark.soak
def test_a_bad_change_stops_at_one_pod_and_a_rollback_mends_it(site):
    east = site.release("east", "cluster", SMALL)
    east.upgrade({})
    with Traffic(east, per_second=10) as traffic:
        site.pods.forget()
        assert "clusterName is" in east.refusal({"clusterName": "west"}, "prepare")
        assert "bookie.storage.size is" in east.refusal({"bookie.storage.size": "1Ti"}, "prepare")
        last_words = east.refusal({"bookie.config.scrub-rat": "1MiB", "rollout.patience": "20s"}, "roll")
        assert "east-bookie-a-0 is not ready" in last_words
        assert site.pods.ended == ["east-bookie-a-0"]
        # Nor can the drain of a machine take a second zone.
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "east-bookie-b-0"}}
        assert site.namespace.request("POST", "pods/east-bookie-b-0/eviction", eviction).status_code == 429
        traffic.progress()

        east.roll_back(1)
        assert site.pods.ended == ["east-bookie-a-0"] * 2
        east.upgrade({"podAnnotations.restart": "1"})
        assert len(site.pods.ended) == 2 + 12
        assert set(site.pods.most_down.values()) == {1}
        traffic.progress()


@pytest.mark.soak
def test_no_second_bookie_goes_until_the_first_has_what_it_missed(site):
    east = site.release("east", "cluster", SMALL)
    east.upgrade({})
    east.ask("autorecovery", "set", "--rate", "1KiB", "--delay", "1s")
    topic, change = east.new_topic(), {"bookie.config.scrub-rate": "1MiB"}
    consumer, producer = east.consumer(topic), east.producer(topic)
    site.pods.held = {"east-bookie-a"}
    with ThreadPoolExecutor() as pool:
        refusal = pool.submit(east.refusal, change | {"rollout.patience": "40s"}, "roll")
        until("the first bookie is down", lambda: not east.nodes("bookie")["east-bookie-a-0"]["up"])
        send(producer, range(100), size=20_000)
        assert east.ask("autorecovery", "set")["delay_ms"] == 15 * 60_000
        site.pods.held = set()
        assert "under-replicated" in refusal.result()
    assert site.pods.ended == ["east-bookie-a-0"]

    east.ask("autorecovery", "set", "--rate", "64MiB")
    east.upgrade(change)
    assert site.pods.ended == in_zones("east-bookie")
    assert east.ask("autorecovery", "set")["delay_ms"] == 1000
    expect(consumer, range(100))


@pytest.mark.soak
def test_a_bookie_that_starts_during_a_scale_in_is_drained_too(site):
    east = site.release("east", "cluster", ONE_ZONE | {"bookie.perZone": 2, "broker.defaultQuorum": "1-1-1"})
    east.upgrade({})
    site.pods.held, notes_at_its_end = {"east-bookie-a-2"}, {}
    site.namespace.call("PATCH", "statefulsets/east-bookie-a", {"spec": {"replicas": 3}})
    site.pods.before_end = lambda name: notes_at_its_end.update({name: east.nodes("bookie")[name]["notes"]})
    with ThreadPoolExecutor() as pool:
        upgrade = pool.submit(
            east.helm, "upgrade", "east", CHARTS / "cluster", "--force-conflicts", values=merged(east.values, SMALL)
        )
        until("the first drains", lambda: east.nodes("bookie")["east-bookie-a-1"]["notes"])
        site.pods.held = set()
        assert upgrade.result().returncode == 0, upgrade.result().stderr
    assert notes_at_its_end == {"east-bookie-a-1": ["draining"], "east-bookie-a-2": ["draining"]}


@pytest.mark.soak
def test_the_metastore_grows_shrinks_and_replaces_a_lost_disk(site):
    east = site.release("east", "cluster", SMALL)
    east.upgrade({})
    three = in_zones("east-metastore")
    five = sorted([*three, "east-metastore-a-1", "east-metastore-b-1"])

    def members():
        nodes = [node for node in east.ask("status")["nodes"] if node["role"] == "metastore"]
        assert all(node["up"] and "learner" not in node["notes"] for node in nodes), nodes
        return {node["name"]: node["id"] for node in nodes}

    with Traffic(east, per_second=10) as traffic:
        east.upgrade({"metastore.layout": "2-2-1"})
        grown = members()
        assert sorted(grown) == five
        east.upgrade({"metastore.layout": "1-1-1"})
        assert sorted(members()) == three
        # The two meet the disks of removed members.
        east.roll_back(2)
        assert {name for name, number in members().items() if grown[name] != number} == set(five) - set(three)
        traffic.progress()

        site.pods.held = {three[0]}
        site.namespace.call("DELETE", f"pods/{three[0]}")
        until("it has stopped", lambda: all(pod.name != three[0] for pod in list(site.pods.running.values())))
        shutil.rmtree(site.pods.disk(three[0]))
        site.pods.held = set()
        until("it has a successor", lambda: "has replaced node 1" in site.pods.log(three[0]).read_text())
        assert sorted(members()) == five
        assert members()[three[0]] != grown[three[0]]
        traffic.progress()


@pytest.mark.soak
def test_bookies_return_on_their_old_disks_and_a_zone_is_exchanged(site):
    east = site.release("east", "cluster", {})
    east.upgrade({})
    east.ask("autorecovery", "set", "--repair", "off", "--delay", "1s")
    first = east.nodes("bookie")
    with Traffic(east, per_second=10) as traffic:
        east.upgrade(SMALL)
        until("those that left are forgotten", lambda: len(east.nodes("bookie")) == 3)
        east.roll_back(1)
        assert {(it["id"], *it["notes"]) for it in east.nodes("bookie").values()} == {
            (it["id"],) for it in first.values()
        }

        # An operator's own decommissioning is not undone.
        east.ask("bookie", "decommission", "east-bookie-b-1")
        east.upgrade({"bookie.perZone": 2})
        assert east.nodes("bookie")["east-bookie-b-1"]["notes"] == ["draining"]

        # Zone c's copies have nowhere to go until there is a fourth.
        site.pods.forget()
        assert "no bookie is removed" in east.refusal({"zones": ["a", "b", "d"]}, "prepare")
        assert site.pods.ended == []
        assert [name for name, it in east.nodes("bookie").items() if it["notes"]] == ["east-bookie-b-1"]
        east.upgrade({"zones": ["a", "b", "c", "d"]})
        east.upgrade({"zones": ["a", "b", "d"]})
        traffic.progress()
    until("every ledger has its copies", lambda: is_whole(east))
    assert sorted(east.nodes("metastore")) == in_zones("east-metastore", "abd")
    assert east.ask("autorecovery", "set", "--maintenance", "0s")["repair"] is False


@pytest.mark.soak
def test_a_release_that_is_installed_again_has_its_messages_and_can_join_a_region(site):
    east = site.release("east", "cluster", ONE_ZONE | SMALL | {"broker.defaultQuorum": "1-1-1"})
    east.upgrade({})
    topic = east.new_topic()
    east.consumer(topic).close()
    send(east.producer(topic), range(50))
    east.disconnect()
    assert east.helm("uninstall", "east").returncode == 0
    until("its pods have gone", lambda: not site.namespace.all("pods"))

    region = site.release("region", "region", ONE_ZONE)
    region.upgrade({})
    east.upgrade({"region.adminUrl": region.admin_url, "region.cordoned": True})
    expect(region.consumer(topic), range(50))
    assert region.ask("clusters", "list")[0]["state"] == "cordoned"
    region.ask("clusters", "open", "east")
    east.upgrade({"log.level": "debug"})
    region.upgrade({"lookup.config.max-connections": 100})
    assert region.ask("clusters", "list")[0]["state"] == "open"

    # The manual's way to larger disks.
    site.pods.forget()
    site.namespace.call(
        "DELETE", "statefulsets?labelSelector=app.kubernetes.io/instance=east", {"propagationPolicy": "Orphan"}
    )
    until("only the region has StatefulSets", lambda: len(site.namespace.all("statefulsets")) == 2)
    east.upgrade({"bookie.storage.size": "1Ti", "bookie.perZone": 2})
    claim = site.namespace.all("persistentvolumeclaims")["data-east-bookie-a-1"]
    assert (claim["spec"]["resources"]["requests"]["storage"], site.pods.ended) == ("1Ti", [])
