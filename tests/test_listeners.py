"""Clients outside a network are given addresses that they can reach. Relays on loopback stand for the way in."""

from contextlib import ExitStack, closing

import pulsar
import pytest
import requests

from rig import wire
from rig.binary import Process, flag, refusal, spare_ports
from rig.probes import is_ready
from rig.region import SMALL, running
from rig.relay import Relay
from rig.security import port_of
from rig.waiting import PATIENCE_SECONDS, until

BODY = b"x" * 50_000


class Exposed:
    """A node, started again with the listener `outside`: a relay to a port of its own, and one to its HTTP port."""

    def __init__(self, stack, region, node, more=""):
        [self.own_port] = spare_ports(1)
        self.node, self.port = node, int(flag(node["argv"], "--port"))
        self.relay = stack.enter_context(closing(Relay(self.own_port)))
        self.http_relay = stack.enter_context(closing(Relay(port_of(node["http_url"]))))
        self.url, self.http_url = f"pulsar://127.0.0.1:{self.relay.port}", f"http://127.0.0.1:{self.http_relay.port}"
        flags = ["--advertised-listeners", f"outside:{self.url},outside:{self.http_url}{more}"]
        flags += ["--listener-ports", f"outside={self.own_port}"]
        region.kill([node])
        process = Process(region.dir / "logs" / f"{node['name']}.log", *node["argv"][1:], *flags)
        stack.callback(process.stop)
        process.until("it is ready", lambda: is_ready(node["http_url"]))


@pytest.fixture(scope="module")
def exposed(tmp_path_factory):
    """c1 has two brokers and c2 one, all with `outside`; only c2's has `partner`."""
    with running(tmp_path_factory.mktemp("listeners"), *SMALL, "--brokers-per-zone", 2) as region, ExitStack() as stack:
        *brokers, spare = region.nodes(role="broker")
        region.kill([spare])
        region.brokers = [
            Exposed(stack, region, node, ",partner:pulsar://partner.invalid:6650" * (node["cluster"] == "c2"))
            for node in brokers
        ]
        region.front = Exposed(stack, region, region.nodes(role="lookup")[0])
        until("the lookup node reaches them", lambda: sum(len(it["brokers"]) for it in region.clusters().values()) == 3)
        yield region
        region.disconnect()


def connect(region, url, **options):
    logger = pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
    region.clients.append(pulsar.Client(url, logger=logger, operation_timeout_seconds=PATIENCE_SECONDS, **options))
    return region.clients[-1]


def owner(region, topic):
    name = region.owner(topic)["name"]
    return next(broker for broker in region.brokers if broker.node["name"] == name)


def is_relayed(broker, producer):
    """Whether a message goes to the broker through its relay."""
    before = broker.relay.bytes_in
    producer.send(BODY)
    return broker.relay.bytes_in - before >= len(BODY)


def look_up(url, topic, **options):
    return requests.get(f"{url}/lookup/v2/topic/{topic.replace('://', '/')}", timeout=PATIENCE_SECONDS, **options)


def look_up_by_hand(port, topic, listener):
    with wire.Connection(port) as connection:
        connection.greet()
        connection.write(wire.frame(wire.LOOKUP, {1: topic, 2: 1, 7: listener}))
        return connection.read(wire.LOOKUP_RESPONSE)


def test_every_way_in_leads_to_the_owners_address_for_that_network(exposed):
    topic = exposed.new_topic()
    home, front = owner(exposed, topic), exposed.front
    other = next(it for it in exposed.brokers if it.node["cluster"] == "c1" and it is not home)
    for entry in [front, other, home]:
        inside, named = f"pulsar://127.0.0.1:{entry.port}", {"listener_name": "outside"}
        for url, options in [(inside, named), (entry.url, {}), (entry.http_url, {})]:
            assert is_relayed(home, connect(exposed, url, **options).create_producer(topic)), (url, options)
        for url in [inside, entry.node["http_url"]]:
            assert not is_relayed(home, connect(exposed, url).create_producer(topic)), url


def test_an_http_lookup_takes_the_parameter_before_the_header_and_gives_only_that_listeners_urls(exposed):
    topic = exposed.new_topic()
    home, url = owner(exposed, topic), exposed.admin_url
    by_header = look_up(url, topic, headers={"X-Pulsar-ListenerName": "outside"}).json()
    assert (by_header["brokerUrl"], by_header["httpUrl"], by_header["brokerUrlTls"]) == (home.url, home.http_url, "")
    both = look_up(url, topic, params={"listenerName": "outside"}, headers={"X-Pulsar-ListenerName": "other"})
    assert both.json() == by_header
    report = requests.get(f"{home.node['http_url']}/admin/v2/broker-stats/load-report", timeout=PATIENCE_SECONDS)
    assert report.json()["advertisedListeners"]["outside"]["brokerServiceUrl"] == home.url


def test_an_unknown_listener_is_refused_with_those_that_exist(exposed):
    topic, why = exposed.new_topic(), 'has no listener named "nowhere"; it has outside'
    for entry in [exposed.front, exposed.brokers[0]]:
        for port in [entry.port, entry.own_port]:
            answer = look_up_by_hand(port, topic, "nowhere")
            assert 1 not in answer
            assert why in answer[7].decode()
        reply = look_up(entry.node["http_url"], topic, params={"listenerName": "nowhere"})
        assert reply.status_code == 412
        assert why in reply.json()["reason"]


def test_outside_clients_follow_a_migration_and_none_starts_that_would_strand_them(exposed):
    topic = exposed.new_topic()
    namespace, source, target = "/".join(topic.split("/")[2:4]), owner(exposed, topic), exposed.brokers[-1]
    clients = [connect(exposed, exposed.front.url), connect(exposed, source.url)]
    clients.append(connect(exposed, f"pulsar://127.0.0.1:{source.port}", listener_name="outside"))
    consumer = clients[0].subscribe(topic, "s")
    producers = [client.create_producer(topic, send_timeout_millis=0) for client in clients]
    assert all(is_relayed(source, producer) for producer in producers)
    exposed.move(namespace, "c2")
    assert all(is_relayed(target, producer) for producer in producers)
    received = set()
    while len(received) < 2 * len(producers):
        received.add(str(consumer.receive(PATIENCE_SECONDS * 1000).message_id()))
    assert look_up(source.http_url, topic).json()["brokerUrl"] == target.url
    assert look_up_by_hand(source.own_port, topic, "partner")[1] == b"pulsar://partner.invalid:6650"
    why = exposed.refusal("migrate", "start", namespace, "--to", "c1")
    assert "not every broker of c1 has these listeners of c2: partner" in why


def test_a_listeners_port_has_the_servers_tls_and_authentication(secure_server):
    [port] = spare_ports(1)
    with closing(Relay(port)) as relay:
        url = f"pulsar+ssl://localhost:{relay.port}"
        topic = secure_server.start("--advertised-listeners", f"outside:{url}", "--listener-ports", f"outside={port}")
        secure_server.connect("writer", f"pulsar+ssl://localhost:{port}").create_producer(topic).send(BODY)
        assert relay.bytes_in > len(BODY)
        with wire.Connection(port, secure_server.tls()) as stranger:
            kind, fields = stranger.sign_in(None)
        assert (kind, fields[2]) == (wire.ERROR, wire.AUTHENTICATION_ERROR)


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--advertised-listeners=pulsar://a:1"], "write NAME:URL"),
        (["--advertised-listeners=x:pulsar://a"], "write HOST:PORT"),
        (["--advertised-listeners=x:pulsar://a:1,x:pulsar://b:1"], "one URL of each kind"),
        (["--advertised-listeners=x:http://a:1"], "no pulsar:// or pulsar+ssl:// URL"),
        (["--advertised-listeners=" + ",".join(f"n{i}:pulsar://a:1" for i in range(17))], "more than 16 names"),
        (["--listener-ports=x=9999"], "names x, which --advertised-listeners does not"),
        (["--listener-ports=x:9999"], "write NAME=PORT"),
        (["--advertised-listeners=x:kafka://a:1"], "add --kafka-listener-ports x=PORT"),
        (["--kafka-listener-ports=x=9999"], "names x, to which --advertised-listeners gives no kafka:// URL"),
    ],
)
def test_a_bad_listener_stops_the_server_with_its_cause(tmp_path, flags, why):
    assert why in refusal("standalone", "--data-dir", tmp_path, *flags)
