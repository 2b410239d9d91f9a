"""Tokens that expire while their connections are open."""

import time

import pulsar
import pytest

from rig import wire
from rig.kafka import deliver, make_producer

pytestmark = pytest.mark.soak


def test_a_live_connection_outlasts_its_token_only_by_showing_a_new_one(secure_server):
    topic, asked = secure_server.start(), []

    def fresh():
        asked.append(time.time())
        return secure_server.token("writer", exp=int(time.time()) + 3)

    producer = secure_server.connect(authentication=pulsar.AuthenticationToken(fresh)).create_producer(topic)
    [publisher] = secure_server.admin("GET", f"{topic}/stats")["publishers"]
    expiring, at_start = {"exp": int(time.time()) + 5}, len(asked)
    with (
        secure_server.by_hand("writer", **expiring) as old,
        secure_server.by_hand("writer", can_refresh=True, **expiring) as turncoat,
        secure_server.by_hand("writer", can_refresh=True, **expiring) as mute,
    ):
        turncoat.read(wire.AUTH_CHALLENGE)
        turncoat.write(wire.frame(wire.AUTH_RESPONSE, {2: {1: "token", 2: secure_server.token("admin")}}))
        mute.read(wire.AUTH_CHALLENGE)
        for connection, reason in [(old, b"expired"), (turncoat, b"another role"), (mute, b"expired")]:
            assert reason in connection.read(wire.ERROR)[3]
            connection.wait_closed()
    producer.send(b"still here")
    assert len(asked) > at_start + 1
    assert secure_server.admin("GET", f"{topic}/stats")["publishers"][0]["address"] == publisher["address"]


def test_a_kafka_client_that_renews_its_token_keeps_its_connection(secure_server):
    secure_server.start()
    errors, expiry = [], int(time.time()) + 8
    options = secure_server.sasl("writer", "shop/orders", exp=expiry) | {"error_cb": errors.append}
    producer = make_producer(secure_server.kafka_bootstrap, **options)
    reports = deliver(producer, "renewed", [b"x"])
    producer.set_sasl_credentials("shop/orders", secure_server.token("writer"))
    while time.time() < expiry + 1:
        reports += deliver(producer, "renewed", [b"x"])
        time.sleep(0.2)
    assert [report.offset() for report in reports] == list(range(len(reports)))
    assert errors == []
