"""Each role by itself, standalone, and the commands for a first try."""

import os
import signal
import subprocess

import pytest

from rig.binary import geminga, popen, refusal, spare_ports
from rig.messages import expect, send, take
from rig.probes import is_healthy, is_ready, status_of
from rig.service import Service


def test_roles_started_in_the_wrong_order_wait_say_so_and_then_serve(launch, tmp_path):
    meta, meta_http, bookie_http, pulsar_port, broker_http = spare_ports(5)
    common = ["--zone", "a", "--metastore", f"127.0.0.1:{meta}"]
    alone = ["--default-quorum", "1-1-1", "--min-fault-domains", 1]
    broker = launch("broker", *common, *alone, "--port", pulsar_port, "--http-port", broker_http, "--peer-port", 0)
    bookie = launch("bookie", *common, "--data-dir", tmp_path / "data/b", "--port", 0, "--http-port", bookie_http)
    for process, port in [(broker, broker_http), (bookie, bookie_http)]:
        process.until("it says what it waits for", lambda p=process: "waiting for the metastore" in p.log())
        answers = [status_of(f"http://127.0.0.1:{port}/{path}") for path in ["live", "metrics", "ready"]]
        assert answers == [200, 200, 503]
    service = Service(f"pulsar://127.0.0.1:{pulsar_port}", f"http://127.0.0.1:{broker_http}")
    assert service.request("GET", "tenants").status_code == 503

    config = tmp_path / "metastore.toml"
    config.write_text(f'zone = "a"\ncluster = "east"\nid = 1\npeers = ["1=127.0.0.1:{meta}"]\nport = {meta}\n')
    variables = {"GEMINGA_DATA_DIR": str(tmp_path / "data/m"), "GEMINGA_HTTP_PORT": str(meta_http)}
    metastore = launch("metastore", "--config", config, "--threads", 1, env=variables)
    bookie.until("the bookie is ready", lambda: is_ready(f"http://127.0.0.1:{bookie_http}"))
    broker.until("the broker is healthy", lambda: is_healthy(service.admin_url))
    try:
        assert service.admin("GET", "clusters") == ["east"]
        consumer = service.consumer("first")
        send(service.producer("first"), range(3))
        expect(consumer, range(3))
    finally:
        service.disconnect()
    for process in [broker, bookie, metastore]:
        assert process.stop(signal.SIGTERM) == 0
        assert "\x1b" not in process.log()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])
def test_a_node_that_still_waits_stops_cleanly_even_when_told_twice(launch, tmp_path, how):
    common = ["--zone", "a", "--metastore", f"127.0.0.1:{spare_ports(1)[0]}", "--port", 0, "--http-port", 0]
    for process in [
        launch("broker", *common, "--peer-port", 0),
        launch("bookie", *common, "--data-dir", tmp_path / "d"),
    ]:
        process.until("it has started", lambda process=process: "is starting" in process.log())
        process.child.send_signal(how)
        assert process.stop(how) == 0


def test_listening_everywhere_needs_an_address_to_advertise(tmp_path):
    flags = ["--data-dir", tmp_path, "--bind", "0.0.0.0", "--allow-unauthenticated"]
    assert "add --advertise" in refusal("standalone", *flags)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
def test_standalone_keeps_its_messages_through_a_restart(own_server, how):
    topic = own_server.new_topic()
    own_server.consumer(topic).close()
    producer = own_server.producer(topic)
    send(producer, range(50))
    assert own_server.process.stop(how) == (0 if how == signal.SIGTERM else -how)
    own_server.start()
    send(producer, range(50, 100))
    expect(own_server.consumer(topic), range(100))


def test_produce_and_consume_speak_with_the_official_client(server):
    topic, url = server.new_topic(), ["--service-url", server.service_url]
    official = server.consumer(topic, "official")
    server.consumer(topic, "ours").close()
    geminga("produce", topic, *url, stdin="one\ntwo é\n")
    assert [message.data() for message in take(official, 2)] == [b"one", "two é".encode()]
    server.producer(topic, batching_enabled=True).send(b"three")
    assert geminga("consume", topic, *url, "--subscription", "ours", "--count", 3) == "one\ntwo é\nthree\n"


def test_help_into_a_closed_pipe_is_no_crash():
    reader, writer = os.pipe()
    os.close(reader)
    with popen(["--help"], signal.SIGKILL, stdout=writer, stderr=subprocess.PIPE) as child:
        os.close(writer)
        assert (child.stderr.read(), child.wait()) == (b"", 0)
