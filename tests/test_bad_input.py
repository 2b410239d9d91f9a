"""Bad frames, names, quorums, settings and directories are refused by name, and harm nothing."""

import signal
import socket
import struct

import pytest

from rig import disks, wire
from rig.binary import refusal, spare_ports
from rig.messages import expect, payload, send
from rig.probes import resident_mb
from rig.service import persistence

FRAMES = {
    "four gigabytes": struct.pack(">II", 0xFFFF_FFF0, 8),
    "just over the limit": struct.pack(">II", 6 << 20, 8),
    "empty": struct.pack(">I", 0) * 2,
    "command longer than its frame": wire.sized(struct.pack(">I", 500) + b"\x08\x12"),
    "not protobuf": wire.sized(wire.sized(b"\xff" * 20)),
    "command without its body": wire.sized(wire.sized(wire.encode({1: wire.PRODUCER}))),
    "tls": b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
}


@pytest.mark.parametrize("greeted", [False, True], ids=["first", "later"])
@pytest.mark.parametrize("name", FRAMES)
def test_a_bad_frame_closes_its_own_connection_and_no_other(server, name, greeted):
    with wire.Connection(server.port) as bystander, wire.Connection(server.port) as offender:
        bystander.greet()
        bystander.open_producer(server.new_topic())
        if greeted:
            offender.greet()
        offender.write(FRAMES[name])
        offender.wait_closed()
        bystander.write(wire.send_frame(0, b"unharmed"))
        assert bystander.read(wire.SEND_RECEIPT)[2] == 0


def test_a_send_that_is_cut_short_stores_nothing(server):
    topic = server.new_topic()
    consumer = server.consumer(topic)
    with wire.Connection(server.port) as connection:
        connection.greet()
        connection.open_producer(topic)
        connection.write(wire.send_frame(0, payload(666, 100))[:-10])
        connection.socket.shutdown(socket.SHUT_WR)
        connection.wait_closed()
    server.producer(topic).send(payload(1))
    expect(consumer, [1])


def test_frames_that_promise_megabytes_and_never_come_take_no_memory(server):
    before = resident_mb(server.admin_url)
    connections = [wire.Connection(server.port) for _ in range(100)]
    for connection in connections:
        connection.greet()
        connection.write(struct.pack(">II", 5 << 20, 8))
    server.producer(server.new_topic()).send(b"unharmed")
    assert resident_mb(server.admin_url) - before < 100
    for connection in connections:
        connection.close()


def test_a_message_with_a_bad_checksum_is_refused_and_not_stored(server):
    topic = server.new_topic()
    consumer = server.consumer(topic)
    with wire.Connection(server.port) as connection:
        connection.greet()
        connection.open_producer(topic)
        connection.write(wire.send_frame(0, payload(666), checksum_error=1))
        error = connection.read(wire.SEND_ERROR)
        checksum_error = 9
        assert (error[2], error[3]) == (0, checksum_error)
        assert b"checksum" in error[4].lower()
        # The producer starts again, so that nothing it sent later is stored before the repeat.
        connection.read(wire.CLOSE_PRODUCER)
        connection.open_producer(topic)
        connection.write(wire.send_frame(0, payload(1)))
        assert connection.read(wire.SEND_RECEIPT)[2] == 0
    expect(consumer, [1])


def test_a_bad_topic_name_is_named(server):
    with wire.Connection(server.port) as connection:
        connection.greet()
        connection.write(wire.frame(wire.PRODUCER, {1: "persistent://public/no spaces/t", 2: 1, 3: 1}))
        assert b"no spaces" in connection.read(wire.ERROR)[3]


def test_a_bad_namespace_name_is_named(server):
    reply = server.request("PUT", "namespaces/public/no spaces")
    assert reply.status_code == 412
    assert "no spaces" in reply.json()["reason"]


@pytest.mark.parametrize("quorum", ["2-3-2", "3-2-3"])
def test_an_impossible_quorum_is_named_and_not_kept(server, quorum):
    path = f"namespaces/{server.new_namespace()}/persistence"
    reply = server.request("POST", path, persistence(quorum))
    assert reply.status_code == 400
    assert quorum in reply.json()["reason"]
    assert server.admin("GET", path) is None


def test_a_bad_setting_is_named_with_where_it_came_from(tmp_path):
    broker = ["broker", "--zone", "a", "--metastore", "127.0.0.1:1"]
    assert "quorum 2-3-2 is not valid" in refusal(*broker, "--default-quorum", "2-3-2")
    assert '"lots" for the variable GEMINGA_MAX_MESSAGE_SIZE' in refusal(
        *broker, env={"GEMINGA_MAX_MESSAGE_SIZE": "lots"}
    )
    config = tmp_path / "broker.toml"
    config.write_text("# ours\nhttp-prot = 8081\n")
    assert f'"http-prot" in {config}, line 2' in refusal(*broker, "--config", config)


def standalone_on(data_dir, *flags):
    port, http_port = spare_ports(2)
    return ["standalone", "--data-dir", data_dir, "--port", port, "--http-port", http_port, *flags]


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--max-linger", "1ms", "linger is 1ms, and must be 0s, or from 2ms to 100ms"),
        ("--max-linger", "101ms", "linger is 101ms, and must be 0s, or from 2ms to 100ms"),
        ("--scrub-rate", "1KiB", "--scrub-rate is 1024 bytes: use at least"),
    ],
)
def test_a_setting_out_of_range_is_refused_before_standalone_stores_anything(tmp_path, flag, value, cause):
    assert cause in refusal(*standalone_on(tmp_path, flag, value))
    assert not {"metastore", "bookie"} & {path.name for path in tmp_path.iterdir()}


def test_a_directory_in_use_is_refused_and_its_server_carries_on(server):
    assert f"{server.data_dir} is in use" in refusal(*standalone_on(server.data_dir))
    assert server.producer(server.new_topic()).send(b"unharmed").entry_id() == 0


def test_a_port_in_use_is_named(server, tmp_path):
    error = refusal("standalone", "--data-dir", tmp_path, "--port", server.port, "--http-port", 0)
    assert f"--port {server.port}" in error
    assert "in use" in error


@pytest.fixture
def stopped_dir(own_server):
    topic = own_server.new_topic()
    own_server.consumer(topic).close()
    send(own_server.producer(topic), range(10))
    own_server.disconnect()
    assert own_server.process.stop(signal.SIGTERM) == 0
    return own_server.data_dir


def test_another_clusters_directory_is_refused_untouched(stopped_dir):
    before = disks.fingerprint(stopped_dir)
    error = refusal(*standalone_on(stopped_dir, "--cluster", "elsewhere"))
    assert "elsewhere" in error.splitlines()[-1]
    assert disks.fingerprint(stopped_dir) == before


@pytest.mark.parametrize("role", ["metastore", "bookie"])
def test_a_directory_of_a_newer_format_is_refused_untouched(stopped_dir, role):
    disks.raise_versions(stopped_dir / role)
    before = disks.fingerprint(stopped_dir / role)
    assert "999" in refusal(*standalone_on(stopped_dir)).splitlines()[-1]
    assert disks.fingerprint(stopped_dir / role) == before
