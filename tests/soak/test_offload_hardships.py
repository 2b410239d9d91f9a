"""Offloading with kills, a store that fails, S3, large messages, another region and a storage quota."""

import random
import time
from contextlib import closing

import pulsar
import pytest

from rig import geo
from rig.messages import expect, numbers, payload, send, take
from rig.offload import LAG, QUICK, THRESHOLD, data_files, enable, folder, new_topic, offload, read, segments, tables
from rig.standalone import Standalone
from rig.tenancy import new_tenant, quota_path
from rig.waiting import scaled, until

pytestmark = pytest.mark.soak


@pytest.fixture
def server(tmp_path):
    with closing(Standalone(tmp_path, *QUICK)) as server:
        server.wait()
        yield server


def test_kills_at_any_moment_lose_and_repeat_nothing(server):
    topic, rng, sent = new_topic(server, offloadPolicies={THRESHOLD: 0, LAG: 0}), random.Random(1), 0
    server.admin("PUT", topic)
    enable(server, topic)
    for _ in range(scaled(30, least=3)):
        send(server.producer(topic), range(sent, sent + 500), 1000)
        sent += 500
        server.admin("PUT", f"{topic}/offload", {"ledgerId": 2**62, "entryId": 0})
        time.sleep(rng.random() ** 2 * 1.5)
        server.process.stop()
        server.disconnect()
        server.start()
    offload(server, topic)
    assert numbers(read(server, topic)) == list(range(sent))
    assert [int(it) for it in tables(server, topic, sent)["value"].to_pylist()] == list(range(sent))
    until("no file is left over", lambda: len(data_files(folder(server, topic))) == len(segments(server, topic)))


def test_a_store_that_fails_is_reported_and_costs_no_ledger(server):
    topic = new_topic(server)
    send(server.producer(topic), range(10))
    enable(server, topic)
    blocker = folder(server, topic) / "data"
    blocker.write_text("not a directory")
    server.admin("PUT", f"{topic}/offload", {"ledgerId": 2**62, "entryId": 0})
    until("it has failed", lambda: server.admin("GET", f"{topic}/offload")["lastError"])
    assert [it["offloaded"] for it in segments(server, topic)] == [False]
    blocker.unlink()
    until("it has been tried again", lambda: server.admin("GET", f"{topic}/offload")["status"] == "SUCCESS")
    assert numbers(read(server, topic)) == list(range(10))
    tables(server, topic, 10)


def test_a_message_in_chunks_comes_back_whole(server):
    topic, large = new_topic(server), random.Random(1).randbytes(6 << 20)
    server.producer(topic, chunking_enabled=True, batching_enabled=False).send(large)
    enable(server, topic)
    offload(server, topic)
    assert take(server.consumer(topic), 1)[0].data() == large
    table = tables(server, topic, 2)
    assert (table["_chunk_index"].to_pylist(), b"".join(table["value"].to_pylist()) == large) == ([0, 1], True)


def test_a_policy_may_name_the_clusters_bucket(tmp_path, s3):
    with closing(Standalone(tmp_path, *QUICK, *s3.flags)) as server:
        server.wait()
        policy = {"managedLedgerOffloadDriver": "aws-s3", "s3ManagedLedgerOffloadBucket": "lake", LAG: 0}
        topic = new_topic(server, offloadPolicies=policy)
        send(server.producer(topic), range(1000), 10_000)
        other = policy | {"s3ManagedLedgerOffloadBucket": "pond"}
        assert "nothing is offloaded" in server.request("POST", f"{topic}/offloadPolicies", other).headers["Warning"]
        assert "Warning" not in server.request("POST", f"{topic}/offloadPolicies", policy).headers
        enable(server, topic)
        offload(server, topic)
        assert numbers(read(server, topic)) == list(range(1000))
        assert [int(it) for it in tables(server, topic, 1000, s3)["value"].to_pylist()] == list(range(1000))


def test_another_region_gets_what_was_offloaded_while_it_was_away(tmp_path):
    with geo.standalones(tmp_path, "east", "west") as world:
        east, west = world.values()
        topic = world.new_topic("east", "west", offloadPolicies={LAG: 0})
        with west.out_of_reach():
            send(east.producer(topic), range(100))
            offload(east, topic)
        geo.wait_sent(east, topic, "west")
        offload(west, topic)
        expect(west.consumer(topic), range(100))


def test_a_storage_quota_counts_what_has_been_offloaded(server):
    tenant = new_tenant(server, "n")
    topic = f"persistent://{tenant}/n/t"
    consumer = server.consumer(topic)
    server.admin("POST", f"{topic}/offloadPolicies", {LAG: 0})
    server.producer(topic).send(payload(0, 1_000_000))
    offload(server, topic)
    server.admin("PUT", f"{topic}/unload")
    server.admin("PUT", quota_path(tenant), {"storageBytes": 900_000})

    def has_room():
        try:
            server.producer(f"{topic}-other").close()
        except pulsar.ProducerBlockedQuotaExceededError:
            return False
        return True

    until("the tenant is full", lambda: not has_room())
    consumer.acknowledge(expect(consumer, [0])[0])
    until("trimming has made room", has_room)


def test_a_compactor_with_another_store_than_the_brokers_is_reported_and_costs_no_ledger(new_cluster, tmp_path):
    cluster = new_cluster
    cluster.up("--bookies-per-zone", 1, f"--set=compactor.object-store={tmp_path / 'other'}")
    topic = new_topic(cluster, offloadPolicies={LAG: 0})
    send(cluster.producer(topic), range(10))
    cluster.admin("PUT", f"{topic}/offload", {"ledgerId": 2**62, "entryId": 0})
    assert "is not the cluster's" in until("it fails", lambda: cluster.admin("GET", f"{topic}/offload")["lastError"])
    assert not any(it["offloaded"] for it in segments(cluster, topic))
    assert numbers(read(cluster, topic)) == list(range(10))
