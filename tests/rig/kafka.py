"""Kafka's clients, from librdkafka. `options` are its settings, such as those of `signed_in`."""

import uuid
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from rig.waiting import PATIENCE_SECONDS, until

# Quiet, and quick to try again.
BRISK = {"log_level": 2, "retry.backoff.ms": 20, "reconnect.backoff.ms": 20, "reconnect.backoff.max.ms": 500}
# For a topic whose test has no use for the object store's 200 ms.
ON_BOOKIES = {"geminga.wal": "bookies"}


def signed_in(namespace, token="none"):
    """The options that choose a namespace, without TLS."""
    return {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.username": namespace,
        "sasl.password": token,
    }


def make_admin(bootstrap, **options):
    """Keep it for as long as its futures."""
    return AdminClient({"bootstrap.servers": bootstrap} | BRISK | options)


def make_producer(bootstrap, client_id="test", **options):
    usual = {"bootstrap.servers": bootstrap, "client.id": client_id, "enable.idempotence": True}
    return Producer(usual | BRISK | options)


def make_consumer(bootstrap, group="unused", **options):
    """One that starts at the first record, and commits only when it is told to."""
    usual = {"group.id": group, "auto.offset.reset": "earliest", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
    return Consumer({"bootstrap.servers": bootstrap, "check.crcs": True} | usual | BRISK | options)


def outcome(futures):
    """The result of an admin call about one thing."""
    [future] = futures.values()
    return future.result(PATIENCE_SECONDS)


def failure(futures):
    """The KafkaError of an admin call about one thing, which must fail."""
    try:
        result = outcome(futures)
    except KafkaException as error:
        return error.args[0]
    raise AssertionError(f"it gave {result!r}")


def new_name():
    return f"t{uuid.uuid4().hex[:8]}"


def create_topic(bootstrap, partitions=1, name=None, config=None, **options):
    name, admin = name or new_name(), make_admin(bootstrap, **options)
    outcome(admin.create_topics([NewTopic(name, partitions, config=config or {})]))
    return name


def deliver(producer, topic, records):
    """Sends values, or dictionaries of `produce`'s arguments. Returns each one's report, in the order of arrival."""
    reports = []
    for record in records:
        arguments = record if isinstance(record, dict) else {"value": record}
        producer.produce(topic, on_delivery=lambda _, report: reports.append(report), **arguments)
    assert producer.flush(PATIENCE_SECONDS) == 0
    return reports


def produce(bootstrap, topic, records, **options):
    """As `deliver`, from a new producer. All must be stored."""
    producer = make_producer(bootstrap, **options)
    # Until it knows its brokers, librdkafka asks for a producer's id only twice a second.
    producer.list_topics(topic, PATIENCE_SECONDS)
    reports = deliver(producer, topic, records)
    assert [report.error() for report in reports if report.error()] == []
    return reports


def take(consumer, count):
    """Its next records."""
    records = []

    def has_all():
        for record in consumer.consume(count - len(records), 0.05):
            assert not record.error(), record.error()
            records.append(record)
        return len(records) == count

    until(f"{count} records have arrived", has_all)
    return records


def read(bootstrap, topic, count, partitions=(0,), offset=OFFSET_BEGINNING, **options):
    """That many records, without a group."""
    with closing(make_consumer(bootstrap, **options)) as consumer:
        consumer.assign([TopicPartition(topic, partition, offset) for partition in partitions])
        return take(consumer, count)


def consume(bootstrap, topic, group, count, **options):
    """That many records as a member of the group, which commits them."""
    with closing(make_consumer(bootstrap, group, **options)) as consumer:
        consumer.subscribe([topic])
        records = take(consumer, count)
        consumer.commit(asynchronous=False)
        return records


def numbered(count, start=0):
    return [b"%d" % number for number in range(start, start + count)]
