"""What lets the charts run with no operator: members that join by themselves, waits, and repair windows."""

import json
import shutil

from rig.binary import attempt, geminga, refusal, spare_ports
from rig.waiting import until


def test_members_found_a_metastore_and_a_wiped_one_replaces_itself(launch, tmp_path):
    ports = spare_ports(6)
    addresses = [f"127.0.0.1:{port}" for port in ports[:3]]
    config, metastore = tmp_path / "metastore.toml", ["--metastore", ",".join(addresses)]
    config.write_text(f'zone = "a"\ncluster = "east"\nmembers = {json.dumps(addresses)}\n')
    assert "waiting for the metastore" in refusal("kube", "wait", *metastore, "--patience", "200ms")

    def flags(n):
        return [
            "--config",
            config,
            "--data-dir",
            tmp_path / f"data-{n}",
            "--port",
            ports[n],
            "--http-port",
            ports[3 + n],
        ]

    def voters():
        listed = json.loads(attempt("metastore", "members", *metastore, "--json").stdout or '{"members": []}')
        return {it["id"]: it["up"] and it["role"] != "learner" and it["address"] for it in listed["members"]}

    nodes = [launch("metastore", *flags(n)) for n in range(3)]
    assert "east" in geminga("kube", "wait", *metastore)
    assert "2 bookies in 2 zones" in refusal("kube", "wait", *metastore, "--bookies=2", "--zones=2", "--patience=5s")
    until("all three vote", lambda: voters() == dict(enumerate(addresses, 1)))

    nodes[0].stop()
    shutil.rmtree(tmp_path / "data-0")
    nodes[0].start()
    replaced = {2: addresses[1], 3: addresses[2], 11: addresses[0]}

    def is_replaced():
        # As Kubernetes would. A node that finds no member in time guesses a founder's id, and is refused.
        if nodes[0].child.poll() is not None:
            nodes[0].start()
        return voters() == replaced

    until("it has replaced itself", is_replaced)
    for node in nodes:
        node.stop()
    for node in nodes:
        node.start()
    until("each has kept its id", lambda: voters() == replaced)


def test_members_must_have_this_node_and_go_without_an_id(tmp_path):
    port, http_port = spare_ports(2)
    node = ["metastore", "--zone=a", "--cluster=east", "--data-dir", tmp_path, "--port", port, "--http-port", http_port]
    assert f"add 127.0.0.1:{port}" in refusal(*node, f"--members=127.0.0.1:{http_port}")
    assert "each once" in refusal(*node, f"--members=127.0.0.1:{port},127.0.0.1:{port}")
    assert "cannot be used with" in refusal(*node, f"--members=127.0.0.1:{port}", "--id=1")
    assert "--id" in refusal(*node)


def test_a_maintenance_window_leaves_the_cluster_its_own_settings(own_server):
    def steer(*flags):
        settings = json.loads(geminga("autorecovery", "set", *flags, "--admin-url", own_server.admin_url, "--json"))
        return settings["repair"], settings["delay_ms"], settings["maintenance_left_ms"] is not None

    own, window = steer("--repair=off", "--delay=2s"), ["--maintenance=1h", "--maintenance-delay=15m"]
    assert own == (False, 2000, False)
    assert steer(*window) == steer("--rate=1MiB") == (True, 900_000, True)
    assert "maintenance window" in geminga("status", "--admin-url", own_server.admin_url)
    steer("--maintenance=1ms")
    until("it has ended by itself", lambda: steer() == own)
    steer(*window)
    assert steer("--repair=off") == own
