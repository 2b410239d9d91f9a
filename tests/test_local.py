"""`geminga local`, with real nodes."""

import os
import signal
import subprocess
from pathlib import Path

from rig.binary import popen, refusal
from rig.messages import expect, send
from rig.probes import is_ready, metrics

OWN_METRIC = {
    "metastore": "geminga_metastore_term",
    "bookie": "bookie_SERVER_STATUS",
    "broker": "pulsar_active_connections",
    "autorecovery": "geminga_autorecovery_auditor",
    "compactor": "geminga_compactor_leader",
}


def test_every_node_is_in_cluster_json_and_serves_metrics(cluster):
    layout = cluster.layout()
    urls = {name: layout[name] for name in ["service_url", "admin_url", "kafka_bootstrap"]}
    assert layout["clusters"] == [{"name": "c1", **urls}]
    for role, zones in [("metastore", "abc"), ("bookie", "aabbcc"), ("broker", "abc"), ("autorecovery", "abc")]:
        assert "".join(node["zone"] for node in cluster.nodes(role=role)) == zones
    for node in layout["nodes"]:
        assert Path(f"/proc/{node['pid']}/cmdline").read_text().split("\0")[:-1] == node["argv"]
        samples = metrics(node["http_url"])
        assert samples["process_resident_memory_bytes"] > 1e6
        assert any(name.startswith("geminga_build_info") and f'role="{node["role"]}"' in name for name in samples)
        assert node["role"] not in OWN_METRIC or OWN_METRIC[node["role"]] in samples


def test_racks_and_nodes_are_killed_and_started_even_after_a_start_by_hand(new_cluster, launch):
    cluster = new_cluster
    cluster.up("--racks-per-zone", 2)
    assert cluster.local("kill", "--rack", "b/r2") == {"killed": ["c1-bookie-b2"]}
    assert [name for name, state in cluster.states().items() if state == "down"] == ["c1-bookie-b2"]
    assert cluster.local("start", "--zone", "b") == {"started": ["c1-bookie-b2"]}
    assert "a, b, c" in refusal("local", "kill", "--dir", cluster.dir, "--zone", "z")

    [bookie] = cluster.nodes(name="c1-bookie-a1")
    cluster.kill([bookie])
    by_hand = launch(*bookie["argv"][1:])
    by_hand.until("it is ready", lambda: is_ready(bookie["http_url"]))
    assert "c1-bookie-a1" in cluster.local("down")["stopped"]
    assert by_hand.child.wait() == 0
    assert set(cluster.states().values()) == {"down"}

    reader, writer = os.pipe()
    os.close(reader)
    with popen(
        ["local", "status", "--dir", cluster.dir], signal.SIGKILL, stdout=writer, stderr=subprocess.PIPE
    ) as child:
        os.close(writer)
        assert (child.stderr.read(), child.wait()) == (b"", 0)


def test_a_stopped_cluster_comes_up_again_with_its_messages(new_cluster):
    cluster = new_cluster
    cluster.up("--zones", 2, "--bookies-per-zone", 1)
    assert "is running" in refusal("local", "up", "--dir", cluster.dir)
    cluster.consumer("kept").close()
    send(cluster.producer("kept"), range(10))
    cluster.disconnect()
    cluster.local("down")
    assert "another shape" in refusal("local", "up", "--dir", cluster.dir, "--zones", 3)
    cluster.up()
    expect(cluster.consumer("kept"), range(10))


def test_a_failed_up_shows_the_log_and_leaves_nothing_in_the_way_of_the_next(new_cluster):
    cluster, small = new_cluster, ["--zones", 1, "--bookies-per-zone", 1]
    error = refusal("local", "up", "--dir", cluster.dir, *small, "--set", "bookie.max-disk-size=plenty")
    assert "c1-bookie-a1 ended" in error
    assert "invalid value 'plenty'" in error
    cluster.up(*small)
    consumer = cluster.consumer("works")
    send(cluster.producer("works"), range(3))
    expect(consumer, range(3))
