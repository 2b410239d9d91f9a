"""`geminga drill` itself: its verdicts, and what it leaves behind. The built-in scenarios are soak tests."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from rig.binary import attempt, popen, refusal
from rig.waiting import PATIENCE_SECONDS, until

FLOW = '{ do = "wait-for-flow" }'


def scenario(tmp_path, *steps, rest="load = { topics = 3, rate = 60 }"):
    path = tmp_path / "scenario.toml"
    path.write_text(f'description = "A test."\nsteps = [{", ".join(steps)}]\n{rest}\n')
    return path


def drill(tmp_path, steps, *flags, **shape):
    done = attempt("drill", scenario(tmp_path, *steps, **shape), "--json", "--out", tmp_path / "out", *flags)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def on(server):
    return ["--service-url", server.service_url, "--admin-url", server.admin_url]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes() != b""
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_cut_zone_loses_nothing_and_its_clients_wait(tmp_path):
    steps = [FLOW, '{ do = "partition", nodes = "zone=first" }', FLOW, '{ do = "wait", for = "1s" }', '{ do = "heal" }']
    status, report = drill(tmp_path, [*steps, FLOW], "--keep", tmp_path)
    assert (status, report["verdict"], report["runs"][0]["problems"]) == (0, "passed", [])
    assert report["acknowledged"] == report["sent"] > 0
    assert report["longest_cut_off_pause_ms"] > 500
    assert sorted(path.suffix for path in (tmp_path / "out").iterdir()) == [".html", ".json"]


def test_kafka_producers_outlast_a_stalled_store_and_a_dead_broker(tmp_path):
    load = 'load = { wals = ["objects", "bookies"], topics = 2, producers_per_topic = 3, rate = 120 }'
    faults = ['{ do = "stall-store" }', '{ do = "kill", nodes = "zone=first role=broker" }']
    steps = [FLOW, *faults, '{ do = "wait", for = "3s" }', FLOW, '{ do = "heal" }', FLOW]
    status, report = drill(tmp_path, steps, "--keep", tmp_path, rest=f"{load}\ncluster.bookies_per_zone = 1")
    assert (status, report["verdict"], report["runs"][0]["problems"]) == (0, "passed", [])
    assert report["acknowledged"] == report["sent"] > 0
    assert report["longest_cut_off_pause_ms"] > 2500


def test_messages_that_really_vanish_fail_the_drill(server, tmp_path):
    api = "$DRILL_ADMIN_URL/admin/v2/persistent/$DRILL_NAMESPACE/t0"
    request = "import sys, urllib.request as u; u.urlopen(u.Request(sys.argv[1], method='DELETE'))"
    delete = f"""{{ do = "run", command = '''python3 -c "{request}" "{api}?force=true" ''' }}"""
    status, report = drill(tmp_path, [FLOW, delete], *on(server))
    assert (status, report["verdict"]) == (1, "failed")
    assert report["lost"] > 0


def test_a_failed_command_is_undone_and_the_namespace_is_removed(server, tmp_path):
    fault = f'{{ do = "run", command = "echo no route >&2; false", undo = "touch {tmp_path}/undone" }}'
    status, report = drill(tmp_path, [FLOW, fault], *on(server))
    assert status == 1
    assert "no route" in report["runs"][0]["problems"][0]
    assert (tmp_path / "undone").exists()
    assert report["runs"][0]["namespace"] not in server.admin("GET", "namespaces/public")


def test_an_existing_cluster_is_spared_the_steps_for_a_drills_own(server):
    assert "needs the drill's own cluster" in refusal("drill", "zone-loss", *on(server))
    assert "has a Kafka load" in refusal("drill", "kafka-store-stall", *on(server))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_node_outlives_an_interrupted_drill(how, tmp_path):
    scratch, copy = tmp_path / "scratch", tmp_path / "cluster.json"
    scratch.mkdir()
    tell = f'{{ do = "run", command = "cp $DRILL_DIR/cluster.json {copy}.new && mv {copy}.new {copy}" }}'
    path = scenario(
        tmp_path, '{ do = "pause", nodes = "role=bookie pick=random" }', tell, '{ do = "wait", for = "1h" }'
    )
    args = ["drill", path, "--out", tmp_path]
    with popen(args, signal.SIGKILL, {"TMPDIR": str(scratch)}, stdout=subprocess.DEVNULL) as child:
        try:
            until("the cluster is up", copy.exists)
            pids = [node["pid"] for node in json.loads(copy.read_text())["nodes"]]
            assert all(map(is_alive, pids))
            child.send_signal(how)
            assert child.wait(PATIENCE_SECONDS) != 0
        finally:
            child.kill()
    until("every node has ended", lambda: not any(map(is_alive, pids)))
    assert how == signal.SIGKILL or list(scratch.iterdir()) == []
