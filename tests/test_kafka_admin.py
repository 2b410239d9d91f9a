"""Administering topics with librdkafka."""

import pytest
from confluent_kafka import KafkaError, TopicCollection, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, NewTopic

from rig import kafka
from rig.kafka import ON_BOOKIES, create_topic, failure, numbered, outcome, produce, read
from rig.waiting import PATIENCE_SECONDS


@pytest.fixture
def admin(server):
    return kafka.make_admin(server.kafka_bootstrap)


def described(admin, topic):
    return outcome(admin.describe_topics(TopicCollection([topic])))


def own_settings(admin, topic):
    entries = outcome(admin.describe_configs([ConfigResource("topic", topic)]))
    return {name: entry.value for name, entry in entries.items() if not entry.is_default}


def test_a_topic_that_is_made_again_is_another_topic(server, admin):
    bootstrap = server.kafka_bootstrap
    topic = create_topic(bootstrap, config=ON_BOOKIES)
    assert failure(admin.create_topics([NewTopic(topic, 1)])).code() == KafkaError.TOPIC_ALREADY_EXISTS
    produce(bootstrap, topic, numbered(3))
    first_id = str(described(admin, topic).topic_id)

    outcome(admin.delete_topics([topic]))
    assert topic not in admin.list_topics(timeout=PATIENCE_SECONDS).topics
    assert failure(admin.delete_topics([topic])).code() == KafkaError.UNKNOWN_TOPIC_OR_PART
    outcome(admin.create_topics([NewTopic(topic, 1, replication_factor=3, config=ON_BOOKIES)]))
    assert str(described(admin, topic).topic_id) != first_id
    assert produce(bootstrap, topic, [b"again"])[0].offset() == 0


@pytest.mark.parametrize(
    ("topic", "code", "words"),
    [
        (NewTopic("a/b", 1), KafkaError.TOPIC_EXCEPTION, "letters, digits"),
        (NewTopic("wide", 20_001), KafkaError.INVALID_PARTITIONS, "1 to 20000"),
        (NewTopic("keyed", 1, config={"cleanup.policy": "compact"}), KafkaError.INVALID_CONFIG, "no key compaction"),
        (NewTopic("odd", 1, config={"retention.msec": "1"}), KafkaError.INVALID_CONFIG, "retention.ms"),
        (NewTopic("placed", 1, replica_assignment=[[1]]), KafkaError.INVALID_REPLICA_ASSIGNMENT, "every broker"),
    ],
    ids=lambda value: getattr(value, "topic", ""),
)
def test_a_topic_that_cannot_be_is_refused_with_the_reason(admin, topic, code, words):
    error = failure(admin.create_topics([topic]))
    assert error.code() == code
    assert words in error.str()
    assert topic.topic not in admin.list_topics(timeout=PATIENCE_SECONDS).topics


def test_partitions_are_added_and_a_trial_changes_nothing(server, admin):
    outcome(admin.create_topics([NewTopic("trial", 1)], validate_only=True))
    assert "trial" not in admin.list_topics(timeout=PATIENCE_SECONDS).topics
    topic = create_topic(server.kafka_bootstrap, 2, config=ON_BOOKIES)
    outcome(admin.create_partitions([NewPartitions(topic, 9)], validate_only=True))
    outcome(admin.create_partitions([NewPartitions(topic, 4)]))
    assert failure(admin.create_partitions([NewPartitions(topic, 4)])).code() == KafkaError.INVALID_PARTITIONS
    assert len(described(admin, topic).partitions) == 4
    assert produce(server.kafka_bootstrap, topic, [{"partition": 3}])[0].offset() == 0


@pytest.mark.filterwarnings("ignore:alter_configs has been deprecated")
def test_settings_change_together_or_not_at_all(server, admin):
    topic = create_topic(server.kafka_bootstrap, config={"retention.ms": "5000000"})

    def change(*pairs, **options):
        operations = {True: AlterConfigOpType.DELETE, False: AlterConfigOpType.SET}
        entries = [ConfigEntry(name, value, incremental_operation=operations[value is None]) for name, value in pairs]
        return admin.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=entries)], **options)

    outcome(change(("retention.bytes", "70")))
    outcome(change(("retention.bytes", "80"), validate_only=True))
    assert failure(change(("retention.ms", None), ("geminga.wal", "tape"))).code() == KafkaError.INVALID_CONFIG
    assert own_settings(admin, topic) == {"retention.ms": "5000000", "retention.bytes": "70"}
    outcome(change(("retention.ms", None)))
    assert own_settings(admin, topic) == {"retention.bytes": "70"}
    outcome(admin.alter_configs([ConfigResource("topic", topic, set_config=ON_BOOKIES)]))
    assert own_settings(admin, topic) == ON_BOOKIES


def test_deleted_records_are_not_read(server, admin):
    bootstrap = server.kafka_bootstrap
    topic = create_topic(bootstrap, config=ON_BOOKIES)
    produce(bootstrap, topic, numbered(10))
    assert outcome(admin.delete_records([TopicPartition(topic, 0, 4)])).low_watermark == 4
    assert failure(admin.delete_records([TopicPartition(topic, 0, 11)])).code() == KafkaError.OFFSET_OUT_OF_RANGE
    assert [record.value() for record in read(bootstrap, topic, 6, offset=0)] == numbered(6, start=4)
    assert outcome(admin.delete_records([TopicPartition(topic, 0, -1)])).low_watermark == 10


def test_the_cluster_is_described(server, admin):
    cluster = admin.describe_cluster().result(PATIENCE_SECONDS)
    [broker] = cluster.nodes
    assert (f"{broker.host}:{broker.port}", cluster.controller.id) == (server.kafka_bootstrap, broker.id)
    assert cluster.cluster_id == "public.default"
