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
}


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
    return {name: it["spec"]["template"] for (kind, name), it in objects.items() if kind == "StatefulSet"}


def args(objects, name):
    return pod_templates(objects)[name]["spec"]["containers"][0]["args"]


@pytest.mark.parametrize("chart", ["cluster", "region"])
def test_the_chart_passes_lint_and_can_be_packaged(tmp_path, chart):
    for values in ({}, EVERYTHING):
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
        return {name.split("-")[1] for name, pod in pod_templates(render(changes)).items() if pod != before[name]}

    assert rolled({"bookie.perZone": 5, "broker.perZone": 3, "rollout.pause": "1m"}) == set()
    assert rolled({"bookie.config.scrub-rate": "1MiB"}) == {"bookie"}
    assert rolled({"metastore.layout": "2-2-1"}) == {"metastore"}
    assert rolled({"security.superusers": ["root"]}) == {"broker"}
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
    for it in render(EVERYTHING | (region if chart == "cluster" else {}), chart).values():
        pod = it.get("spec", {}).get("template", {}).get("spec", {})
        for container in pod.get("initContainers", []) + pod.get("containers", []):
            command = tuple(word for word in container["args"] if not word.startswith("--"))
            commands.setdefault(command, set()).update(word.split("=")[0] for word in container["args"][len(command) :])
            folders = tuple(f"{mount['mountPath']}/" for mount in container["volumeMounts"])
            assert all(word.split("=")[1].startswith(folders) for word in container["args"] if "=/" in word)
    assert len(commands) >= 5
    for command, flags in commands.items():
        assert flags <= set(re.findall(r"^ +(--[-a-z]+)", geminga(*command, "--help"), re.MULTILINE)), command
