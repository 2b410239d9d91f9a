"""The console in a browser, on one server: messages, topics, hostile text, polling and signing in."""

import json
import re
from urllib.parse import quote

import pulsar
import pytest
from playwright.sync_api import expect

from rig import geo
from rig.binary import geminga
from rig.browser import console
from rig.security import replace
from rig.waiting import until

pytestmark = pytest.mark.operate


def view_of(topic):
    return "topics/" + quote(topic.replace("://", "/"))


def legend(tab, chart, series):
    figure = tab.main.get_by_role("figure", name=chart, exact=True)
    return figure.locator(".legend div").filter(has_text=series).locator("dd")


def test_a_message_is_found_by_key_time_and_id_and_its_trace_opens(browser, server):
    topic = server.new_topic()
    server.admin("PUT", f"{topic}/partitions", 2)
    consumer = server.consumer(
        topic,
        "billing",
        consumer_name="biller",
        consumer_type=pulsar.ConsumerType.Shared,
        negative_ack_redelivery_delay_ms=100,
    )
    server.consumer(topic, "keeper").close()
    producer = server.producer(topic, producer_name="till")
    for number in range(60):
        producer.send(f"order number {number}".encode(), partition_key=f"order-{number}", properties={"shop": "north"})
    for _ in range(61):
        message = consumer.receive()
        is_refused = message.partition_key() == "order-7" and message.redelivery_count() == 0
        (consumer.negative_acknowledge if is_refused else consumer.acknowledge)(message)

    with console(browser, server) as tab:
        tab.page.goto(server.admin_url)
        tab.page.get_by_role("link", name="Messages").click()
        expect(tab.main.get_by_role("heading", name="Messages")).to_be_visible()
        tab.page.keyboard.press("/")
        tab.page.keyboard.type(topic)
        tab.type("Key", "order-7")
        tab.page.keyboard.press("Enter")
        results = tab.region("Results").get_by_role("listitem")
        expect(results).to_have_text([re.compile("order number 7")])
        results.get_by_role("button").click()
        for _ in ["as it was opened", "from its address alone"]:
            expect(tab.main.get_by_label("Body")).to_have_text("order number 7")
            expect(tab.main.get_by_role("list", name="Properties")).to_have_text("shopnorth")
            events = ["Produced.*by till", "Stored.*zone", "Deliveredbilling.*to biller", "Redelivery requested"]
            events += ["Delivered.*attempt 2", "Acknowledgedbilling"]
            expect(tab.region("Trace").get_by_role("listitem")).to_have_text([re.compile(it) for it in events])
            tab.page.reload()

        tab.type("Key", "")
        tab.press("Last hour")
        expect(tab.main.get_by_role("button", name="Search further")).to_be_visible()
        while results.count() < 60:
            shown = results.count()
            tab.press("Search further")
            expect(results).not_to_have_count(shown)
            expect(tab.main.get_by_text("Searching…")).to_be_hidden()
        assert len(set(results.all_inner_texts())) == 60

        sent = producer.send(b"\xff\x00binary")
        tab.open(f"{view_of(topic)}-partition-{sent.partition()}/messages")
        expect(tab.main.get_by_text("Search this topic")).to_be_visible()
        tab.type("Or an id", "twelve")
        tab.press("Search")
        expect(tab.main.get_by_role("alert")).to_contain_text("LEDGER:ENTRY")
        tab.type("Or an id", str(sent))
        tab.press("Search")
        results.get_by_role("button").click()
        expect(tab.main.get_by_label("Body")).to_contain_text("ff 00 62 69")


def test_charts_follow_the_backlog_and_a_stuck_subscription_names_who_holds_it(browser, server):
    topic = server.new_topic()
    namespace = topic.split("/")[3]
    consumer = server.consumer(topic, "slow", consumer_name="sleeper", consumer_type=pulsar.ConsumerType.Shared)
    producer = server.producer(topic)
    first = producer.send(b"the first")
    consumer.receive()
    for number in range(30):
        server.admin("PUT", f"{topic}-{number}")

    with console(browser, server) as tab:
        tab.open("tenants")
        tab.follow("public")
        expect(tab.row(f"public/{namespace}").get_by_role("cell").nth(3)).to_have_text("1")
        tab.follow(f"public/{namespace}")
        expect(tab.main.get_by_text("25 of 31")).to_be_visible()
        tab.press("Next")
        expect(tab.main.get_by_text("31 of 31")).to_be_visible()
        tab.page.keyboard.press("/")
        tab.page.keyboard.type("topic-2")
        producer.send(b"the second")
        expect(legend(tab, "Backlog", "Entries")).to_have_text("2")
        # The new figures have disturbed neither the text nor the focus.
        tab.page.keyboard.type("9")
        expect(tab.region("Topics").get_by_role("link")).to_have_text(["topic-29"])
        tab.type("Filter topics", "")
        tab.follow("topic")
        expect(legend(tab, "Messages a second", "In")).not_to_have_text("0/s")
        tab.follow("slow")
        expect(tab.main.get_by_role("status").filter(has_text="Not moving")).to_contain_text("held by sleeper")
        tab.follow(f"{first.ledger_id()}:{first.entry_id()}")
        expect(tab.main.get_by_label("Body")).to_have_text("the first")
        server.admin("POST", f"{topic}/subscription/slow/skip_all")
        tab.page.go_back()
        expect(tab.main.get_by_text("Caught up")).to_be_visible()


def test_hostile_names_and_bodies_are_shown_as_text(browser, server):
    markup = "<img src=x onerror=alert(1)>\"'&amp; %41+?#"
    body = f"<script>alert(1)</script><b id=planted>{markup}</b>"
    namespace = server.new_namespace()
    topic = f"persistent://{namespace}/{markup}"
    consumer = server.consumer(topic, f"../{markup}", consumer_name=markup)
    server.producer(topic, producer_name=markup).send(body.encode(), partition_key=markup, properties={markup: body})
    consumer.receive()

    with console(browser, server, statuses=[404]) as tab:

        def shows(place, text):
            expect(place).to_contain_text(text)
            assert tab.main.locator("img, script, #planted").count() == 0

        tab.open(f"tenants/{namespace}")
        tab.follow(markup)
        shows(tab.region("Producers"), markup)
        tab.follow(f"../{markup}")
        shows(tab.region("Consumers"), markup)
        shows(tab.main.get_by_role("status").filter(has_text="First unacknowledged"), markup)
        tab.follow(markup)
        tab.follow("Messages")
        tab.type("Key", markup)
        tab.press("Search")
        tab.region("Results").get_by_role("listitem").get_by_role("button").click()
        shows(tab.main.get_by_label("Body"), body)
        shows(tab.main.get_by_role("list", name="Properties"), markup + body)
        shows(tab.region("Trace"), f"to {markup}")
        tab.open(f"{view_of(topic)}/subscriptions/{quote(body, safe='')}")
        shows(tab.main.get_by_role("alert").last, f"no subscription “{body}”")
        tab.open("%E0%A4%A")
        shows(tab.main, "no such page")


def test_polling_never_piles_up_rests_while_hidden_and_recovers(browser, server):
    def hide(is_hidden):
        hidden = f"Object.defineProperty(document, 'hidden', {{value: {json.dumps(is_hidden)}, configurable: true}})"
        tab.page.evaluate(f"() => {{ {hidden}; document.dispatchEvent(new Event('visibilitychange')) }}")

    def asked_within(seconds):
        """Runs the page's clock forward. A request that the page has made is seen before one that is made after it."""
        before = len(held)
        for _ in range(5):
            tab.page.clock.fast_forward(seconds * 200)
            tab.page.evaluate("() => fetch('/live').then(() => {})")
        return len(held) - before

    def hold(route):
        held.append(route) if "/nodes" in route.request.url else route.fallback()

    with console(browser, server, statuses=[503]) as tab:
        tab.page.clock.install()
        tab.open("map")
        expect(tab.main.get_by_text("Healthy")).to_be_visible()
        held = []
        tab.page.route(re.compile("/nodes|/live"), hold)
        until("it asks again", lambda: asked_within(5) or held)
        assert asked_within(25) == 0
        hide(True)
        with tab.page.expect_request_finished(lambda request: "/nodes" in request.url):
            held.pop().fallback()
        assert asked_within(3600) == 0
        hide(False)
        until("it asks at once", lambda: asked_within(0) or held)

        held.pop().fulfill(status=503, json={"reason": "the metastore is away"})
        expect(tab.main.get_by_role("status")).to_contain_text(re.compile("Not updated since.*The metastore is away"))
        tab.page.unroute_all()
        tab.page.clock.fast_forward(300_000)
        expect(tab.main.get_by_role("status")).to_have_count(0)


def test_each_role_signs_in_and_sees_what_it_may(browser, secure_server):
    passwords = secure_server.secrets / "passwords"
    passwords.write_text(geminga("tokens", "password", "--role", "shop-admin", stdin="sésame: 1\n"))
    topic = secure_server.start("--password-file", passwords)
    secure_server.consumer(topic)
    secure_server.producer(topic).send(b"a secret", partition_key="k")

    def sign_in(role):
        tab.type("Token", secure_server.token(role))
        tab.press("Sign in")

    with console(browser, secure_server, statuses=[401, 403]) as tab:
        tab.open(f"{view_of(topic)}/messages?key=k")
        tab.type("Token", "wrong")
        tab.press("Sign in")
        expect(tab.main.get_by_role("alert")).to_contain_text("Not signed in")
        sign_in("reader")
        expect(tab.region("Results")).to_contain_text("a secret")
        expect(tab.page.get_by_role("navigation", name="Sections").get_by_role("link")).to_have_text(
            ["Tenants", "Messages"]
        )
        tab.open("")
        tab.page.reload()
        tab.follow("shop/orders")
        expect(legend(tab, "Backlog", "Entries")).to_have_text("1")
        tab.follow("shop")
        expect(tab.main.get_by_role("alert")).to_contain_text("an admin of the tenant shop")
        tab.open("repair")
        expect(tab.main).to_contain_text("This is for superusers")

        tab.press("Sign out")
        sign_in("writer")
        expect(tab.main).to_contain_text("“writer” is not one")
        tab.open(f"{view_of(topic)}/messages?key=k")
        expect(tab.main.get_by_role("alert")).to_contain_text("a grant to consume")

        tab.press("Sign out")
        tab.page.get_by_label("With a password").check()
        assert tab.page.evaluate("() => sessionStorage.length") == 0
        tab.type("User", "shop-admin")
        tab.type("Password", "sésame: 1")
        tab.press("Sign in")
        expect(tab.region("Results")).to_contain_text("a secret")
        tab.open("tenants/shop")
        expect(tab.row("shop/orders")).to_be_visible()
        assert (tab.page.evaluate("() => localStorage.length"), tab.context.cookies()) == (0, [])
        replace(passwords, b"")
        expect(tab.main.get_by_role("status")).to_contain_text("Sign in again")
        assert [url for url in [*tab.requests, tab.page.url] if re.search("eyJ|same", url)] == []


def test_a_topic_shows_how_far_another_region_is_behind(browser, tmp_path):
    with geo.standalones(tmp_path, "east", "west") as world, console(browser, world["east"]) as tab:
        topic = world.new_topic("east", "west")
        with world["west"].out_of_reach():
            world["east"].producer(topic).send(b"stranded")
            tab.open(view_of(topic))
            expect(tab.region("Other regions").get_by_role("row").last).to_have_text(re.compile(r"west\s*Waiting\s*1"))
            expect(tab.main.get_by_text("Replication to west waits")).to_be_visible()
        expect(tab.region("Other regions").get_by_text("Caught up")).to_be_visible()
