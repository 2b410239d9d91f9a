"""Stream topics and their groups in the admin API, the command line, `status` and the metrics."""

import json
from contextlib import closing
from urllib.parse import quote

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import ConfigResource

from rig import kafka
from rig.binary import geminga, refusal
from rig.prometheus import scrape
from rig.region import SMALL, running
from rig.waiting import PATIENCE_SECONDS, until

STREAMS = "../geminga/v1/streams"
ODD_GROUP = 'a/b c+%41?"\u00e9'


def streams(service, *args):
    return json.loads(geminga("streams", *args, "--admin-url", service.admin_url, "--json"))


def filled(service, namespace, counts):
    """Makes the topic `clicks` with so many records in each partition. Returns a Kafka client's options."""
    streams(service, "create", f"{namespace}/clicks", "--partitions", len(counts), "geminga.wal=bookies")
    records = [{"value": b"x" * 100, "partition": at} for at, count in enumerate(counts) for _ in range(count)]
    kafka.produce(service.kafka_bootstrap, "clicks", records, **kafka.signed_in(namespace))
    return kafka.signed_in(namespace)


def commit(service, options, group, offsets):
    with closing(kafka.make_consumer(service.kafka_bootstrap, group, **options)) as consumer:
        consumer.commit(offsets=[TopicPartition("clicks", *it) for it in offsets.items()], asynchronous=False)


def test_what_the_commands_do_to_a_topic_is_what_kafkas_clients_see(server):
    namespace = server.new_namespace()
    topic, admin = f"{namespace}/clicks", kafka.make_admin(server.kafka_bootstrap, **filled(server, namespace, [5, 2]))
    kafka.outcome(admin.delete_records([TopicPartition("clicks", 0, 3)]))
    shown = streams(server, "show", topic)
    assert [(it["start_offset"], it["end_offset"]) for it in shown["offsets"]] == [(3, 5), (0, 2)]
    assert (shown["wal"], shown["records"], shown["bytes"] in range(400, 800)) == ("bookies", 4, True)
    until(
        "the list agrees",
        lambda: [(it["name"], it["records"]) for it in streams(server, "list", namespace)] == [("clicks", 4)],
    )

    streams(server, "set", topic, "retention.ms=86400000", "--reset", "geminga.wal", "--partitions", 3)
    config = kafka.outcome(admin.describe_configs([ConfigResource("topic", "clicks")]))
    assert (config["retention.ms"].value, config["geminga.wal"].value) == ("86400000", "objects")
    assert len(admin.list_topics("clicks", PATIENCE_SECONDS).topics["clicks"].partitions) == 3
    text = geminga("streams", "show", topic, "--admin-url", server.admin_url)
    assert {"retention.ms 86400000", "geminga.wal objects (default)", "2 0 0 0 0 B"} <= {
        " ".join(it.split()) for it in text.splitlines()
    }

    streams(server, "delete", topic)
    assert admin.list_topics(timeout=PATIENCE_SECONDS).topics == {}
    assert "see `geminga streams list`" in refusal("streams", "show", topic, "--admin-url", server.admin_url)


@pytest.mark.parametrize(
    ("method", "name", "body", "status", "cause"),
    [
        ("PUT", "t", {"partitions": 2}, 409, "exists already"),
        ("PUT", "new", None, 400, "partitions"),
        ("PUT", "new", {"partitions": 0}, 412, "1 to 20000"),
        ("PUT", "new", {"partitions": -1}, 400, "not valid"),
        ("PUT", "new", {"partitions": 3}, 412, "topics"),
        ("PUT", "new", {"partitions": 1, "setings": {}}, 400, "setings"),
        ("PUT", "new", {"partitions": 1, "settings": {"cleanup.policy": "compact"}}, 412, "no key compaction"),
        ("PUT", "a%2Fb", {"partitions": 1}, 412, "a topic's name"),
        ("POST", "t", {"partitions": 1}, 412, "cannot lose any"),
        ("POST", "t", {"partitions": 5}, 412, "topics"),
        ("POST", "t", {"partitions": 3, "settings": {"retention.ms": 5, "x": 1}}, 412, 'no setting "x"'),
        ("POST", "t", {}, 400, "the body needs"),
        ("DELETE", "absent", None, 404, "does not exist"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause_and_changes_nothing(server, method, name, body, status, cause):
    topics = f"{STREAMS}/{server.new_namespace(maxTopicsPerNamespace=4)}/topics"
    server.admin("PUT", f"{topics}/t", {"partitions": 2})
    before = server.admin("GET", topics), server.admin("GET", f"{topics}/t")
    reply = server.request(method, f"{topics}/{name}", body)
    assert (reply.status_code, cause in reply.json()["reason"]) == (status, True), reply.text
    assert (server.admin("GET", topics), server.admin("GET", f"{topics}/t")) == before


def test_a_groups_lag_is_in_the_commands_and_in_status_until_its_topic_goes(server):
    namespace = server.new_namespace()
    options, group = filled(server, namespace, [10, 4, 1]), f"{namespace}/{ODD_GROUP}"
    commit(server, options, ODD_GROUP, {0: 3, 1: 4})
    [row] = until("it lags", lambda: [it for it in streams(server, "groups", namespace) if it["lag"] == 7])
    assert row == {"name": ODD_GROUP, "state": "Empty", "member_count": 0, "lag": 7, "topics": {"clicks": 7}}
    assert streams(server, "groups", namespace, "--topic", "clicks") == [row]
    lagging = {"namespace": namespace, "group": ODD_GROUP, "topic": "clicks", "lag": 7}
    status = ["status", "--admin-url", server.admin_url]
    until("status has it", lambda: lagging in json.loads(geminga(*status, "--json"))["streams"]["lagging"])
    assert ODD_GROUP in geminga(*status)

    with closing(kafka.make_consumer(server.kafka_bootstrap, ODD_GROUP, **options, **{"client.id": "till"})) as member:
        member.subscribe(["clicks"])
        kafka.take(member, 8)
        shown = streams(server, "group", group)
        [only] = shown["members"]
        assert (shown["state"], only["client_id"], only["partitions"]) == ("Stable", "till", 3)
        figures = [(it["offset"], it["end_offset"], it["lag"], it["member"]) for it in shown["offsets"]]
        assert figures == [(3, 10, 7, only["id"]), (4, 4, 0, only["id"]), (None, 1, None, only["id"])]
        assert "stop its consumers" in refusal("streams", "delete-group", group, "--admin-url", server.admin_url)

    streams(server, "delete", f"{namespace}/clicks")
    filled(server, namespace, [20])
    assert streams(server, "group", group)["offsets"] == []
    streams(server, "delete-group", group)
    assert server.request("GET", f"{STREAMS}/{namespace}/groups/{quote(ODD_GROUP, safe='')}").status_code == 404


def test_a_grant_on_one_stream_shows_no_other(secure_server):
    secure_server.start()
    topics = f"{STREAMS}/shop/orders/topics"
    for name in ["mine", "mine-partition-0", "other"]:
        secure_server.admin("PUT", f"{topics}/{name}", {"partitions": 1})
    secure_server.admin("POST", "persistent/shop/orders/mine/permissions/guest", ["consume"])
    paths = ["/mine", "/mine/groups", "/mine-partition-0", "/other", "/other/groups", "", "/../groups"]
    assert [secure_server.request("GET", topics + it, role="guest").status_code for it in paths] == [200] * 2 + [
        403
    ] * 5


def test_a_group_is_shown_only_to_those_that_may_consume_as_it(secure_server):
    secure_server.start()
    orders = f"{STREAMS}/shop/orders"
    secure_server.admin("PUT", f"{orders}/topics/clicks", {"partitions": 1})
    for group in ["open", "private"]:
        commit(secure_server, secure_server.sasl("shop-admin", "shop/orders"), group, {0: 0})
    secure_server.admin("POST", "namespaces/shop/orders/permissions/subscription/private", ["somebody"])
    for role, seen in [("shop-admin", ["open", "private"]), ("reader", ["open"]), ("writer", [])]:
        for path in ["groups", "topics/clicks/groups"]:
            assert [it["name"] for it in secure_server.request("GET", f"{orders}/{path}", role=role).json()] == seen
        for group in ["open", "private"]:
            status = secure_server.request("GET", f"{orders}/groups/{group}", role=role).status_code
            assert status == (200 if group in seen else 403), (role, group)


def test_one_broker_has_the_clusters_series_and_another_takes_over(tmp_path):
    """Everything goes through the lookup service."""
    with running(tmp_path, *SMALL, "--brokers-per-zone", 2, clusters=1) as region:
        namespace, brokers = region.new_namespace(), region.nodes(role="broker")
        options = filled(region, namespace, [6, 3])
        commit(region, options, "billing", {0: 1, 1: 1})

        def having(name, value):
            sums = [scrape(it["http_url"]).sum(name, namespace=namespace, topic="clicks") for it in brokers]
            return sorted(sums, key=bool) == [None] * (len(brokers) - 1) + [value] and brokers[sums.index(value)]

        first = until("one has the lag", lambda: having("geminga_stream_group_lag", 7))
        assert having("geminga_stream_kept_records", 9) == first
        region.kill([first])
        brokers.remove(first)
        until("the other has it", lambda: having("geminga_stream_group_lag", 7))
        kafka.produce(region.kafka_bootstrap, "clicks", kafka.numbered(2), **options)
        until("it counts only what is new", lambda: having("geminga_stream_in_records_total", 2))
        assert region.ask("status")["streams"]["records"] == 11


def test_after_a_migration_only_the_new_cluster_answers_and_reports(region):
    namespace = region.new_namespace()
    commit(region, filled(region, namespace, [6]), "billing", {0: 2})
    source = region.move(namespace)
    [old], [new] = (region.nodes(role="broker", cluster=it) for it in [source, region.home(namespace)])
    until("it has the lag", lambda: scrape(new["http_url"]).sum("geminga_stream_group_lag", namespace=namespace) == 4)
    until(
        "the other has nothing", lambda: f'namespace="{namespace}",topic="clicks"' not in scrape(old["http_url"]).text
    )
    with region.directly(source) as former:
        streams(former, "set", f"{namespace}/clicks", "--partitions", 2)
    assert [it["end_offset"] for it in streams(region, "show", f"{namespace}/clicks")["offsets"]] == [6, 0]
