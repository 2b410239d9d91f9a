"""Pulsar's binary protocol by hand, for what the official client will not send."""

import socket
import struct

from rig.disks import crc32c
from rig.waiting import PATIENCE_SECONDS

CONNECT, CONNECTED, SUBSCRIBE, PRODUCER, SEND, SEND_RECEIPT, SEND_ERROR, MESSAGE, ACK, FLOW = range(2, 12)
SUCCESS, ERROR, CLOSE_PRODUCER, PRODUCER_SUCCESS, PING, ACK_RESPONSE = 13, 14, 15, 17, 18, 38
GET_SCHEMA, GET_SCHEMA_RESPONSE, AUTH_CHALLENGE, AUTH_RESPONSE = range(34, 38)
CLOSE_CONSUMER, PONG, LOOKUP, LOOKUP_RESPONSE = 16, 19, 23, 24
AUTHENTICATION_ERROR, AUTHORIZATION_ERROR, TOO_MANY_REQUESTS = 3, 4, 14


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def encode(fields):
    """A protobuf message from field numbers and values: integers, text, bytes, or dictionaries of the same kind."""
    out = b""
    for number, value in fields.items():
        if isinstance(value, int):
            out += varint(number << 3) + varint(value)
        else:
            data = encode(value) if isinstance(value, dict) else value if isinstance(value, bytes) else value.encode()
            out += varint(number << 3 | 2) + varint(len(data)) + data
    return out


def decode(data):
    """Field numbers and their last values, as integers or bytes."""

    def take_varint():
        nonlocal data
        length = next(i for i, byte in enumerate(data) if byte < 0x80) + 1
        digits, data = data[:length], data[length:]
        return sum((byte & 0x7F) << 7 * i for i, byte in enumerate(digits))

    fields = {}
    while data:
        key, value = take_varint(), take_varint()
        if key & 7 == 2:
            value, data = data[:value], data[value:]
        fields[key >> 3] = value
    return fields


def sized(data):
    return struct.pack(">I", len(data)) + data


def frame(kind, fields, after=b""):
    return sized(sized(encode({1: kind, kind: fields})) + after)


def send_frame(sequence_id, payload, checksum_error=0):
    """A message from producer 1."""
    covered = sized(encode({1: "by-hand", 2: sequence_id, 3: 1})) + payload
    checksum = struct.pack(">HI", 0x0E01, crc32c(covered) ^ checksum_error)
    return frame(SEND, {1: 1, 2: sequence_id}, checksum + covered)


class Connection:
    def __init__(self, port, tls=None, source="127.0.0.1"):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS, (source, 0))
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self.input = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.input.close()
        self.socket.close()

    def write(self, data):
        self.socket.sendall(data)

    def next(self):
        """The kind and the fields of the next command, or None for both if the server has closed the connection."""
        try:
            body = self.input.read(int.from_bytes(self.input.read(4), "big"))
        except ConnectionResetError:
            body = b""
        if not body:
            return None, None
        command = decode(body[4 : 4 + int.from_bytes(body[:4], "big")])
        return command[1], decode(command.get(command[1], b""))

    def read(self, expected):
        """The fields of the next command, which must be of this kind."""
        kind, fields = self.next()
        while kind == PING:
            kind, fields = self.next()
        assert kind == expected, fields
        return fields

    def greet(self, protocol_version=20):
        self.write(frame(CONNECT, {1: "by-hand", 4: protocol_version}))
        return self.read(CONNECTED)

    def sign_in(self, token, can_refresh=False):
        """The kind and the fields of the answer."""
        credentials = {3: token, 5: "token"} if token else {}
        self.write(frame(CONNECT, {1: "by-hand", 4: 20, 10: {1: int(can_refresh)}} | credentials))
        return self.next()

    def open_producer(self, topic):
        self.write(frame(PRODUCER, {1: topic, 2: 1, 3: 1, 4: "by-hand"}))
        return self.read(PRODUCER_SUCCESS)

    def wait_closed(self):
        """Returns once the server has closed the connection, and raises if it never does."""
        while self.next()[0] is not None:
            continue
