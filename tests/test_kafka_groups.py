"""Consumer groups, with librdkafka."""

from contextlib import ExitStack, closing

import pytest
from confluent_kafka import (
    OFFSET_INVALID,
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    TopicPartition,
)

from rig.kafka import (
    ON_BOOKIES,
    consume,
    create_topic,
    failure,
    make_admin,
    make_consumer,
    new_name,
    numbered,
    outcome,
    produce,
    signed_in,
    take,
)
from rig.waiting import PATIENCE_SECONDS, until


class Member:
    """A consumer in the group that has its topic's name, which notes what is taken from it."""

    def __init__(self, bootstrap, topic, **options):
        self.consumer = make_consumer(bootstrap, topic, **{"heartbeat.interval.ms": 100} | options)
        self.revoked, self.errors = [], []
        self.consumer.subscribe([topic], on_revoke=lambda _, taken: self.revoked.extend(it.partition for it in taken))

    def partitions(self):
        """Polls, and expects no record."""
        if message := self.consumer.poll(0.02):
            assert message.error(), message.value()
            self.errors.append(message.error())
        return {it.partition for it in self.consumer.assignment()}

    def failure(self):
        try:
            until("the consumer fails", lambda: (self.partitions(), self.errors)[1])
        except KafkaException as error:
            return error.args[0]
        return self.errors[0]

    def close(self):
        self.consumer.close()


@pytest.fixture
def join():
    with ExitStack() as members:
        yield lambda *args, **options: members.enter_context(closing(Member(*args, **options)))


def settle(count, *members):
    until(f"each member has {count} partitions", lambda: {len(member.partitions()) for member in members} == {count})


def committed(bootstrap, group, **options):
    admin = make_admin(bootstrap, **options)
    offsets = outcome(admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])).topic_partitions
    return {(it.topic, it.partition): it.offset for it in offsets}


def reset(admin, topic, offset):
    """The code of the error, if the group of that name cannot be moved."""
    wanted = ConsumerGroupTopicPartitions(topic, [TopicPartition(topic, 0, offset)])
    try:
        error = outcome(admin.alter_consumer_group_offsets([wanted])).topic_partitions[0].error
    except KafkaException as refusal:
        error = refusal.args[0]
    return error and error.code()


def values(records):
    return [record.value() for record in records]


@pytest.mark.parametrize(("assignor", "revoked"), [("range", 4), ("cooperative-sticky", 2)])
def test_members_share_partitions_and_take_over_at_the_last_commit(server, join, assignor, revoked):
    bootstrap, options = server.kafka_bootstrap, {"partition.assignment.strategy": assignor}
    topic = create_topic(bootstrap, 4, config=ON_BOOKIES)

    def send(value):
        produce(bootstrap, topic, [{"value": value, "partition": partition} for partition in range(4)])

    send(b"early")
    first = join(bootstrap, topic, **options)
    take(first.consumer, 4)
    first.consumer.commit(asynchronous=False)
    second = join(bootstrap, topic, **options)
    settle(2, first, second)
    assert first.partitions() | second.partitions() == {0, 1, 2, 3}
    assert len(first.revoked) == revoked

    send(b"late")
    assert values(take(first.consumer, 2) + take(second.consumer, 2)) == [b"late"] * 4
    uncommitted = first.partitions()
    second.consumer.commit(asynchronous=False)
    first.close()
    assert {(it.partition(), it.value()) for it in take(second.consumer, 2)} == {(it, b"late") for it in uncommitted}


def test_a_static_member_is_replaced_without_a_rebalance_and_removed_when_its_session_ends(server, join):
    bootstrap, static = server.kafka_bootstrap, {"group.instance.id": "one", "session.timeout.ms": 3000}
    topic = create_topic(bootstrap, 2)
    other, first = join(bootstrap, topic), join(bootstrap, topic, **static)
    settle(1, other, first)
    other.revoked.clear()
    second = join(bootstrap, topic, **static)
    settle(1, other, second)
    assert "fenced" in first.failure().str()
    assert other.revoked == []

    second.close()
    settle(2, other)


def test_groups_are_listed_described_reset_and_deleted(server, join):
    bootstrap, admin = server.kafka_bootstrap, make_admin(server.kafka_bootstrap)
    topic = create_topic(bootstrap, config=ON_BOOKIES)
    member = join(bootstrap, topic, **{"client.id": "reader"})
    settle(1, member)

    def listed(**options):
        return topic in [it.group_id for it in admin.list_consumer_groups(**options).result(PATIENCE_SECONDS).valid]

    assert listed(states={ConsumerGroupState.STABLE})
    assert not listed(states={ConsumerGroupState.EMPTY})
    group = outcome(admin.describe_consumer_groups([topic]))
    assert (group.state, group.partition_assignor) == (ConsumerGroupState.STABLE, "range")
    [described] = group.members
    assert (described.client_id, described.assignment.topic_partitions) == ("reader", [TopicPartition(topic, 0)])
    assert reset(admin, topic, 2) == KafkaError.UNKNOWN_MEMBER_ID
    assert failure(admin.delete_consumer_groups([topic])).code() == KafkaError.NON_EMPTY_GROUP

    member.close()
    produce(bootstrap, topic, numbered(3))
    assert reset(admin, topic, 2) is None
    assert values(consume(bootstrap, topic, topic, 1)) == [b"2"]
    outcome(admin.delete_consumer_groups([topic]))
    assert not listed()
    assert committed(bootstrap, topic) == {}


def test_an_offset_belongs_to_one_namespace_and_to_one_topic_of_its_name(server):
    bootstrap, topic, namespace = server.kafka_bootstrap, new_name(), server.new_namespace()
    ours, admin = signed_in(namespace), make_admin(bootstrap)
    for options in [{}, ours]:
        create_topic(bootstrap, name=topic, **options)
    with closing(make_consumer(bootstrap, topic)) as consumer:
        consumer.commit(offsets=[TopicPartition(topic, 0, 5, metadata="ünë")], asynchronous=False)
        [offset] = consumer.committed([TopicPartition(topic, 0)])
        assert (offset.offset, offset.metadata) == (5, "ünë")
        assert committed(bootstrap, topic, **ours) == {}

        outcome(admin.delete_topics([topic]))
        create_topic(bootstrap, name=topic)
        assert consumer.committed([TopicPartition(topic, 0)])[0].offset == OFFSET_INVALID
        assert committed(bootstrap, topic) == {}


def test_a_consumer_that_asks_for_the_new_protocol_is_told_that_there_is_none(server):
    topic = create_topic(server.kafka_bootstrap)
    with closing(make_consumer(server.kafka_bootstrap, topic, **{"group.protocol": "consumer"})) as consumer:
        consumer.subscribe([topic])
        error = consumer.poll(PATIENCE_SECONDS).error()
        assert error.code() == KafkaError._FATAL
        assert "version not supported" in error.str()


def test_only_a_role_that_may_consume_has_groups(secure_server, join):
    secure_server.start()
    bootstrap = secure_server.kafka_bootstrap
    admin, writer, reader = (secure_server.sasl(role, "shop/orders") for role in ["admin", "writer", "reader"])
    topic = create_topic(bootstrap, config=ON_BOOKIES, **admin)
    produce(bootstrap, topic, numbered(1), **writer)
    consume(bootstrap, topic, topic, 1, **reader)

    intruder = make_admin(bootstrap, **writer)
    assert join(bootstrap, topic, **writer).failure().code() == KafkaError.GROUP_AUTHORIZATION_FAILED
    assert reset(intruder, topic, 0) == KafkaError.GROUP_AUTHORIZATION_FAILED
    assert failure(intruder.delete_consumer_groups([topic])).code() == KafkaError.GROUP_AUTHORIZATION_FAILED
    assert intruder.list_consumer_groups().result(PATIENCE_SECONDS).valid == []
    assert committed(bootstrap, topic, **reader) == {(topic, 0): 1}


def test_a_group_outlives_its_coordinator_without_a_rebalance(new_cluster, join):
    cluster = new_cluster
    cluster.up("--bookies-per-zone", 1, "--metastores", 1)
    bootstrap, admin = cluster.kafka_bootstrap, make_admin(cluster.kafka_bootstrap)
    topic = create_topic(bootstrap)
    produce(bootstrap, topic, numbered(3))
    member = join(bootstrap, topic)
    take(member.consumer, 3)
    member.consumer.commit(asynchronous=False)

    port = outcome(admin.describe_consumer_groups([topic])).coordinator.port
    [coordinator] = [node for node in cluster.nodes(role="broker") if any(str(port) in arg for arg in node["argv"])]
    cluster.kill([coordinator])
    produce(bootstrap, topic, numbered(2, 3))
    assert values(take(member.consumer, 2)) == numbered(2, 3)
    assert member.consumer.committed([TopicPartition(topic, 0)], PATIENCE_SECONDS)[0].offset == 3
    member.consumer.commit(asynchronous=False)
    assert (committed(bootstrap, topic), member.revoked) == ({(topic, 0): 5}, [])
