"""`geminga tenants`, `namespaces`, `topics`, `subscriptions` and `completion`."""

import json
import subprocess

import pulsar
import pytest

from rig.binary import attempt, geminga, refusal, spare_ports
from rig.messages import expect, send


class Commands:
    """Each takes the fixed words as one string, and then any arguments."""

    def __init__(self, server):
        self.flag = f"--admin-url={server.admin_url}"

    def __call__(self, words, *args):
        return geminga(*words.split(), *args, self.flag)

    def json(self, words, *args):
        return json.loads(self(words, *args, "--json"))

    def rows(self, words, *args):
        return [line.split() for line in self(words, *args).splitlines()]

    def refusal(self, words, *args):
        return refusal(*words.split(), *args, self.flag)


@pytest.fixture
def cli(server):
    return Commands(server)


@pytest.fixture
def topic(server, cli):
    """One that exists, with the subscription "s"."""
    topic = server.new_topic()
    cli("topics create", topic)
    cli("subscriptions create", topic, "s")
    return topic


def test_a_tenant_and_a_namespace_come_and_go_and_each_refusal_has_a_remedy(cli):
    assert "does not exist; see `geminga tenants list`" in cli.refusal("namespaces create acme/shop")
    cli("tenants create acme --admin-roles alice,bob")
    assert "already exist; choose another name" in cli.refusal("tenants create acme")
    assert cli.json("tenants get acme") == {"adminRoles": ["alice", "bob"], "allowedClusters": ["standalone"]}
    assert cli.rows("tenants get acme")[1] == ["acme", "alice,", "bob", "standalone"]
    cli("namespaces create acme/shop --bundles 8")
    assert cli("namespaces list acme") == "acme/shop\n"
    assert {"acme/shop", "public/default"} <= set(cli.json("namespaces list"))
    assert "has 8 bundles" in cli("namespaces get acme/shop")
    assert cli.json("namespaces get acme/shop")["bundles"]["numBundles"] == 8
    cli("topics create acme/shop/orders")
    cli("namespaces unload acme/shop")
    assert "geminga namespaces delete" in cli.refusal("tenants delete acme")
    assert "--force" in cli.refusal("namespaces delete acme/shop")
    cli("namespaces delete acme/shop --force")
    cli("tenants delete acme")
    assert "acme" not in cli.json("tenants list")


def test_a_partitioned_topic_is_handled_as_one(server, cli):
    namespace = server.new_namespace()
    topic, plain = f"persistent://{namespace}/wide", f"persistent://{namespace}/plain"
    cli("topics create --partitions 2", topic)
    cli("topics create", plain)
    cli("subscriptions create", topic, "s")
    cli("topics partitions --set 3", topic)
    assert "can only be added" in cli.refusal("topics partitions --set 2", topic)
    assert cli.json("topics partitions", topic) == {"partitions": 3}
    assert cli.rows("topics list", namespace) == [["TOPIC", "PARTITIONS"], [plain, "none"], [topic, "3"]]
    assert [owner["brokerUrl"] for owner in cli.json("topics lookup", topic)] == [server.service_url] * 3
    producer = server.producer(topic, producer_name="writer")
    send(producer, range(6))
    assert cli.json("topics stats", topic)["subscriptions"]["s"]["msgBacklog"] == 6
    assert "writer" in cli("topics stats", topic)
    assert sorted(int(it["value"]) for it in cli.json("subscriptions peek --count 9", topic, "s")) == list(range(6))
    assert "name a partition; the first is TOPIC-partition-0" in cli.refusal("subscriptions skip --count 1", topic, "s")
    assert "--force" in cli.refusal("topics delete", topic)
    producer.close()
    cli("topics terminate", topic)
    with pytest.raises(pulsar.TopicTerminated):
        server.producer(f"{topic}-partition-2").send(b"late")
    cli("topics delete --force", topic)
    assert cli.json("topics list", namespace) == [{"topic": plain, "partitions": 0}]


def test_compaction_has_finished_when_the_command_returns(server, cli, topic):
    producer = server.producer(topic)
    for number in range(5):
        producer.send(str(number).encode(), partition_key="k")
    cli("topics compact --wait", topic)
    assert cli.json("topics stats", topic)["msgInCounter"] == 5
    cli("topics unload", topic)
    assert cli.json("topics stats", topic)["msgInCounter"] == 0
    expect(server.consumer(topic, "compacted", is_read_compacted=True), [4])


def test_a_subscription_is_skipped_reset_expired_and_deleted(server, cli, topic):
    def backlog_after(words):
        cli(f"subscriptions {words}", topic, "s")
        return cli.json("subscriptions stats", topic, "s")["msgBacklog"]

    send(server.producer(topic), range(10))
    ids = [message["id"] for message in cli.json("subscriptions peek --count 10", topic, "s")]
    assert backlog_after("skip --count 3") == 7
    assert backlog_after("skip --all") == 0
    assert backlog_after("expire --older-than 1h") == 0
    assert backlog_after("reset --to earliest") == 10
    assert backlog_after("reset --to latest") == 0
    assert backlog_after("reset --to 1h") == 10
    assert backlog_after("reset --to 2200-01-01T00:00:00Z") == 0
    assert backlog_after(f"reset --to {ids[8]}") == 2
    assert backlog_after("expire --older-than 1h") == 2
    assert backlog_after("expire --older-than 0s") == 0
    for doubtful in ["0", "5", "yesterday"]:
        assert "write earliest" in cli.refusal("subscriptions reset", topic, "s", "--to", doubtful)
    cli("subscriptions create --earliest", topic, "early")
    assert cli.json("subscriptions list", topic)["early"]["msgBacklog"] == 10
    consumer = server.consumer(topic, consumer_name="reader")
    assert cli.rows("subscriptions stats", topic, "s")[-1][0] == "reader"
    assert "--force" in cli.refusal("subscriptions delete", topic, "s")
    consumer.close()
    cli("subscriptions delete", topic, "s")
    for verb in ["stats", "peek", "delete"]:
        assert "geminga subscriptions list" in cli.refusal(f"subscriptions {verb}", topic, "s")
    assert "geminga topics list" in cli.refusal("subscriptions create", f"{topic}-misspelt", "s")


def test_peek_splits_batches_and_no_text_can_steer_a_terminal(server, cli):
    topic, name, text = server.new_topic() + " +%41?#é", "a/b +%41?#é", "\x1b[2J\x9b\né"
    cli("topics create", topic)
    cli("subscriptions create", topic, name)
    assert list(cli.json("subscriptions list", topic)) == [name]
    server.producer(topic).send(text.encode(), partition_key=text, properties={"p": text})
    batching = {"batching_enabled": True, "batching_max_publish_delay_ms": 3_600_000}
    producer = server.producer(topic, compression_type=pulsar.CompressionType.LZ4, **batching)
    for value in [b"\xff\x00", b"x" * 70_000]:
        producer.send_async(value, lambda *_: None, partition_key="k")
    producer.flush()
    first, binary, long = cli.json("subscriptions peek --count 5", topic, name)
    assert (first["topic"], first["value"], first["key"], first["properties"]) == (topic, text, text, {"p": text})
    assert (binary["value"], binary["value_hex"], binary["key"]) == (None, "ff00", "k")
    assert long["value"] == "x" * 70_000
    table = cli("subscriptions peek --count 5", topic, name)
    assert [len(line) < 200 for line in table.splitlines()] == [True] * 4
    assert not {"\x1b", "\x9b"} & set(table + cli("subscriptions peek --json", topic, name))


QUOTA = {"limitSize": 0, "limitTime": 60, "policy": "producer_exception"}
RATE = {"publishThrottlingRateInMsg": 5, "publishThrottlingRateInByte": -1}


@pytest.mark.parametrize("level", ["namespaces", "topics"])
@pytest.mark.parametrize(
    ("policy", "words", "value"),
    [
        ("message-ttl", "60", 60),
        ("deduplication", "true", True),
        ("compaction-threshold", "1000", 1000),
        ("subscription-types-enabled", "Shared", ["Shared"]),
        ("backlog-quota-message-age", "limitTime=60 policy=producer_exception", QUOTA),
        ("publish-rate", '{"publishThrottlingRateInMsg":5}', RATE),
        ("permissions --entry=a/b", "consume", ["consume"]),
    ],
)
def test_a_policy_of_each_form_is_set_read_and_removed(cli, topic, level, policy, words, value):
    holder = topic if level == "topics" else topic.removeprefix("persistent://").rpartition("/")[0]
    before = cli.json(f"{level} policy list {holder}")
    cli(f"{level} policy set {holder} {policy} {words}")
    got = cli.json(f"{level} policy get {holder} {policy}")
    assert got.items() >= value.items() if isinstance(value, dict) else got == value
    assert cli.json(f"{level} policy list {holder}").keys() - before.keys() == {policy.split()[0]}
    cli(f"{level} policy remove {holder} {policy}")
    assert cli.json(f"{level} policy list {holder}") == before


def test_maps_with_routes_of_their_own_change_one_entry_at_a_time(server, cli, topic):
    namespace = server.new_namespace()
    for level, holder, policy, words in [
        ("namespaces", namespace, "properties", "a=b"),
        ("namespaces", namespace, "subscription-permissions", "alice bob"),
        ("topics", topic, "subscription-rates", "dispatchThrottlingRateInMsg=5"),
    ]:
        assert "--entry" in cli.refusal(f"{level} policy set {holder} {policy} {words}")
        for key in ["s", "other"]:
            cli(f"{level} policy set {holder} {policy} --entry {key} {words}")
        cli(f"{level} policy remove {holder} {policy} --entry other")
        assert list(cli.json(f"{level} policy list {holder}")[policy]) == ["s"]
        assert words in cli(f"{level} policy get {holder} {policy} --entry s")


def test_a_wrong_policy_changes_nothing_and_the_error_says_what_would_do(server, cli):
    namespace = server.new_namespace(messageTTL=60)
    topic, policy = f"{namespace}/t", f"namespaces policy set {namespace}"
    assert "retentionSizeInMB=" in cli.refusal(f"{policy} retention retentionTimeInMinutes=5 retentionSizeInMb=5")
    assert "write NUMBER" in cli.refusal(f"{policy} message-ttl 1.5")
    assert "write NUMBER" in cli.refusal(f"{policy} message-ttl")
    assert "Invalid value for message TTL" in cli.refusal(f"{policy} message-ttl -5")
    assert "message-ttl" in cli.refusal(f"{policy} message-tll 5")
    assert "cannot be removed" in cli.refusal(f"namespaces policy remove {namespace} encryption-required")
    listed = cli.rows("namespaces policy list", namespace)
    assert listed == [["POLICY", "VALUE"], ["message-ttl", "60"], ["replication", "standalone"]]
    cli("topics create", topic)
    assert cli("topics policy get", topic, "message-ttl") == "(not set)\n"
    assert cli("topics policy get --applied", topic, "message-ttl") == "60\n"
    unsafe = attempt(
        *policy.split(),
        "persistence",
        '{"bookkeeperEnsemble": 2, "bookkeeperWriteQuorum": 2, "bookkeeperAckQuorum": 1}',
        cli.flag,
    )
    assert (unsafe.returncode, unsafe.stderr[:9]) == (0, "warning: ")
    names = [row[0] for row in cli.rows("namespaces policy list --all", namespace)]
    assert len(names) == len(set(names)) > 30


def test_a_server_that_is_not_there_is_named():
    (port,) = spare_ports(1)
    error = refusal("tenants", "list", "--admin-url", f"http://127.0.0.1:{port}")
    assert f"no answer from 127.0.0.1:{port}" in error
    assert "--admin-url" in error


def test_bash_completes_a_command_and_the_other_shells_get_their_scripts():
    ask = 'COMP_WORDS=(geminga topics te); COMP_CWORD=2; _geminga geminga te topics; echo "${COMPREPLY[@]}"'
    script = geminga("completion", "bash") + ask
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout == "terminate\n"
    assert geminga("completion", "zsh").startswith("#compdef geminga")
    assert "complete -c geminga" in geminga("completion", "fish")
