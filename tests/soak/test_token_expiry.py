"""Tokens that expire while their connections are open."""

import time

import pulsar
import pytest

from rig import wire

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
