"""What an orchestrator reads from a node: /live, /ready, and a log in JSON."""

import json
import signal
import time
from datetime import datetime

from rig.binary import attempt, spare_ports
from rig.probes import is_ready, metrics, status_of
from rig.region import running
from rig.waiting import until

# Longer than a node puts up with a hindrance before it says that it is not ready.
SETTLING_SECONDS = 4


def entries(log):
    found = [json.loads(line) for line in log.splitlines()]
    for entry in found:
        assert datetime.fromisoformat(entry["time"]).tzinfo
        assert entry["level"]
        assert entry["target"]
        assert entry["message"]
    return found


def test_every_role_is_live_and_not_ready_while_it_waits_and_logs_json(launch, tmp_path):
    ports = iter(spare_ports(16))
    absent, own = (f"127.0.0.1:{next(ports)}" for _ in range(2))
    waiting, among_peers = ["--metastore", absent], [f"--peers=1={own},2={absent}", "--port", own.split(":")[1]]
    roles = {
        "metastore": ["--data-dir", tmp_path / "m", "--cluster=c", "--id=1", *among_peers],
        "bookie": [*waiting, "--data-dir", tmp_path / "b", "--port", next(ports)],
        "broker": [*waiting, "--port", next(ports), "--peer-port", next(ports)],
        "autorecovery": waiting,
        "lookup": [*waiting, "--port", next(ports)],
    }
    nodes = []
    for role, flags in roles.items():
        port = next(ports)
        process = launch(role, "--zone=a", "--log-format=json", "--http-port", port, *flags)
        nodes.append((process, f"http://127.0.0.1:{port}"))
    for process, url in nodes:
        process.until("it says what it waits for", lambda process=process: "wait" in process.log())
        assert (status_of(f"{url}/live"), status_of(f"{url}/ready"), metrics(url)["geminga_ready"]) == (200, 503, 0)
        assert process.stop(signal.SIGTERM) == 0
        assert entries(process.log())[-1]["message"] == "stopped"


def test_the_error_that_ends_a_server_is_one_line_of_json_too(tmp_path):
    blocked = tmp_path / 'a "file"\nof two lines'
    blocked.touch()
    port, http_port = spare_ports(2)
    done = attempt(
        "standalone",
        "--data-dir",
        blocked,
        "--port",
        port,
        "--http-port",
        http_port,
        env={"GEMINGA_LOG_FORMAT": "json"},
    )
    last = entries(done.stderr)[-1]
    assert (done.returncode, last["level"]) == (1, "ERROR")
    assert "of two lines" in last["message"]


def test_serving_nodes_stay_ready_without_the_metastore_and_a_broker_not_without_bookies(tmp_path):
    with running(tmp_path, "--zones", 1, "--bookies-per-zone", 1, "--metastores", 3, clusters=1) as region:
        [broker], [bookie], [lookup] = (region.nodes(role=role) for role in ["broker", "bookie", "lookup"])
        producer = region.producer(region.new_topic())
        producer.send(b"before")
        stores = region.nodes(role="metastore")
        survivor = region.nodes(role="metastore", cluster="c1")[0]
        region.kill([node for node in stores if node != survivor])
        until("a metastore node without a leader is not ready", lambda: not is_ready(survivor["http_url"]))
        for node in [broker, lookup]:
            name = f"geminga_{node['role']}_has_metastore"
            until("it has noticed", lambda node=node, name=name: metrics(node["http_url"])[name] == 0)
        time.sleep(SETTLING_SECONDS)
        assert [is_ready(node["http_url"]) for node in [broker, bookie, lookup]] == [True] * 3
        producer.send(b"during")
        region.start([node for node in stores if node != survivor])
        region.wait_ready()

        region.kill([bookie])
        until("the broker is not ready", lambda: not is_ready(broker["http_url"]))
        assert (status_of(f"{broker['http_url']}/live"), metrics(broker["http_url"])["geminga_broker_can_write"]) == (
            200,
            0,
        )
        region.start([bookie])
        region.wait_ready()
        producer.send(b"after")


def test_a_broker_whose_bookies_are_full_stays_ready_so_that_consumers_can_free_them(new_cluster):
    new_cluster.up("--zones", 1, "--bookies-per-zone", 1, "--set", "bookie.max-disk-size=16MiB")
    url, topic = new_cluster.admin_url, new_cluster.new_topic()
    new_cluster.consumer(topic).close()
    producer = new_cluster.producer(topic, batching_enabled=False)
    for _ in range(32):
        producer.send_async(bytes(1 << 20), lambda *_: None)
    until("the disk is full", lambda: metrics(url)["geminga_broker_can_write"] == 0)
    time.sleep(SETTLING_SECONDS)
    assert [is_ready(node["http_url"]) for node in new_cluster.nodes()] == [True] * 5
