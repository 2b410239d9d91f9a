"""The metastore's runbooks, on a cluster that is in use."""

import json
import shutil

from rig.binary import flag, geminga, refusal, spare_ports, with_flags
from rig.messages import expect, place, send
from rig.probes import metrics
from rig.traffic import Traffic
from rig.waiting import until


def addresses(cluster):
    return flag(cluster.nodes(role="broker")[0]["argv"], "--metastore")


def metastore(cluster, *args):
    return json.loads(geminga("metastore", *args, "--metastore", addresses(cluster), "--json"))


def leader(cluster):
    leading = until("a member leads", lambda: metastore(cluster, "members")["leader"])
    return next(node for node in cluster.nodes(role="metastore") if flag(node["argv"], "--id") == str(leading))


def restore(cluster, backup):
    nodes = cluster.nodes(role="metastore")
    cluster.disconnect()
    cluster.kill(nodes)
    for node in nodes:
        shutil.rmtree(node["data_dir"])
    geminga("metastore", "restore", backup, "--data-dir", nodes[-1]["data_dir"])
    cluster.start(nodes)
    cluster.wait_ready()


def restart_bookies(cluster):
    """A bookie looks for ledgers to delete when it starts."""
    cluster.kill(cluster.nodes(role="bookie"))
    cluster.start(cluster.nodes(role="bookie"))


def collected(cluster):
    return sum(metrics(node["http_url"])["bookie_DELETED_LEDGER_TOTAL"] for node in cluster.nodes(role="bookie"))


def backlog(cluster):
    topic = cluster.new_topic()
    cluster.consumer(topic).close()
    send(cluster.producer(topic), range(20))
    return topic


def test_the_leader_loses_its_disk_and_is_replaced_under_load(cluster, launch):
    with Traffic(cluster) as traffic:
        lost = leader(cluster)
        old = int(flag(lost["argv"], "--id"))
        cluster.kill([lost])
        shutil.rmtree(lost["data_dir"])
        assert "geminga metastore replace" in refusal(*lost["argv"][1:])
        shutil.rmtree(lost["data_dir"])

        port, http_port = spare_ports(2)
        peers = f"{flag(lost['argv'], '--peers')},4=127.0.0.1:{port}"
        launch(*with_flags(lost["argv"], id=4, peers=peers, port=port, http_port=http_port))
        assert metastore(cluster, "replace", old, "--with", f"127.0.0.1:{port}") == {"added": 4, "removed": old}
        members = metastore(cluster, "members")["members"]
        assert {member["id"] for member in members if member["role"] != "learner"} == {1, 2, 3, 4} - {old}

        # Each of the two that are left now fails in turn, so that the new member is needed for a majority.
        for node in [node for node in cluster.nodes(role="metastore") if node["name"] != lost["name"]]:
            cluster.kill([node])
            expect(cluster.consumer(backlog(cluster)), range(20))
            traffic.progress()
            launch(*node["argv"][1:])


def test_a_paused_leader_is_left_behind_under_load(cluster):
    with Traffic(cluster) as traffic:
        with cluster.paused([leader(cluster)]):
            expect(cluster.consumer(backlog(cluster)), range(20))
        traffic.progress()


def test_a_cluster_restored_from_an_old_backup_serves_and_its_bookies_keep_the_newer_data(cluster, tmp_path):
    older = backlog(cluster)
    metastore(cluster, "backup", tmp_path / "old")
    newer = backlog(cluster)
    metastore(cluster, "backup", tmp_path / "new")
    last_segment = cluster.segments(newer)[-1]

    restore(cluster, tmp_path / "old")
    send(cluster.producer(older), range(20, 30))
    assert place(expect(cluster.consumer(older), range(30))[-1].message_id())[0] > last_segment
    assert cluster.request("GET", f"{newer}/stats").status_code == 404
    restart_bookies(cluster)
    expect(cluster.consumer(backlog(cluster)), range(20))
    assert "--yes" in refusal("metastore", "confirm-restore", "--metastore", addresses(cluster))
    assert collected(cluster) == 0

    # Only if the bookies have kept what the old backup did not know can the new one serve it.
    restore(cluster, tmp_path / "new")
    expect(cluster.consumer(newer), range(20))

    # A bookie that collected before a restart would have forgotten its count.
    cluster.kill(cluster.nodes(role="bookie"))
    assert metastore(cluster, "confirm-restore", "--yes") == {"resumed": True}
    cluster.start(cluster.nodes(role="bookie"))
    until("the ledgers from between the restores are collected", lambda: collected(cluster))
    assert metastore(cluster, "confirm-restore") == {"resumed": False}


def test_a_command_says_so_when_no_member_answers(tmp_path):
    [port] = spare_ports(1)
    for args in [["members"], ["remove", 1], ["backup", tmp_path / "backup"]]:
        assert "no member of a metastore answers" in refusal("metastore", *args, "--metastore", f"127.0.0.1:{port}")
    assert list(tmp_path.iterdir()) == []
