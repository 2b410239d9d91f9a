"""Kafka's protocol by hand, for what librdkafka will not send. It uses the old versions, whose lengths are fixed."""

import socket
import struct

from rig.disks import crc32c
from rig.waiting import PATIENCE_SECONDS
from rig.wire import varint

PRODUCE, FETCH, LIST_OFFSETS, METADATA, SASL_HANDSHAKE, API_VERSIONS = 0, 1, 2, 3, 17, 18
INIT_PRODUCER_ID, SASL_AUTHENTICATE = 22, 36


def text(value):
    return struct.pack(">h", len(value)) + value.encode()


def blob(data):
    return struct.pack(">i", len(data)) + data


def frame(key, version, body=b"", correlation_id=7):
    return blob(struct.pack(">hhi", key, version, correlation_id) + text("by-hand") + body)


def batch(*values, producer=(-1, -1, -1), attributes=0, count=None, records=None):
    """`producer` is its id, its epoch and the first sequence number."""
    fields = [
        b"\0\0" + varint(2 * n) + b"\1" + varint(2 * len(value)) + value + b"\0" for n, value in enumerate(values)
    ]
    records = b"".join(varint(2 * len(record)) + record for record in fields) if records is None else records
    count = len(values) if count is None else count
    checked = struct.pack(">hiqqqhii", attributes, count - 1, 1, 1, *producer, count) + records
    return bytes(8) + blob(struct.pack(">ibI", 0, 2, crc32c(checked)) + checked)


def produce_frame(topic, records, partition=0, acks=-1, correlation_id=7):
    body = struct.pack(">hhii", -1, acks, 30_000, 1) + text(topic) + struct.pack(">ii", 1, partition) + blob(records)
    return frame(PRODUCE, 8, body, correlation_id)


class Connection:
    def __init__(self, bootstrap):
        host, _, port = bootstrap.split(",")[0].rpartition(":")
        self.socket = socket.create_connection((host, int(port)), PATIENCE_SECONDS)
        self.incoming = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.incoming.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def receive(self):
        """A response after its length, or None if the server has hung up."""
        length = self.incoming.read(4)
        return self.incoming.read(int.from_bytes(length)) if length else None

    def call(self, key, version, body=b""):
        """The response after its header."""
        self.send(frame(key, version, body))
        return self.receive()[4:]

    def receipt(self):
        """The correlation id, error code, offset and error message of a response to `produce_frame`."""
        response = self.receive()
        correlation_id, _, name_length = struct.unpack_from(">iih", response)
        _, _, error, offset, _, _, _, length = struct.unpack_from(">iihqqqih", response, 10 + name_length)
        return correlation_id, error, offset, response[50 + name_length :][: max(length, 0)].decode()

    def produce(self, topic, records, **options):
        self.send(produce_frame(topic, records, **options))
        return self.receipt()[1:]

    def new_producer(self):
        _, error, producer_id, epoch = struct.unpack(">ihqh", self.call(INIT_PRODUCER_ID, 1, struct.pack(">hi", -1, 0)))
        assert (error, epoch) == (0, 0)
        return producer_id
