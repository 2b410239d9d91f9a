"""Stream topics in their object store, and what they cost."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from rig import kafka
from rig.binary import geminga, refusal
from rig.kafka_traffic import KafkaTraffic
from rig.standalone import Standalone
from rig.waiting import until

BRISK = ["--stream-collect-interval", "200ms", "--stream-flush-interval", "20ms"]


def test_records_in_s3_outlive_a_kill_and_go_with_their_retention_or_topic(tmp_path, s3):
    with closing(Standalone(tmp_path, *s3.flags, *BRISK)) as server:
        server.wait()
        bootstrap, sent = server.kafka_bootstrap, kafka.numbered(300)
        expiring, deleted = kafka.create_topic(bootstrap), kafka.create_topic(bootstrap)
        for topic in (expiring, deleted):
            kafka.produce(bootstrap, topic, sent)
        server.process.stop()
        server.start()
        assert [record.value() for record in kafka.read(bootstrap, expiring, 300)] == sent

        admin, before = kafka.make_admin(bootstrap), s3.names("wal")
        entry = ConfigEntry("retention.ms", "1", incremental_operation=AlterConfigOpType.SET)
        kafka.outcome(admin.incremental_alter_configs([ConfigResource("topic", expiring, incremental_configs=[entry])]))
        until("the expired objects are gone", lambda: len(s3.names("wal")) < len(before))
        assert [record.value() for record in kafka.read(bootstrap, deleted, 300)] == sent
        kafka.outcome(admin.delete_topics([deleted]))
        until("the rest are gone", lambda: not s3.names("wal"))


def test_a_topic_changes_its_wal_under_idempotent_producers(own_server):
    topic = kafka.create_topic(own_server.kafka_bootstrap)
    with KafkaTraffic(own_server.kafka_bootstrap, topic) as traffic:
        for kind in ["bookies", "objects"] * 3:
            geminga("streams", "set", topic, f"geminga.wal={kind}", "--admin-url", own_server.admin_url)
            traffic.progress()


def test_s3_without_a_key_is_refused_at_the_start(tmp_path):
    flags = ["--data-dir", tmp_path, "--port", 0, "--http-port", 0, "--kafka-port", 0]
    flags += ["--object-store", "s3://bucket", "--s3-endpoint", "http://127.0.0.1:1"]
    assert "either an access key" in refusal("standalone", *flags)


def test_each_engine_is_billed_for_its_own_traffic_and_storage(new_cluster, tmp_path):
    new_cluster.up("--bookies-per-zone", 1)
    bootstrap, prices = new_cluster.kafka_bootstrap, tmp_path / "prices.toml"
    prices.write_text(geminga("cost", "--show-prices").replace("cross_zone_gb = 0.02", "cross_zone_gb = 7"))
    topic, streamer = kafka.create_topic(bootstrap), kafka.make_producer(bootstrap, "app,zone_id=b")
    publisher = new_cluster.producer(new_cluster.new_topic())

    def send():
        publisher.send(bytes(100_000))
        kafka.deliver(streamer, topic, [bytes(100_000)])

    def billed():
        flags = ["--over", "2s", "--prices", prices, "--admin-url", new_cluster.admin_url, "--json"]
        with ThreadPoolExecutor(1) as pool:
            asking = pool.submit(geminga, "cost", *flags)
            while not asking.done():
                send()
        answer = json.loads(asking.result())
        return answer if min(answer["counted"][name] for name in ["puts", "bookie_bytes_across"]) else None

    send()
    answer = until("both engines are seen at work", billed)
    ledger, stream = ({item["name"]: item for item in bill["items"]} for bill in answer["bills"])
    assert ledger["cross_zone"]["cost"] == 7 * ledger["cross_zone"]["amount"] > 0
    assert ledger["disks"]["amount"] * 1e9 >= 3 * 100_000
    assert ledger["objects"]["amount"] == 0
    assert stream["cross_zone"]["cost"] == stream["disks"]["cost"] == 0
    assert stream["objects"]["amount"] * 1e9 >= 100_000
    assert stream["puts"]["cost"] > 0

    prices.write_text("cross_zone_gb = -1")
    assert "missing field `disk_gb_month`" in refusal("cost", "--prices", prices)
