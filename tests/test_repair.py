"""Repair, decommissioning and the answers about them, on real processes."""

import json
import shutil
import signal
import subprocess

import pulsar
import requests

from rig import disks
from rig.binary import attempt, geminga, popen, refusal
from rig.messages import take
from rig.repair import faults, others, send_marks, spreads, status, steer, total, wait_bookies, wait_repaired
from rig.service import persistence
from rig.waiting import until

BLOCKED_SECONDS = 3


def kept(cluster, quorum=None):
    """A topic whose messages stay, and its producer."""
    topic = cluster.new_topic(quorum, deduplication=True)
    cluster.consumer(topic).close()
    return topic, cluster.producer(topic, batching_enabled=False)


def assert_readable(cluster, topic, marks):
    reader = cluster.client.create_reader(topic, pulsar.MessageId.earliest)
    assert [reader.read_next(60_000).data().rstrip() for _ in marks] == marks
    reader.close()


def check(cluster, *losses):
    done = attempt("check", "--admin-url", cluster.admin_url, "--json", *(f"--without={loss}" for loss in losses))
    verdict = json.loads(done.stdout)
    assert done.returncode == (0 if verdict["survivable"] else 1)
    return verdict


def test_after_one_zones_outage_everything_returns_to_three_zones_and_survives_the_next(cluster):
    steer(cluster, "--delay", "1s")
    bookies, first, second = cluster.nodes(role="bookie"), cluster.nodes(zone="a"), cluster.nodes(zone="b")
    (topic, producer), (striped, striper) = kept(cluster), kept(cluster, "3-2-2")
    before, stripes = send_marks(producer, 20), send_marks(striper, 20)
    wait_repaired(cluster)

    cluster.kill(first)
    cluster.avoid(first + second)
    survivors = others(cluster.nodes(role="autorecovery"), *first)
    until("zone a is given up", lambda: total(survivors, "lost_bookies") == 2)
    during, stripes = send_marks(producer, 20), stripes + send_marks(striper, 20)
    until("repair has done what it can", lambda: total(survivors, "queued_ledgers") == 0)
    assert faults(cluster)[1] >= 2
    until("the auditor counts them too", lambda: total(survivors, "misplaced_ledgers") >= 2)
    assert spreads(others(bookies, *first), before + during) == {"bc"}

    cluster.start(first)
    wait_repaired(cluster)
    assert all(set(zones) == set("abc") for zones in spreads(bookies, before + during))
    cluster.kill(second)
    assert_readable(cluster, topic, before + during)
    assert_readable(cluster, striped, stripes)


def test_a_quiet_topics_open_ledger_reaches_the_zone_that_returns_and_its_producer_notices_nothing(cluster):
    steer(cluster, "--delay", "1s")
    zone, bookies = cluster.nodes(zone="a"), cluster.nodes(role="bookie")
    cluster.kill(zone)
    cluster.avoid(zone)
    (topic, producer), (orphan, orphaned) = kept(cluster), kept(cluster)
    marks, left_behind = send_marks(producer, 1), send_marks(orphaned, 1)
    orphaned.close()
    assert status(cluster)["open_ledgers"] == faults(cluster)[1] == 2

    # Only repair can mend a ledger whose broker has died, since no client asks for its topic again.
    dead = cluster.owner(orphan)
    cluster.start(zone)
    cluster.kill([dead])
    cluster.avoid([dead])
    wait_repaired(cluster)
    assert spreads(bookies, marks + left_behind) == {"abc"}
    marks += send_marks(producer, 1)
    assert_readable(cluster, topic, marks)
    assert_readable(cluster, orphan, left_behind)


def test_rot_and_a_wiped_disk_are_repaired_with_nobody_asking(new_cluster):
    cluster = new_cluster
    cluster.up("--bookies-per-zone", 1, "--set", "bookie.scrub-interval=1s")
    steer(cluster, "--delay", "1s")
    bookies, workers = cluster.nodes(role="bookie"), cluster.nodes(role="autorecovery")
    rotten, wiped, _ = bookies
    topic, producer = kept(cluster)
    marks = send_marks(producer, 20)
    cluster.admin("PUT", f"{topic}/unload")
    until("every copy is stored", lambda: spreads(bookies, marks) == {"abc"})

    [(path, data)] = [(path, data) for path, data in disks.contents(rotten["data_dir"]) if marks[7] in data]
    with path.open("r+b") as log:
        log.seek(data.index(marks[7]))
        log.write(b"rot")
    until("the damaged copy is replaced", lambda: spreads(bookies, marks) == {"abc"})
    assert total(workers, "copied_bytes_total") > 0

    cluster.kill([wiped])
    shutil.rmtree(wiped["data_dir"])
    cluster.start([wiped])
    until("the new disk is filled", lambda: spreads(bookies, marks) == {"abc"})
    until("the old one is forgotten", lambda: all(node["up"] for node in status(cluster)["nodes"]))
    assert faults(cluster) == (0, 0)


def test_decommissioning_resumes_names_what_blocks_it_and_leaves_nothing_to_lose(cluster):
    leaving, spare = cluster.nodes(role="bookie", zone="a")
    command = ["bookie", "decommission", leaving["name"], "--admin-url", cluster.admin_url]
    steer(cluster, "--repair", "off", "--delay", "1s", "--rate", "1KiB")
    cluster.kill([spare])
    wait_bookies(cluster, 5)
    topics = {kind: kept(cluster) for kind in ["open", "closed", "deleted"]}
    marks = {kind: send_marks(producer, 20, size=4096) for kind, (_, producer) in topics.items()}
    cluster.admin("PUT", f"{topics['closed'][0]}/unload")
    # The open ledger's writer moves off by itself, and so leaves a fragment that is empty.
    cluster.start([spare])
    wait_bookies(cluster, 6)
    (wide, wide_producer), (striped, striper) = kept(cluster, "6-6-4"), kept(cluster, "6-3-2")
    send_marks(wide_producer, 6)
    stripes = send_marks(striper, 12)

    with popen(command, signal.SIGKILL, stderr=subprocess.PIPE, text=True) as interrupted:
        assert "Draining" in interrupted.stderr.readline()
        interrupted.send_signal(signal.SIGINT)
    assert json.loads(geminga(*command, "--cancel", "--json"))["ledgers_left"] == 5
    with popen(command, signal.SIGKILL, stderr=subprocess.PIPE, text=True) as interrupted:
        assert "Draining" in interrupted.stderr.readline()
        topics["deleted"][1].close()
        cluster.admin("DELETE", f"{topics['deleted'][0]}?force=true")
        interrupted.kill()

    steer(cluster, "--rate", "64MiB")
    blocked = attempt(*command)
    assert blocked.returncode == 1, blocked
    assert "do not wipe it" in blocked.stderr
    [named] = [line for line in blocked.stdout.splitlines() if "persistent://" in line]
    assert wide in named
    assert str(cluster.segments(wide)[0]) in named
    assert "no other writable bookie" in named

    wide_producer.close()
    cluster.admin("DELETE", f"{wide}?force=true")
    done = json.loads(geminga(*command, "--json"))
    assert (done["ledgers_at_start"], done["ledgers_left"]) == (5, 0)
    cluster.kill([leaving])
    shutil.rmtree(leaving["data_dir"])
    # Five bookies are too few for an ensemble of six, so that writer has a vacancy for whatever it sends next.
    audit = status(cluster)
    assert audit["bytes_to_repair"] == 0
    assert {problem["topic"] for problem in audit["problems"]} <= {striped}
    remaining = others(cluster.nodes(role="bookie"), leaving)
    assert all(set(zones) == set("abc") for zones in spreads(remaining, marks["open"] + marks["closed"] + stripes))
    for kind in ["open", "closed"]:
        assert_readable(cluster, topics[kind][0], marks[kind])
    assert_readable(cluster, striped, stripes)
    steer(cluster, "--repair", "on")
    wait_repaired(cluster)
    until("it is forgotten", lambda: leaving["name"] not in [node["name"] for node in status(cluster)["nodes"]])


def test_check_foresees_which_topics_the_loss_of_a_zone_stops(cluster):
    zone, marks = cluster.nodes(zone="a"), {}

    def fill(quorum):
        topic, producer = kept(cluster, quorum)
        marks[topic] = send_marks(producer, 3)
        producer.close()
        return topic

    for _ in range(4):
        fill("3-3-2")
    wait_repaired(cluster)
    assert check(cluster, "zone=a")["survivable"]
    assert check(cluster, "rack=b/r1")["survivable"]
    lost_quorum = check(cluster, "zone=a", "node=c1-metastore-b1")
    assert (lost_quorum["metastore"], lost_quorum["data"], lost_quorum["writes"]) == (False, True, True)

    # An owner that survives moves its ledger by itself. So the topics that matter are those whose owner goes too.
    stranded = {True: [], False: []}
    while not all(stranded.values()):
        topic = fill("2-2-1")
        if cluster.owner(topic)["zone"] == "a":
            touches = until("both copies are stored", lambda topic=topic: both_zones(cluster, marks[topic]))
            stranded["a" in touches].append(topic)
    verdict = check(cluster, "zone=a")
    named = {risk["topic"] for risk in verdict["topics"]}
    assert (verdict["survivable"], verdict["recovery"], verdict["metastore"]) == (False, False, True)
    assert {risk["quorum"] for risk in verdict["topics"]} == {"2-2-1"}
    assert named >= set(stranded[True])
    assert named.isdisjoint(stranded[False])
    assert [policy["quorum"] for policy in status(cluster)["unsafe_policies"]] == ["2-2-1"]

    cluster.kill(zone)
    cluster.avoid(zone)
    cluster.disconnect()
    for topic in set(marks) - named:
        marks[topic] += send_marks(cluster.producer(topic), 1)
        assert_readable(cluster, topic, marks[topic])
    impatient = cluster.connect(timeout_seconds=BLOCKED_SECONDS)
    for topic in stranded[True][:2]:
        assert not can_produce(impatient, topic)
    assert check(cluster, "zone=b")["already_down"]

    cluster.start(zone)
    for topic in named:
        assert [message.data() for message in take(cluster.consumer(topic), 3)] == marks[topic]


def both_zones(cluster, marks):
    found = spreads(cluster.nodes(role="bookie"), marks)
    return len(found) == 1 and len(zones := found.pop()) == 2 and zones


def can_produce(client, topic):
    try:
        client.create_producer(topic).close()
    except pulsar.PulsarException:
        return False
    return True


def test_the_commands_work_on_standalone_and_refuse_bad_input(server):
    url = ["--admin-url", server.admin_url]
    server.admin("POST", f"namespaces/{server.new_namespace()}/persistence", persistence("1-1-1"))
    table = geminga("status", *url)
    assert all(role in table for role in ["metastore", "bookie", "broker", "autorecovery", "compactor"]), table
    assert "Repair is on; delay 1m" in table
    assert "1-1-1 keeps one copy" in table
    assert "Repair is off for 2h, then on" in geminga("autorecovery", "set", *url, "--repair", "off", "--for", "2h")
    assert steer(server, "--repair", "on")["window_left_ms"] is None

    doomed = attempt("check", *url, "--without", "node=standalone")
    assert doomed.returncode == 1
    assert "would not survive" in doomed.stderr
    assert "NO" in doomed.stdout
    assert "it has zone=local" in refusal("check", *url, "--without", "zone=locl")
    assert "zone=a, rack=a/r1 or node=NAME" in refusal("check", *url, "--without", "local")
    assert "at least 1KiB" in refusal("autorecovery", "set", *url, "--rate", "5")
    assert "writes would stop" in refusal("bookie", "decommission", "standalone", *url)
    assert "no bookie has the name" in refusal("bookie", "decommission", "a/b?c", *url)
    assert "http://HOST:PORT" in refusal("status", "--admin-url", server.service_url)
    for body in ["{", '{"repair": "maybe"}', '{"rate": 1}', " " * 10_000]:
        reply = requests.post(f"{server.admin_url}/admin/geminga/v1/autorecovery", data=body, timeout=60)
        assert reply.status_code == 400
        assert reply.json()["reason"]
