"""F24: scrapes do not pile up, and hold nothing else up."""

import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from rig.probes import is_healthy, resident_mb
from rig.prometheus import Page, scrape
from rig.security import port_of
from rig.waiting import PATIENCE_SECONDS, scaled

pytestmark = pytest.mark.soak

TOPICS, SCRAPERS, IMPATIENT = 10_000, 20, 8
PARTITIONS = 500


def timed(call, seconds, pause=0.0):
    """How long each call took, over so many seconds."""
    times, end = [], time.monotonic() + seconds
    while (began := time.monotonic()) < end:
        assert call() is not False
        times.append(time.monotonic() - began)
        time.sleep(pause)
    return sorted(times)


def test_twenty_scrapers_of_ten_thousand_topics_are_served_in_time_and_hold_nothing_up(own_server):
    server, url, namespace = own_server, own_server.admin_url, own_server.new_namespace()
    for number in range(TOPICS // PARTITIONS):
        topic = f"persistent://{namespace}/t{number}"
        server.admin("PUT", f"{topic}/partitions", PARTITIONS)
        server.consumer(topic, receiver_queue_size=1)
    probe = server.new_topic()
    producer, seconds = server.producer(probe, batching_enabled=False), scaled(60, least=15)
    quiet = timed(lambda: producer.send(b"x"), 3, 0.01)
    before_mb = resident_mb(url)

    def whole():
        """Parses one metric only: the rest would hold the interpreter's lock, and so the calls that are timed."""
        with closing(HTTPConnection("127.0.0.1", port_of(url), timeout=PATIENCE_SECONDS)) as line:
            line.request("GET", "/metrics")
            text = line.getresponse().read()
        start = text.index(b"# TYPE pulsar_subscriptions_count")
        page = Page(text[start : text.index(b"# HELP", start)].decode())
        assert page.sum("pulsar_subscriptions_count", namespace=namespace) == TOPICS

    def hang_up():
        with socket.create_connection(("127.0.0.1", port_of(url))) as line:
            line.sendall(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
            time.sleep(random.uniform(0, 0.2))

    calls = {
        "health": lambda: is_healthy(url),
        "admin": lambda: server.admin("GET", f"{probe}/stats"),
        "send": lambda: producer.send(b"x"),
    }
    with ThreadPoolExecutor(SCRAPERS + len(calls)) as pool:
        impatient = [pool.submit(timed, hang_up, seconds) for _ in range(IMPATIENT)]
        patient = [pool.submit(timed, whole, seconds, 1) for _ in range(SCRAPERS - IMPATIENT)]
        others = {name: pool.submit(timed, call, seconds, 0.05) for name, call in calls.items()}
    times = {name: future.result() for name, future in others.items()}
    times["scrape"] = sorted(each for future in patient for each in future.result())
    for name, each in (times | {"send, without scrapers": quiet}).items():
        print(f"{name}: {len(each)} calls, median {each[len(each) // 2] * 1e3:.1f} ms, at most {each[-1] * 1e3:.0f} ms")
    page, after_mb = scrape(url), resident_mb(url)
    print(f"{sum(len(it.result()) for it in impatient)} hung up; a page has {len(page.text) / 1e6:.1f} MB")
    print(f"the server went from {before_mb:.0f} to {after_mb:.0f} MB")
    assert len(page.series("pulsar_msg_backlog")) <= 1000 + 2
    assert times.pop("scrape")[-1] < 10
    assert max(each[-1] for each in times.values()) < 2
    assert after_mb < before_mb + 300
