"""Clients that take too much, or take their time, and the neighbours who must not notice."""

import resource
import socket
import struct
from contextlib import ExitStack, suppress

import pulsar
import pytest

from rig import wire
from rig.messages import payload
from rig.probes import metrics, resident_mb, status_of
from rig.waiting import PATIENCE_SECONDS, until


@pytest.fixture
def sockets():
    """Closes what it is given, and has room for thousands."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with ExitStack() as stack:
        yield stack.enter_context


def test_a_role_has_its_share_of_connections_and_lookups(secure_server, sockets):
    topic = secure_server.start("--max-connections=4", "--max-client-lookups=20")
    first, second = (sockets(secure_server.by_hand("writer")) for _ in range(2))
    kind, fields = sockets(wire.Connection(secure_server.port, secure_server.tls())).sign_in(
        secure_server.token("writer")
    )
    assert (kind, fields[2], fields[3]) == (
        wire.ERROR,
        wire.TOO_MANY_REQUESTS,
        b"a client may have 2 connections on this server",
    )
    first.write(b"".join(wire.frame(wire.LOOKUP, {1: topic, 2: number}) for number in range(400)))
    neighbour = sockets(secure_server.by_hand("reader"))
    neighbour.write(wire.frame(wire.LOOKUP, {1: topic, 2: 1}))
    assert 6 not in neighbour.read(wire.LOOKUP_RESPONSE)
    errors = [first.read(wire.LOOKUP_RESPONSE).get(6) for _ in range(400)]
    # A second's worth at once, and five more in their turn.
    assert 120 <= errors.count(None) < 400
    assert set(errors) == {None, wire.TOO_MANY_REQUESTS}
    second.close()

    def has_room():
        with wire.Connection(secure_server.port, secure_server.tls()) as another:
            return another.sign_in(secure_server.token("writer"))[0] == wire.CONNECTED

    until("the closed one no longer counts", has_room)


@pytest.mark.parametrize("own_server", [["--max-connections=10"]], indirect=True)
def test_connections_that_say_nothing_shut_nobody_out(own_server, sockets):
    http_port = int(own_server.admin_url.rpartition(":")[2])
    idle = {
        port: [sockets(socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)) for _ in range(2200)]
        for port in [own_server.port, http_port]
    }
    own_server.producer(own_server.new_topic()).send(payload(0))
    assert status_of(f"{own_server.admin_url}/ready") == 200
    assert [connections[0].recv(1) for connections in idle.values()] == [b"", b""]


def test_a_client_that_reads_no_answers_is_not_read_either_and_loses_none(own_server):
    pings, before = wire.frame(wire.PING, {}) * 100_000, resident_mb(own_server.admin_url)
    with wire.Connection(own_server.port) as connection:
        connection.greet()
        connection.socket.settimeout(3)
        sent = 0
        with suppress(TimeoutError):
            while sent < 200e6:
                sent += connection.socket.send(pings[sent % len(pings) :])
        assert sent < 100e6
        assert resident_mb(own_server.admin_url) < before + 50
        own_server.producer(own_server.new_topic()).send(payload(0))
        connection.socket.settimeout(PATIENCE_SECONDS)
        pong = wire.frame(wire.PONG, {})
        expected = pong * (sent * 100_000 // len(pings))
        assert connection.input.read(len(expected)).replace(wire.frame(wire.PING, {}), pong) == expected


@pytest.mark.parametrize("own_server", [["--message-memory=16MiB"]], indirect=True)
def test_frames_that_are_never_finished_give_their_memory_up(own_server, sockets):
    slow = [sockets(wire.Connection(own_server.port)) for _ in range(12)]
    for connection in slow:
        connection.greet()
        with suppress(OSError):
            connection.write(struct.pack(">I", 5_000_000) + bytes(4_000_000))
    producer = own_server.producer(own_server.new_topic())

    def evicted():
        producer.send(payload(0, 4_000_000))
        return metrics(own_server.admin_url)["geminga_broker_connections_rejected_total"] >= 8

    until("no more than fit are left", evicted)
    slow[0].wait_closed()
    assert "slow to finish a frame" in own_server.process.log()


def test_a_client_that_stops_reading_keeps_nothing_that_others_need(own_server):
    stuck, other = own_server.new_topic(), own_server.new_topic()
    asking = b"".join(wire.frame(39, {1: number, 2: stuck, 3: {1: "s", 3: b"", 4: 1}}) for number in range(150))
    with wire.Connection(own_server.port) as connection:
        connection.greet()
        connection.socket.settimeout(3)
        with suppress(TimeoutError):
            for _ in range(2000):
                connection.write(asking + wire.frame(wire.PING, {}) * 10_000)
        own_server.producer(other, schema=pulsar.schema.StringSchema()).send("served")
        assert "read nothing" not in own_server.process.log()


def test_large_requests_that_wait_their_turn_count_against_their_client(secure_server):
    topic = secure_server.start("--max-client-lookups=20")
    with secure_server.by_hand("stranger") as connection:
        # These use up four of the five seconds that a request may wait.
        connection.write(wire.frame(wire.LOOKUP, {1: topic, 2: 1}) * 100)
        connection.write(wire.frame(wire.LOOKUP, {1: "x" * 5_000_000, 2: 2}) * 10)
        reasons = [connection.read(wire.LOOKUP_RESPONSE)[7] for _ in range(110)]
    assert any(b"bytes of waiting requests" in reason for reason in reasons)


def test_answers_that_are_not_read_count_against_their_client(own_server, sockets):
    topic = own_server.new_topic()
    own_server.consumer(topic).close()
    own_server.producer(topic, compression_type=pulsar.CompressionType.ZSTD).send(bytes(60 << 20))
    request = f"GET /admin/v2/{topic.replace('://', '/')}/examinemessage HTTP/1.1\r\nHost: h\r\n\r\n".encode()

    def ask():
        connection = sockets(wire.Connection(int(own_server.admin_url.rpartition(":")[2])))
        connection.write(request)
        return connection, int(connection.input.readline().split()[1])

    connections, statuses = zip(*(ask() for _ in range(5)), strict=True)
    assert statuses == (200, 200, 200, 200, 429)
    connections[0].close()
    until("there is room again", lambda: ask()[1] == 200)
