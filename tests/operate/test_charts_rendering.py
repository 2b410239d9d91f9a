"""What the charts make of their values, with no Kubernetes."""

import json
import re

import pytest
import yaml

from rig.binary import geminga
from rig.containers import expand
from rig.kubernetes import CHARTS, helm, merged

pytestmark = pytest.mark.operate

EVERYTHING = {
    "external": {"enabled": True, "domain": "queues.test", "admin": True, "sourceRanges": ["192.0.2.0/24"]},
    "monitoring": {"serviceMonitor": True, "tokenSecret": "scraper", "roles": ["scraper"]},
    "security": {"clientCaSecret": "clients", "passwordSecret": "users", "tokens": {"secretKeys": ["a", "b"]}},
    "kafka": {"enabled": True},
    "networkPolicy": {"enabled": True, "scrapers": [{"podSelector": {"matchLabels": {"app": "prometheus"}}}]},
}
STORE = {"objectStore": {"url": "s3://bucket/east", "secret": "s3", "endpoint": "http://s3.test", "region": "here"}}
OF_CHART = {"cluster": STORE | {"compactor": {"catalogTokenSecret": "catalog"}}, "region": {}}


@pytest.fixture
def template(tmp_path):
    return lambda changes, chart="cluster": helm(
        tmp_path, "template", "east", CHARTS / chart, values=merged({}, changes)
    )


@pytest.fixture
def render(template):
    def objects(*args):
        done = template(*args)
        assert done.returncode == 0, done.stderr
        return {(it["kind"], it["metadata"]["name"]): it for it in yaml.safe_load_all(done.stdout) if it}

    return objects


def pod_templates(objects):
    return {
        name: it["spec"]["template"] for (kind, name), it in objects.items() if kind in ("StatefulSet", "Deployment")
    }


def args(objects, name):
    return pod_templates(objects)[name]["spec"]["containers"][0]["args"]


@pytest.mark.parametrize("chart", ["cluster", "region"])
def test_the_chart_passes_lint_and_can_be_packaged(tmp_path, chart):
    for values in ({}, EVERYTHING | OF_CHART[chart]):
        done = helm(tmp_path, "lint", "--strict", CHARTS / chart, values=values)
        assert done.returncode == 0, done.stdout + done.stderr
    assert helm(tmp_path, "package", CHARTS / chart, "--destination", tmp_path).returncode == 0
    (package,) = tmp_path.glob("*.tgz")
    assert "kind: StatefulSet" in helm(tmp_path, "template", "east", package).stdout
    assert yaml.safe_load((CHARTS / chart / "Chart.yaml").read_text())["appVersion"] == geminga("--version").split()[1]


@pytest.mark.parametrize(
    ("chart", "changes", "cause"),
    [
        ("cluster", {"zones": ["a", "b"], "metastore.layout": "single", "broker.defaultQuorum": "2-2-2"}, "/zones"),
        ("cluster", {"zones": ["a"], "metastore.layout": "single", "bookie.perZone": 3}, "/zones"),
        ("cluster", {"metastore.layout": "single"}, "/metastore/layout"),
        ("cluster", {"zoneLabel": ""}, "/zoneLabel"),
        ("cluster", {"bookie.inZone.c": 0, "broker.defaultQuorum": "2-2-2"}, "/bookie/inZone/c"),
        ("cluster", {"broker.perZone": 0, "broker.inZone.a": 2}, "/broker/perZone"),
        ("cluster", {"broker.defaultQuorum": "3-3-1"}, "/broker/defaultQuorum"),
        ("cluster", {"broker.defaultQuorum": "3-3-3", "bookie.perZone": 1}, "without one zone"),
        ("region", {"zones": ["a"], "metastore.layout": "single"}, "/zones"),
        ("region", {"lookup.inZone.b": 0}, "/lookup/inZone/b"),
    ],
)
def test_a_layout_that_cannot_survive_a_zone_needs_the_override(template, render, chart, changes, cause):
    refusal = template(changes, chart)
    assert refusal.returncode != 0
    assert cause in refusal.stderr
    assert "allowUnsafeLayout" in refusal.stderr
    assert render(changes | {"allowUnsafeLayout": True}, chart)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"zones": ["a", "b", "a"]}, "/zones"),
        ({"zones": ["a", "b"]}, "1-1-1 needs 3 zones"),
        ({"bookie.perzone": 3}, "perzone"),
        ({"bookie.inZone.d": 3}, '"d", which is not in zones'),
        ({"bookie.perZone": 0}, "needs 3 bookies, and there are 0"),
        ({"broker.defaultQuorum": "2-3-2"}, "is not valid"),
        ({"broker.defaultQuorum": "4-4-2"}, "an ack quorum in one zone"),
        ({"broker.config.min-fault-domains": 1}, "/broker/config/min-fault-domains"),
        ({"external.enabled": True}, "/external/domain"),
        ({"security.tokens.publicKeys": []}, "takes no credentials"),
        ({"rollout.pause": "10"}, "/rollout/pause"),
        ({"kafka.enabled": True}, "needs objectStore.url"),
        ({"objectStore.url": "s3://bucket"}, "either secret or instanceMetadataUrl"),
        ({"objectStore.url": "/mnt/objects", "objectStore.secret": "s3"}, "/objectStore/url"),
        ({"networkPolicy.enabled": True, "monitoring.serviceMonitor": True}, "networkPolicy.scrapers"),
    ],
)
def test_values_that_cannot_work_are_refused_even_with_the_override(template, changes, cause):
    refusal = template(changes | {"allowUnsafeLayout": True})
    assert refusal.returncode != 0
    assert cause in refusal.stderr


def test_the_two_schemas_agree_on_what_they_share():
    cluster, region = (json.loads((CHARTS / it / "values.schema.json").read_text()) for it in ("cluster", "region"))
    for part, own in [
        ("definitions", {"survivesAZoneUnlessAllowUnsafeLayout"}),
        ("properties", {"monitoring", "rollout"}),
    ]:
        assert {key for key in cluster[part].keys() & region[part] if cluster[part][key] != region[part][key]} == own


def test_a_change_rolls_only_the_pods_that_it_concerns(render):
    before = pod_templates(render({}))

    def rolled(changes):
        return {name.split("-")[1] for name, pod in pod_templates(render(changes)).items() if pod != before.get(name)}

    assert rolled({"bookie.perZone": 5, "broker.perZone": 3, "rollout.pause": "1m"}) == set()
    assert rolled({"bookie.config.scrub-rate": "1MiB"}) == {"bookie"}
    assert rolled({"metastore.layout": "2-2-1"}) == {"metastore"}
    assert rolled({"security.superusers": ["root"]}) == {"broker"}
    assert rolled({"networkPolicy.enabled": True, "compactor.perZone": 3}) == set()
    assert rolled(STORE | {"kafka.enabled": True}) == {"broker", "compactor"}
    assert rolled({"image.tag": "next"}) == {"metastore", "bookie", "autorecovery", "broker"}


def test_odd_values_reach_the_process_as_they_were_written(render):
    odd = 'a "b": #c \\ $(POD_NAME) $$ {{ d }}\n\té'
    config = {"token-audience": odd, "max-segment-size": 2**33, "max-client-lookups": 0, "log": "debug"}
    objects = render({"broker.config": config, "clusterNumber": 0, "clusterName": "1e3", "zones": ["1", "no", "A_b"]})
    words = [expand(word, {"POD_NAME": "pod"}) for word in args(objects, "east-broker-no")]
    assert {f"--{flag}={value}" for flag, value in config.items()} <= set(words)
    assert "--log=info" not in words
    assert {"--cluster-number=0", "--cluster=1e3", "--zone=1"} <= set(args(objects, "east-metastore-1"))
    zones = {pod["spec"]["nodeSelector"]["topology.kubernetes.io/zone"] for pod in pod_templates(objects).values()}
    assert zones == {"1", "no", "A_b"}


@pytest.mark.parametrize("chart", ["cluster", "region"])
def test_the_binary_has_every_flag_that_the_chart_can_give(render, chart):
    region = {"region": {"adminUrl": "https://region:8080", "cordoned": True}, "rollout.ignoreUnderReplicated": True}
    commands = {}
    for it in render(EVERYTHING | OF_CHART[chart] | (region if chart == "cluster" else {}), chart).values():
        pod = it.get("spec", {}).get("template", {}).get("spec", {})
        for container in pod.get("initContainers", []) + pod.get("containers", []):
            command = tuple(word for word in container["args"] if not word.startswith("--"))
            commands.setdefault(command, set()).update(word.split("=")[0] for word in container["args"][len(command) :])
            folders = tuple(f"{mount['mountPath']}/" for mount in container["volumeMounts"])
            assert all(word.split("=")[1].startswith(folders) for word in container["args"] if "=/" in word)
    assert len(commands) >= 5
    for command, flags in commands.items():
        assert flags <= set(re.findall(r"^ +(--[-a-z0-9]+)", geminga(*command, "--help"), re.MULTILINE)), command


def test_brokers_and_compactors_get_the_store_and_only_they_its_secret(render):
    objects = render(EVERYTHING | OF_CHART["cluster"])
    holders = {name for name, pod in pod_templates(objects).items() if "AWS_" in json.dumps(pod)}
    assert holders == {f"east-{role}-{zone}" for role in ["broker", "compactor"] for zone in "abc"}
    for name in holders:
        assert {"--object-store=s3://bucket/east", "--s3-endpoint=http://s3.test"} <= set(args(objects, name))
        assert f"--zone={name[-1]}" in args(objects, name)
    assert "--advertised-listeners=external:kafka://$(POD_NAME).queues.test:9094" in args(objects, "east-broker-a")
    for service, port in [("east", 9092), ("east-external", 9094), ("east-broker-a-0", 9094)]:
        assert port in [it["port"] for it in objects["Service", service]["spec"]["ports"]]
    # The hooks would wait for a pod of theirs that no StatefulSet has.
    hook = objects["Job", "east-roll"]["spec"]["template"]["spec"]["containers"][0]["args"]
    [selector] = [word.removeprefix("--selector=") for word in hook if word.startswith("--selector=")]
    selector = {"matchLabels": dict(pair.split("=") for pair in selector.split(","))}
    assert {name for name, pod in pod_templates(objects).items() if not selects(selector, pod)} == {
        f"east-compactor-{zone}" for zone in "abc"
    }


def selects(selector, pod):
    labels = pod["metadata"]["labels"]
    is_in = all(labels.get(it["key"]) in it["values"] for it in selector.get("matchExpressions", []))
    return is_in and selector.get("matchLabels", {}).items() <= labels.items()


def test_the_network_policies_open_each_port_only_to_those_that_need_it(render):
    values = {"networkPolicy.clients": [{"podSelector": {"matchLabels": {"app": "shop"}}}], "external.admin": False}
    cluster, region = (render(merged(EVERYTHING | OF_CHART[it], values), it) for it in ["cluster", "region"])
    policies = [it["spec"] for (kind, _), it in cluster.items() if kind == "NetworkPolicy"]

    def open_ports(name, caller):
        pod = pod_templates(cluster)[name]
        ports = [{"port": it["name"]} for it in pod["spec"]["containers"][0]["ports"]]
        rules = [rule for it in policies if selects(it["podSelector"], pod) for rule in it["ingress"]]
        assert rules, f"no policy covers {name}"
        rules = [
            it
            for it in rules
            if any(selects(at["podSelector"], caller) for at in it.get("from", [{"podSelector": {}}]))
        ]
        return {port["port"] for port in ports if any(port in it.get("ports", ports) for it in rules)}

    shop, scraper, stranger = ({"metadata": {"labels": {"app": it}}} for it in ["shop", "prometheus", "other"])
    outside = {"external", "external-kafka"}
    assert open_ports("east-broker-a", stranger) == outside
    assert open_ports("east-broker-a", shop) == outside | {"pulsar", "kafka", "http"}
    for name in ["east-metastore-a", "east-bookie-b", "east-compactor-c"]:
        assert (open_ports(name, shop), open_ports(name, scraper)) == (set(), {"http"})
    hook = cluster["Job", "east-roll"]["spec"]["template"]
    for node in [hook, *pod_templates(cluster).values(), *pod_templates(region).values()]:
        assert open_ports("east-metastore-a", node) == {"nodes", "http"}
