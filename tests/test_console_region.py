"""The console in a browser, on many nodes: the loss of a zone, its repair, and migrations."""

import re

import pytest
from playwright.sync_api import expect

from rig.browser import console
from rig.region import FOR_EVER

pytestmark = pytest.mark.operate


def is_red(element):
    red, green, blue = map(int, re.findall(r"\d+", element.evaluate("it => getComputedStyle(it).borderTopColor")))
    return red > 2 * max(green, blue)


def test_a_killed_zone_turns_red_and_its_repair_is_followed(browser, new_cluster):
    new_cluster.up("--bookies-per-zone", 1)
    cluster, doomed = new_cluster, new_cluster.nodes(zone="a")
    cluster.avoid(doomed)
    topic, fragile = cluster.new_topic(retention=FOR_EVER), cluster.new_topic("1-1-1", retention=FOR_EVER)
    producer = cluster.producer(topic)
    producer.send(b"before")
    segments = f"topics/{topic.replace('://', '/')}/segments"

    with console(browser, cluster) as tab:
        tab.open("map")
        zone, other = tab.region("Zone a"), tab.region("Zone b")
        for node in cluster.nodes():
            place = tab.region(f"Zone {node['zone']}").get_by_role("listitem").filter(has_text=node["name"])
            expect(place).to_contain_text(re.compile(f"{node['role']}.*Up"))
        assert not is_red(zone)
        tab.press("What if this zone fails?", zone)
        expect(tab.region("What if zone a fails?")).to_contain_text(re.compile("would survive.*2 of 3 voters left"))
        tab.press("What if this zone fails?", other)
        cluster.producer(fragile).send(b"one copy")
        tab.page.reload()
        answer = tab.region("What if zone a and zone b fail?")
        expect(answer).to_contain_text(re.compile("would not survive.*No majority: 1 of 3"))
        expect(answer.get_by_role("link", name=topic.removeprefix("persistent://"))).to_be_visible()
        tab.press("Close")
        cluster.admin("DELETE", f"{fragile}?force=true")

        cluster.kill(doomed)
        expect(zone.locator("header")).to_contain_text("Down")
        expect(zone.locator(".health")).to_have_text(["Gone", "Down", "Down", "Gone", "Gone"])
        expect(tab.main.get_by_text("Zone a is down")).to_be_visible()
        expect(other.locator("header")).to_contain_text("Healthy")
        assert (is_red(zone), is_red(other)) == (True, False)

        producer.send(b"meanwhile")
        tab.open(segments)
        expect(tab.main.get_by_role("img", name="On c1-bookie-a1, which is down").first).to_be_visible()
        expect(tab.main.get_by_role("img", name="On c1-bookie-b1", exact=True).first).to_be_visible()
        expect(tab.main.get_by_text("1 vacant").first).to_be_visible()

        tab.open("repair")
        expect(tab.main.get_by_role("progressbar", name="Repaired")).to_have_attribute("aria-valuenow", "0")
        expect(tab.region("Most endangered ledgers")).to_contain_text(topic.removeprefix("persistent://"))
        for verb, is_on in [("off", False), ("on", True)]:
            tab.press(f"Turn repair {verb}…")
            tab.press(f"Turn {verb}")
            expect(tab.page.get_by_role("dialog")).to_be_hidden()
            assert cluster.admin("GET", "../geminga/v1/autorecovery")["repair"] == is_on
        cluster.start(doomed)
        expect(tab.main.get_by_text("Every ledger has all its copies, where they belong")).to_be_visible()
        tab.open("map")
        expect(zone.locator("header")).to_contain_text("Healthy")

        # No other bookie of its zone can take its copies.
        cluster.admin("PUT", "../geminga/v1/bookies/c1-bookie-a1/decommission?force=true")
        expect(zone).to_contain_text(re.compile("Degraded.*draining"))
        tab.follow("Copies and repair")
        expect(tab.region("Decommissioning c1-bookie-a1")).to_contain_text("cannot move")


def test_a_migration_is_aborted_and_another_runs_to_its_end(browser, own_region):
    region, topic = own_region, "persistent://acme/orders/t"
    region.new_tenant("acme", "c1", ["orders"])
    consumer, producer = region.consumer(topic), region.producer(topic)
    for _ in range(30):
        producer.send(bytes(100_000))

    def plan(target, rate):
        tab.page.get_by_label("Target cluster").select_option(target)
        tab.type("Rate, in MiB a second", rate)
        tab.press("Plan")

    with console(browser, region) as tab:
        tab.open("map")
        for site, cluster in [("Cluster c1", "c1"), ("Cluster c2", "c2"), ("Lookup service", None)]:
            for node in region.nodes(cluster=cluster):
                expect(tab.region(site)).to_contain_text(node["name"])
        tab.open("tenants/acme/orders")
        tab.follow("Migrate…")
        region.ask("clusters", "cordon", "c2")
        plan("c2", "")
        expect(tab.main.get_by_role("alert")).to_contain_text(re.compile("cannot move to c2.*cordoned"))
        region.ask("clusters", "open", "c2")

        running = tab.region("acme/orders → c2")
        plan("c2", "0.001")
        tab.press("Start the migration")
        expect(running.locator("[aria-current=step]")).to_contain_text("Copy messages")
        tab.press("Abort…")
        tab.press("Abort it")
        expect(tab.row("acme/orders")).to_contain_text("Aborted")
        assert region.home("acme/orders") == "c1"

        plan("c2", "0.001")
        tab.press("Start the migration")
        tab.press("Change rate…", running)
        tab.page.get_by_role("dialog").get_by_label("Rate").fill("100")
        tab.press("Change it")
        expect(tab.row("acme/orders")).to_contain_text(re.compile(r"Done2\.8\d MiB"))
        assert region.home("acme/orders") == region.served_by(topic) == "c2"
        assert len(consumer.receive().data()) == 100_000
        tab.press("Finalize…")
        tab.press("Delete the old copies")
        expect(tab.row("acme/orders")).to_contain_text("1 old copy deleted")
        assert region.clusters()["c1"]["retained_namespaces"] == 0

        tab.open("topics/persistent/acme/orders/t/messages?from=0")
        tab.region("Results").get_by_role("listitem").first.click()
        tab.press("Turn tracing on…")
        tab.press("Turn on")
        expect(tab.main.get_by_text("Tracing is off")).to_be_hidden()
        assert region.admin("GET", "namespaces/acme/orders/messageTrace")["enabled"]
