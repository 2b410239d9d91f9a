"""What no Kafka client should send, and what an idempotent producer is told."""

import gzip
import struct

import pytest
from confluent_kafka import KafkaError

from rig import kafka_wire as wire
from rig.kafka import ON_BOOKIES, create_topic, read
from rig.kafka_wire import Connection, batch, blob, frame, produce_frame, text
from rig.probes import metrics

VIOLATIONS = "geminga_kafka_protocol_violations_total"
HUGE = struct.pack(">i", 2**31 - 1)


@pytest.fixture
def connection(server):
    with Connection(server.kafka_bootstrap) as connection:
        yield connection


@pytest.fixture
def topic(server):
    return create_topic(server.kafka_bootstrap, config=ON_BOOKIES)


BAD_FRAMES = {
    "empty": bytes(6),
    "http": b"GET / HTTP/1.1\r\n\r\n",
    "tls": b"\x16\x03\x01\x02\x00\x01\x00",
    "2 GiB": HUGE + bytes(2),
    "negative length": struct.pack(">ih", -5, wire.METADATA),
    "unknown request": frame(999, 0),
    "a transaction's request": frame(26, 0),
    "future version": frame(wire.METADATA, 99),
    "old record format": frame(wire.PRODUCE, 2, struct.pack(">hii", 1, 0, 0)),
    "2 billion topics": frame(wire.METADATA, 1, HUGE),
    "4 billion topics": frame(wire.METADATA, 9, b"\0\xff\xff\xff\xff\x0f"),
    "2 billion partitions": frame(wire.PRODUCE, 3, struct.pack(">hhii", -1, 1, 0, 1) + text("t") + HUGE),
    "too many real topics": frame(wire.METADATA, 1, struct.pack(">i", 100_001) + text("") * 100_001),
    "cut short": frame(wire.FETCH, 4, bytes(10)),
    "not text": frame(wire.METADATA, 1, struct.pack(">ih", 1, 2) + b"\xff\xfe"),
}


@pytest.mark.parametrize("name", BAD_FRAMES)
def test_a_bad_frame_ends_only_its_own_connection(server, connection, name):
    before = metrics(server.admin_url)[VIOLATIONS]
    connection.new_producer()
    with Connection(server.kafka_bootstrap) as offender:
        offender.send(BAD_FRAMES[name])
        assert offender.receive() is None
    assert metrics(server.admin_url)[VIOLATIONS] == before + 1
    connection.new_producer()


def test_what_came_before_a_bad_frame_is_answered(connection, topic):
    connection.send(produce_frame(topic, batch(b"a")) + BAD_FRAMES["cut short"] + produce_frame(topic, batch(b"b")))
    assert (connection.receipt(), connection.receive()) == ((7, 0, 0, ""), None)


def test_a_client_from_the_future_is_told_which_versions_to_use(connection):
    response = connection.call(wire.API_VERSIONS, 99, b"who knows")
    assert struct.unpack_from(">h", response) == (KafkaError.UNSUPPORTED_VERSION,)
    assert (wire.API_VERSIONS, 0, 4) in struct.iter_unpack(">hhh", response[6:])
    assert connection.call(wire.API_VERSIONS, 0)[:2] == bytes(2)


def test_a_bad_batch_is_refused_with_its_cause_and_takes_no_offset(connection, topic):
    good = batch(b"a", b"b")
    for records, options, code, words in [
        (good[:-1] + b"\1", {}, KafkaError.INVALID_MSG, "checksum"),
        (good[:-1], {}, KafkaError.INVALID_MSG, "as long as it says"),
        (b"", {}, KafkaError.INVALID_RECORD, "batches"),
        (good[:16] + b"\1" + good[17:], {}, KafkaError.INVALID_RECORD, "format"),
        (batch(b"a", count=2**31 - 1), {}, KafkaError.INVALID_RECORD, "malformed"),
        (batch(b"a", attributes=1), {}, KafkaError.INVALID_RECORD, "gzip"),
        (
            batch(b"a", attributes=1, records=gzip.compress(bytes(33 << 20))),
            {},
            KafkaError.MSG_SIZE_TOO_LARGE,
            "decomp",
        ),
        (batch(b"a", attributes=0x10), {}, KafkaError.INVALID_RECORD, "no transactions"),
        (good, {"acks": 2}, KafkaError.INVALID_REQUIRED_ACKS, "acks"),
        (good, {"partition": 1}, KafkaError.UNKNOWN_TOPIC_OR_PART, "partition"),
        (good, {"partition": -1}, KafkaError.UNKNOWN_TOPIC_OR_PART, "partition"),
    ]:
        error, offset, message = connection.produce(topic, records, **options)
        assert (error, offset) == (code, -1), message
        assert words in message
    assert connection.produce("../" + topic, good)[0] == KafkaError.TOPIC_EXCEPTION
    assert connection.produce(topic, good) == (0, 0, "")


def test_a_failure_without_acks_ends_the_connection(connection):
    connection.send(produce_frame("absent", batch(b"a"), acks=0))
    assert connection.receive() is None


def test_a_producers_retry_is_stored_once_and_a_gap_is_refused(server, connection, topic):
    producer = connection.new_producer()

    def send(epoch, sequence, *values):
        with Connection(server.kafka_bootstrap) as fresh:
            return fresh.produce(topic, batch(*values, producer=(producer, epoch, sequence)))[:2]

    assert [send(0, 0, b"a", b"b"), send(0, 2, b"c"), send(0, 0, b"a", b"b")] == [(0, 0), (0, 2), (0, 0)]
    assert send(0, 4, b"e") == (KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert [send(1, 0, b"d"), send(0, 3, b"x")] == [(0, 3), (KafkaError.INVALID_PRODUCER_EPOCH, -1)]
    assert [record.value() for record in read(server.kafka_bootstrap, topic, 4)] == [b"a", b"b", b"c", b"d"]


def test_the_first_sasl_handshake_takes_bare_credentials(server, connection):
    namespace = server.new_namespace()
    assert connection.call(wire.SASL_HANDSHAKE, 0, text("PLAIN"))[:2] == bytes(2)
    connection.send(blob(f"\0{namespace}\0secret".encode()))
    assert connection.receive() == b""
    assert namespace.replace("/", ".").encode() in connection.call(wire.METADATA, 2, bytes(4))


@pytest.mark.parametrize(
    ("credentials", "words"),
    [(b"\0alice\0x", b"tenant/namespace"), (b"\0public/absent\0x", b"public/absent"), (b"\xff", b"PLAIN")],
)
def test_sasl_says_what_is_wrong(connection, credentials, words):
    connection.call(wire.SASL_HANDSHAKE, 1, text("PLAIN"))
    response = connection.call(wire.SASL_AUTHENTICATE, 1, blob(credentials))
    assert struct.unpack_from(">h", response) == (KafkaError.SASL_AUTHENTICATION_FAILED,)
    assert words in response
    assert connection.receive() is None


def test_another_sasl_mechanism_is_told_of_plain(connection):
    response = connection.call(wire.SASL_HANDSHAKE, 1, text("SCRAM-SHA-256"))
    assert response == struct.pack(">hi", KafkaError.UNSUPPORTED_SASL_MECHANISM, 1) + text("PLAIN")
