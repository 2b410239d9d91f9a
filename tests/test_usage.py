"""Usage equals what clients counted."""

import csv
import json
import signal
from collections import Counter
from datetime import date, timedelta

from rig.binary import geminga, refusal
from rig.messages import send, take
from rig.tenancy import new_tenant, usage_path
from rig.waiting import until

SIZE = 1000
# A message's bytes include what the client puts before its payload.
MAX_METADATA_BYTES = 100


class Application:
    """Sends and receives on one topic, and counts both."""

    def __init__(self, service, namespace):
        self.service, self.namespace, self.topic = service, namespace, f"persistent://{namespace}/t"
        self.counted = Counter(messagesIn=0, messagesOut=0)
        service.admin("POST", f"namespaces/{namespace}/deduplication", True)
        for subscription in ["s", "keeper"]:
            service.consumer(self.topic, subscription).close()

    def exchange(self, count, **options):
        producer = self.service.producer(self.topic, **options)
        send(producer, range(count), SIZE)
        producer.close()
        consumer = self.service.consumer(self.topic)
        consumer.acknowledge_cumulative(take(consumer, count)[-1])
        consumer.close()
        self.counted.update(messagesIn=count, messagesOut=count)

    def usage(self):
        report = self.service.admin("GET", usage_path(self.namespace.partition("/")[0]))
        return report["namespaces"].get(self.namespace, {})

    def check(self):
        """Waits for usage to catch up, and returns it."""
        stored = self.service.admin("GET", f"{self.topic}/stats")["storageSize"]

        def caught_up():
            usage, wanted = self.usage(), {**self.counted, "peakStorageBytes": stored}
            return usage if all(usage.get(name, 0) >= count for name, count in wanted.items()) else None

        usage = until("usage has everything", caught_up)
        assert {name: usage[name] for name in self.counted} == self.counted
        assert usage["bytesIn"] == usage["bytesOut"] == usage["peakStorageBytes"] == stored
        assert SIZE <= stored / self.counted["messagesIn"] < SIZE + MAX_METADATA_BYTES
        return usage


def test_usage_survives_an_unload_and_a_restart(own_server):
    tenant = new_tenant(own_server, "a", "b")
    first, second = Application(own_server, f"{tenant}/a"), Application(own_server, f"{tenant}/b")
    first.exchange(100)
    own_server.admin("PUT", f"{first.topic}/unload")
    first.exchange(500, batching_enabled=True)
    second.exchange(7)
    own_server.disconnect()
    assert own_server.process.stop(signal.SIGTERM) == 0
    own_server.start()
    assert (first.usage()["messagesOut"], second.usage()["messagesIn"]) == (600, 7)
    first.exchange(30)
    first.check()
    second.check()


def test_brokers_add_to_one_record_and_a_crash_keeps_what_was_saved(cluster):
    tenant = new_tenant(cluster, "n")
    application = Application(cluster, f"{tenant}/n")
    topics = {cluster.owner(f"persistent://{tenant}/n/t{i}")["name"]: f"{tenant}/n/t{i}" for i in range(30)}
    assert len(topics) > 1
    producers = [cluster.producer(topic) for topic in topics.values()]

    def send_to_each(sent_before):
        for producer in producers:
            send(producer, range(100))
        sent = sent_before + 100 * len(producers)
        until("usage has everything", lambda: application.usage().get("messagesIn", 0) >= sent)
        assert application.usage()["messagesIn"] == sent
        return sent

    sent = send_to_each(0)
    victims = cluster.nodes(name=next(iter(topics)))
    cluster.avoid(victims)
    cluster.kill(victims)
    send_to_each(sent)


def test_usage_is_summed_through_a_migration_and_outlives_a_cluster(own_region):
    region, tenant = own_region, new_tenant(own_region, "n", clusters=["c2"])
    application = Application(region, f"{tenant}/n")
    application.exchange(200)
    region.admin("PUT", f"{application.topic}/unload")
    application.exchange(100, batching_enabled=True)
    region.move(tenant)
    region.ask("migrate", "finalize", tenant)
    application.exchange(50)
    hours = application.check()["hours"]
    by_cluster = {name: sum(hour["messagesIn"] for hour in hours if hour["cluster"] == name) for name in ["c1", "c2"]}
    assert by_cluster == {"c1": 50, "c2": 300}

    former = region.nodes(cluster="c2")
    region.kill(former)
    assert "incomplete without the cluster c2" in region.refusal("usage", "--tenant", tenant)
    assert region.request("GET", usage_path("public")).ok
    region.start(former)
    until("c2 answers again", lambda: region.request("GET", usage_path(tenant)).ok)
    region.ask("clusters", "cordon", "c2")
    region.ask("clusters", "remove", "c2")
    region.kill(former)
    application.check()


def test_the_command_prints_a_table_json_and_csv_in_which_names_stay_text(server):
    server.admin("PUT", "tenants/=1", {"allowedClusters": ["standalone"]})
    for name in ["2", "22"]:
        server.admin("PUT", f"namespaces/=1/{name}")
    application, other = Application(server, "=1/2"), Application(server, "=1/22")
    other.exchange(1)
    application.exchange(3)
    size, _ = str(application.check()["bytesIn"]), other.check()
    days = [str(date.today() + timedelta(days=days)) for days in (-2, 2)]
    command = ["usage", "--tenant", "=1", "--from", days[0], "--to", days[1], "--admin-url", server.admin_url]

    assert list(json.loads(geminga(*command, "--json"))["namespaces"]) == ["=1/2", "=1/22"]
    [row] = csv.DictReader(geminga(*command, "--namespace", 2, "--csv").splitlines())
    cells = ["=1/2", f"{days[0]}T00:00:00Z", f"{days[1]}T00:00:00Z", "3", size, "3", size, size]
    assert list(row.values())[:8] == ["'=1/2", *cells[1:]]
    assert (row["messages_in"], row["peak_storage_bytes"]) == ("3", size)
    assert geminga(*command).splitlines()[1].split()[:8] == cells
    assert server.admin("GET", usage_path("=1", f"to={days[0]}"))["namespaces"] == {}

    server.admin("DELETE", "tenants/=1?force=true")
    assert "Tenant does not exist" in refusal(*command)
    server.admin("PUT", "tenants/=1", {"allowedClusters": ["standalone"]})
    assert json.loads(geminga(*command, "--json"))["namespaces"] == {}


def test_a_time_that_is_wrong_or_too_old_is_said_to_be(server):
    for query, status, cause in [
        ("from=yesterday", 400, "2026-01-31"),
        ("to=2026-01-01T00:00:00%2B02:00", 400, "UTC"),
        ("from=9999-01-02&to=9999-01-01", 400, "before"),
        ("from=2001-01-01&to=2001-02-01", 412, "100 days"),
        ("namespace=a/b", 412, "not valid"),
    ]:
        reply = server.request("GET", usage_path("public", query))
        assert (reply.status_code, cause in reply.json()["reason"]) == (status, True), query
    reply = server.request("GET", usage_path("public", "from=1970-01-01&to=9999-12-31T23:59:59Z"))
    assert reply.json()["from"] in reply.headers["Warning"]
