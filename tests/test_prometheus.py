"""The dashboard and the alerts that are shipped, in promtool and in a real Prometheus."""

import json
import re
from contextlib import closing
from pathlib import Path

import pulsar
import pytest
import yaml

from rig import geo, kafka
from rig.messages import read_all, send
from rig.prometheus import FILES, Prometheus, promtool, scrape
from rig.region import running
from rig.waiting import until

pytestmark = pytest.mark.operate

STORIES = Path(__file__).with_name("alert_stories.yml")
RULES = [rule for group in yaml.safe_load((FILES / "alerts.yml").read_text())["groups"] for rule in group["rules"]]
# Dashboards of Pulsar and BookKeeper fix these, whatever Prometheus thinks of them.
INHERITED = ("pulsar_", "bookie_", "bookkeeper_", "auditor_", "replication_worker_")
# Whatever else uses the disk can raise these.
OF_THE_MACHINE = {"GemingaBookieFillingUp", "GemingaPublishSlow"}
# These need a second region, and have a test of their own.
OF_LINKS = {"pulsar_replication_disconnected_count", "pulsar_replication_delay_in_seconds"}


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """Two clusters of three zones, with a topic in use, and a migration that is too slow to end."""
    folder = tmp_path_factory.mktemp("prometheus")
    with running(folder, "--bookies-per-zone", 1) as region, closing(Prometheus(folder, region.nodes())) as prometheus:
        quota = {"limitSize": 1 << 30, "policy": "producer_exception"}
        region.topic, moving = region.new_topic(backlogQuota=quota), region.new_topic()
        for topic in [region.topic, moving]:
            region.consumer(topic).close()
            send(region.producer(topic), range(100), 20_000)
        signed_in = kafka.signed_in(geo.namespace_of(region.topic))
        kafka.create_topic(region.kafka_bootstrap, name="clicks", **signed_in)
        kafka.produce(region.kafka_bootstrap, "clicks", kafka.numbered(3), **signed_in)
        kafka.consume(region.kafka_bootstrap, "clicks", "g", 3, **signed_in)
        region.ask("migrate", "start", "/".join(moving.split("/")[2:4]), "--to", "c2", "--rate", "1KiB")
        until("all are scraped", lambda: prometheus.query("sum(up)") == [({}, len(region.nodes()))])
        yield region, prometheus


def test_promtool_accepts_the_rules():
    done = promtool("check", "rules", "--lint=all", "--lint-fatal", FILES / "alerts.yml")
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_in_its_story_and_no_other_does(tmp_path):
    """A story gives series for two hours, and the alerts that then fire."""
    stories = yaml.safe_load(STORIES.read_text())
    tests = [
        {
            "name": name,
            "interval": "1m",
            "input_series": [{"series": series, "values": values} for series, values in story["series"].items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "2h",
                    "exp_samples": [{"labels": f'{{alertname="{it}"}}', "value": 1} for it in story["firing"]],
                }
            ],
        }
        for name, story in stories.items()
    ]
    (tmp_path / "tests.yml").write_text(yaml.dump({"rule_files": [str(FILES / "alerts.yml")], "tests": tests}))
    done = promtool("test", "rules", tmp_path / "tests.yml")
    assert done.returncode == 0, done.stdout + done.stderr
    assert {alert for story in stories.values() for alert in story["firing"]} == {rule["alert"] for rule in RULES}


def test_every_nodes_page_parses_and_our_own_names_follow_the_conventions(watched):
    for node in watched[0].nodes():
        done = promtool("check", "metrics", stdin=scrape(node["http_url"]).text)
        complaints = [line for line in (done.stdout + done.stderr).splitlines() if not line.startswith(INHERITED)]
        assert (done.returncode in (0, 3), complaints) == (True, []), node["name"]


def test_every_query_of_the_dashboard_has_data_and_every_metric_of_the_alerts(watched):
    region, prometheus = watched
    dashboard = json.loads((FILES / "grafana-dashboard.json").read_text())
    queries = {target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])}
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        queries.add(f'{series.removesuffix("}")},{label}!=""}}' if "{" in series else f'{series}{{{label}!=""}}')
    namespace = "/".join(region.topic.split("/")[2:4])
    chosen = {"cluster": "c1", "namespace": namespace, "topic": region.topic, "__rate_interval": "30s"}
    everything = chosen | {"cluster": ".*", "namespace": ".*", "topic": ".*"}
    missing = {
        re.sub(r"\$(\w+)", lambda it, by=by: by[it[1]], query) for query in queries for by in [chosen, everything]
    }
    missing |= {name for rule in RULES for name in re.findall(r"\b(?:geminga|pulsar|bookie)_\w+", rule["expr"])}
    missing -= OF_LINKS
    assert len(missing) > 100

    def nothing_is_missing():
        with closing(region.client.create_reader(region.topic, pulsar.MessageId.earliest)) as reader:
            read_all(reader)
        region.producer(region.topic).send(b"0")
        region.new_namespace()
        missing.difference_update([query for query in missing if prometheus.query(query)])
        return not missing

    try:
        until("every query has data", nothing_is_missing)
    finally:
        print(missing)
    [(_, left)] = prometheus.query('geminga_migration_bytes_left{to="c2"}')
    assert left > 1e6


def test_a_killed_zone_raises_its_alert_until_it_is_back(watched):
    region, prometheus = watched
    until("the zones are known", lambda: len(prometheus.query("geminga_autorecovery_bookies_up")) == 6)
    until("nothing is amiss", lambda: {alert["alertname"] for alert in prometheus.alerts()} <= OF_THE_MACHINE)
    zone = region.nodes(cluster="c1", zone="b")
    region.kill(zone)
    [alert] = until("the zone's alert is raised", lambda: prometheus.alerts("GemingaZoneDown"))
    assert (alert["cluster"], alert["zone"], alert["severity"]) == ("c1", "b", "critical")
    until("its nodes are missed", lambda: len(prometheus.alerts("GemingaNodeDown")) == len(zone))
    until("so are its copies", lambda: prometheus.alerts("GemingaLedgersUnderReplicated"))
    until(
        "the cluster serves", lambda: not prometheus.alerts("Geminga(.*NoLeader|.*CannotWrite|.*Unavailable|NoAuditor)")
    )
    region.start(zone)
    until("the alerts end", lambda: not prometheus.alerts("Geminga(ZoneDown|NodeDown)"))


def test_a_cut_link_raises_its_alert_until_it_is_mended(tmp_path):
    with geo.standalones(tmp_path, "east", "west") as world:
        east, topic = world["east"], world.new_topic("east", "west")
        node = {"http_url": east.admin_url, "cluster": "east", "role": "broker"}
        with closing(Prometheus(tmp_path, [node])) as prometheus:
            producer = east.producer(topic)
            producer.send(b"0")
            geo.wait_sent(east, topic, "west")
            until("the link has its series", lambda: all(prometheus.query(name) for name in OF_LINKS))
            with world["west"].out_of_reach():
                producer.send(b"1")
                [alert] = until("the alert is raised", lambda: prometheus.alerts("GemingaReplicationLinkDown"))
                assert (alert["cluster"], alert["remote_cluster"]) == ("east", "west")
            until("it ends", lambda: not prometheus.alerts("GemingaReplication.*"))
