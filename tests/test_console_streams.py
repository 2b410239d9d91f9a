"""Stream topics and consumer groups in the console."""

import re
from contextlib import closing

import pytest
from confluent_kafka import TopicPartition
from playwright.sync_api import expect

from rig import kafka
from rig.browser import console

pytestmark = pytest.mark.operate

HOSTILE = "<img src=x onerror=alert(1)>/?#"


def cells(tab, region, text):
    return tab.region(region).get_by_role("row").filter(has_text=text).get_by_role("cell")


def test_a_namespace_leads_to_its_stream_and_to_the_group_that_lags_on_it(browser, server):
    namespace, bootstrap = server.new_namespace(), server.kafka_bootstrap
    options = kafka.signed_in(namespace)
    kafka.create_topic(bootstrap, name="clicks", config=kafka.ON_BOOKIES, **options)
    kafka.produce(bootstrap, "clicks", kafka.numbered(12), **options)
    member = kafka.make_consumer(bootstrap, HOSTILE, **options, **{"client.id": "<b>till</b>"})
    with closing(member), console(browser, server, statuses=[404]) as tab:
        member.subscribe(["clicks"])
        kafka.take(member, 12)
        member.commit(offsets=[TopicPartition("clicks", 0, 5)], asynchronous=False)

        tab.open(f"tenants/{namespace}")
        expect(cells(tab, "Stream topics", "clicks")).to_have_text(["clicks", "bookies", "1", "12", re.compile("B")])
        tab.follow("clicks")
        expect(cells(tab, "Partitions", "12").nth(2)).to_have_text("12")
        expect(cells(tab, "Settings", "retention.ms").nth(1)).to_have_text("604800000default")
        expect(cells(tab, "Consumer groups", HOSTILE)).to_have_text([HOSTILE, "Stable", "1", "7"])
        tab.follow(HOSTILE)
        expect(cells(tab, "Offsets", "clicks")).to_have_text(["clicks", "0", "5", "12", "7", re.compile(".")])
        expect(cells(tab, "Members", "till").nth(1)).to_have_text("<b>till</b>")
        member.commit(asynchronous=False)
        expect(cells(tab, "Offsets", "clicks").nth(4)).to_have_text("0")

        tab.open(f"streams/{namespace}/topics/absent")
        expect(tab.main.get_by_role("alert")).to_contain_text("does not exist")


def test_a_stream_that_is_a_table_shows_how_that_stands(browser, server):
    namespace = server.new_namespace()
    kafka.create_topic(server.kafka_bootstrap, name="clicks", **kafka.signed_in(namespace))
    server.admin("PUT", f"persistent/{namespace}/clicks/table/delta")
    location = server.admin("GET", f"persistent/{namespace}/clicks/table")["delta_location"]
    with console(browser, server) as tab:
        tab.open(f"streams/{namespace}/topics/clicks")
        expect(tab.region("Table")).to_contain_text(location)
