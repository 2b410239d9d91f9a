"""Kafka's clients have the tokens, grants, quotas and metering of Pulsar's."""

import signal
import time
from contextlib import closing

import pytest
from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import NewPartitions, NewTopic

from rig import kafka
from rig.binary import geminga, refusal, spare_ports
from rig.kafka import ON_BOOKIES, create_topic, deliver, failure, make_admin, make_producer, numbered, outcome, produce
from rig.probes import is_healthy, metrics
from rig.region import SMALL
from rig.security import SecureStandalone, secure_region
from rig.tenancy import new_tenant, publish_rate, quota_path, usage_path
from rig.waiting import PATIENCE_SECONDS, until

SHOP = "shop/orders"


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with closing(SecureStandalone(tmp_path_factory.mktemp("secure"))) as server:
        server.start("--max-client-connections=40", "--stream-flush-interval=5ms")
        yield server


def topics_seen(bootstrap, **options):
    return set(make_admin(bootstrap, **options).list_topics(timeout=PATIENCE_SECONDS).topics)


def first_error(client_errors, client, code):
    """The text of the first error with this code that a client's `error_cb` has added to the list."""

    def found():
        client.poll(0.05)
        return next((error.str() for error in client_errors if error.code() == code), None)

    return until("the client is refused", found)


def why_not_signed_in(bootstrap, **options):
    errors = []
    return first_error(errors, make_admin(bootstrap, error_cb=errors.append, **options), KafkaError._AUTHENTICATION)


def error_of_send(bootstrap, topic, value=b"x", **options):
    producer = make_producer(bootstrap, **{"enable.idempotence": False} | options)
    [report] = deliver(producer, topic, [value])
    return report.error() and report.error().code()


def error_of_poll(consumer):
    try:
        return until("the consumer is refused", lambda: (record := consumer.poll(0.05)) is not None and record.error())
    except KafkaException as error:
        return error.args[0]


def own_namespace(server):
    tenant = new_tenant(server, "logs")
    return tenant, kafka.signed_in(f"{tenant}/logs")


def test_a_role_does_only_what_it_is_granted_and_the_audit_log_has_it(secure):
    bootstrap = secure.kafka_bootstrap
    owner, writer, reader = (secure.sasl(role, SHOP) for role in ["shop-admin", "writer", "reader"])
    topic = create_topic(bootstrap, **owner)
    produce(bootstrap, topic, numbered(3), **writer)
    assert [record.value() for record in kafka.consume(bootstrap, topic, "g", 3, **reader)] == numbered(3)

    denied = KafkaError.TOPIC_AUTHORIZATION_FAILED
    assert error_of_send(bootstrap, topic, **reader) == denied
    with closing(kafka.make_consumer(bootstrap, **writer)) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        assert error_of_poll(consumer).code() in (denied, KafkaError.GROUP_AUTHORIZATION_FAILED)
    admin = make_admin(bootstrap, **writer)
    assert failure(admin.create_topics([NewTopic("mine", 1)])).code() == denied
    assert failure(admin.create_partitions([NewPartitions(topic, 2)])).code() == denied
    assert failure(admin.delete_topics([topic])).code() == denied
    assert failure(admin.delete_consumer_groups(["g"])).code() == KafkaError.GROUP_AUTHORIZATION_FAILED

    changes = [(entry["role"], entry["action"]) for entry in secure.audit("changes")]
    assert ("shop-admin", f"Kafka: CreateTopics {SHOP}/{topic}") in changes
    action = f'Kafka: Produce("{topic}") in {SHOP}'
    until("the refusal is recorded", lambda: any(entry["action"] == action for entry in secure.audit("refusals")))


def test_a_stranger_is_refused_at_sign_in_and_does_not_learn_what_exists(secure):
    bootstrap = secure.kafka_bootstrap
    assert "token" in why_not_signed_in(bootstrap, **secure.sasl("writer", SHOP) | {"sasl.password": "forged"})
    assert "expired" in why_not_signed_in(bootstrap, **secure.sasl("writer", SHOP, exp=1))
    assert "credentials are needed" in why_not_signed_in(
        bootstrap, **secure.sasl(None, SHOP) | {"sasl.password": "none"}
    )
    for namespace in [SHOP, "shop/absent"]:
        assert "is not authorized" in why_not_signed_in(bootstrap, **secure.sasl("stranger", namespace))
    assert "Namespace not found" in why_not_signed_in(bootstrap, **secure.sasl("shop-admin", "shop/absent"))


def test_a_grant_on_one_topic_opens_no_other_and_can_be_revoked_under_a_consumer(secure):
    bootstrap, owner = secure.kafka_bootstrap, secure.sasl("shop-admin", SHOP)
    guest = secure.sasl("guest", SHOP)
    shared, kept = create_topic(bootstrap, **owner), create_topic(bootstrap, **owner)
    create_topic(bootstrap, name=f"{shared}-partition-0", **owner)
    secure.admin("POST", f"persistent/{SHOP}/{shared}/permissions/guest", ["produce", "consume"])
    secure.admin("POST", f"persistent/{SHOP}/{kept}/permissions/guest", ["produce"])
    assert secure.request("POST", f"persistent/{SHOP}/{shared}/messageTTL?messageTTL=1").status_code == 404
    assert topics_seen(bootstrap, **guest) == {shared, kept}
    # A Pulsar topic of the same name does not wipe them out.
    secure.admin("PUT", f"persistent/{SHOP}/{shared}")
    produce(bootstrap, shared, numbered(1), **guest)
    assert error_of_send(bootstrap, f"{shared}-partition-0", **guest) == KafkaError.TOPIC_AUTHORIZATION_FAILED

    with closing(kafka.make_consumer(bootstrap, **guest)) as consumer:
        consumer.assign([TopicPartition(shared, 0, OFFSET_BEGINNING)])
        kafka.take(consumer, 1)
        secure.admin("DELETE", f"persistent/{SHOP}/{shared}/permissions/guest")
        produce(bootstrap, shared, [b"secret"], **owner)
        refused = until("the consumer hears something", lambda: [it for it in [consumer.poll(0.05)] if it is not None])
        assert refused[0].error().code() == KafkaError.TOPIC_AUTHORIZATION_FAILED


def test_a_password_or_a_certificate_names_a_role_too(secure_server):
    passwords, bootstrap = secure_server.secrets / "passwords", secure_server.kafka_bootstrap
    passwords.write_text(geminga("tokens", "password", "--role", "writer", stdin="hunter2"))
    secure_server.start("--password-file", passwords, "--tls-client-ca", secure_server.ca)
    cert, key = secure_server.issue("reader", "--role", "reader")
    usual = secure_server.sasl(None, SHOP)
    reader = usual | {"sasl.password": "none", "ssl.certificate.location": cert, "ssl.key.location": key}

    produce(bootstrap, "t", [b"x"], **usual | {"sasl.password": "writer:hunter2"})
    assert [record.value() for record in kafka.read(bootstrap, "t", 1, **reader)] == [b"x"]
    assert error_of_send(bootstrap, "t", **reader) == KafkaError.TOPIC_AUTHORIZATION_FAILED
    assert "password" in why_not_signed_in(bootstrap, **usual | {"sasl.password": "writer:hunter3"})


def test_a_connection_ends_with_its_token(secure):
    errors, options = [], secure.sasl("writer", SHOP, exp=int(time.time()) + 3)
    producer = make_producer(secure.kafka_bootstrap, error_cb=errors.append, **options)
    producer.produce("expiring", b"x")
    assert "expired" in first_error(errors, producer, KafkaError._AUTHENTICATION)


def test_pulsar_and_kafka_connections_share_a_role_s_limit(secure):
    secure.admin("POST", f"namespaces/{SHOP}/permissions/crowd", ["consume"])
    held = [secure.by_hand("crowd") for _ in range(40)]
    admin = make_admin(secure.kafka_bootstrap, **secure.sasl("crowd", SHOP))

    def is_refused():
        admin.poll(0.05)
        refusals = [entry for entry in secure.audit("refusals") if entry["role"] == "crowd"]
        return any(entry["action"] == "SaslAuthenticate" and "40 connections" in entry["reason"] for entry in refusals)

    until("the Kafka connection is refused", is_refused)
    for connection in held:
        connection.close()
    assert admin.list_topics(timeout=PATIENCE_SECONDS).brokers


def test_namespaces_keep_their_topics_apart_and_force_deletes_topics_and_groups(server):
    bootstrap, (tenant, mine), (_, theirs) = server.kafka_bootstrap, own_namespace(server), own_namespace(server)
    for options, value in [(mine, b"mine"), (theirs, b"theirs")]:
        produce(bootstrap, create_topic(bootstrap, name="t", config=ON_BOOKIES, **options), [value], **options)
    assert kafka.consume(bootstrap, "t", "g", 1, **mine)[0].value() == b"mine"
    assert "t" not in topics_seen(bootstrap)

    assert server.request("DELETE", f"namespaces/{tenant}/logs").status_code == 409
    assert topics_seen(bootstrap, **mine) == {"t"}
    server.admin("DELETE", f"namespaces/{tenant}/logs?force=true")
    server.admin("PUT", f"namespaces/{tenant}/logs")
    until("the topic has gone", lambda: topics_seen(bootstrap, **mine) == set())
    admin = make_admin(bootstrap, **mine)
    assert admin.list_consumer_groups().result(PATIENCE_SECONDS).valid == []
    assert kafka.read(bootstrap, "t", 1, **theirs)[0].value() == b"theirs"


def test_both_protocols_share_the_quota_of_topics_however_they_race(server):
    bootstrap, (tenant, options) = server.kafka_bootstrap, own_namespace(server)
    server.admin("PUT", quota_path(tenant), {"topics": 7})
    server.admin("PUT", f"persistent/{tenant}/logs/pulsar")
    admins = [make_admin(bootstrap, **options) for _ in range(6)]
    futures = [admin.create_topics([NewTopic(f"t{number}", 2)])[f"t{number}"] for number, admin in enumerate(admins)]
    errors = [error.args[0] for future in futures if (error := future.exception(PATIENCE_SECONDS))]
    assert [(error.code(), "quota is 7" in error.str()) for error in errors] == [
        (KafkaError.POLICY_VIOLATION, True)
    ] * 3

    made = min(topics_seen(bootstrap, **options))
    assert failure(admins[0].create_partitions([NewPartitions(made, 3)])).code() == KafkaError.POLICY_VIOLATION
    assert "quota is 7" in server.request("PUT", f"persistent/{tenant}/logs/another").text
    outcome(admins[0].delete_topics([made]))
    server.admin("PUT", f"persistent/{tenant}/logs/another")


def test_traffic_and_storage_are_metered_and_the_storage_quota_stops_producers(server):
    bootstrap, (tenant, options) = server.kafka_bootstrap, own_namespace(server)
    topic = create_topic(bootstrap, config=ON_BOOKIES, **options)
    produce(bootstrap, topic, [bytes(1000)] * 100, **options)
    kafka.read(bootstrap, topic, 100, **options)

    def metered():
        usage = server.admin("GET", usage_path(tenant))["namespaces"].get(f"{tenant}/logs", {})
        return usage.get("messagesOut") and usage["peakStorageBytes"] >= usage["bytesIn"] and usage

    usage = until("usage has everything", metered)
    assert (usage["messagesIn"], usage["messagesOut"]) == (100, 100)
    assert 100_000 < usage["bytesIn"] == usage["bytesOut"] == usage["peakStorageBytes"] < 110_000

    server.admin("PUT", quota_path(tenant), {"storageBytes": 100_000})
    until("sends fail", lambda: error_of_send(bootstrap, topic, **options) == KafkaError.POLICY_VIOLATION)
    assert len(kafka.read(bootstrap, topic, 100, **options)) == 100
    admin = make_admin(bootstrap, **options)
    outcome(admin.delete_records([TopicPartition(topic, 0, 100)]))
    until("sends pass", lambda: error_of_send(bootstrap, topic, **options) is None)


@pytest.mark.parametrize("rate", ["quota", "totalPublishRate", "publishRate", "dispatch quota"])
def test_a_client_over_a_rate_is_told_to_pause_until_it_has_paid(server, rate):
    bootstrap, (tenant, options) = server.kafka_bootstrap, own_namespace(server)
    topic, pauses = create_topic(bootstrap, config=ON_BOOKIES, **options), []
    if rate.endswith("quota"):
        server.admin(
            "PUT", quota_path(tenant), {f"{'publish' if rate == 'quota' else 'dispatch'}BytesPerSecond": 10_000}
        )
    else:
        server.admin("POST", f"namespaces/{tenant}/logs/{rate}", publish_rate(size=10_000))
    options["throttle_cb"] = lambda event: pauses.append(event.throttle_time)
    producer = make_producer(bootstrap, **{"enable.idempotence": False} | options)
    assert not deliver(producer, topic, [bytes(100_000)])[0].error()
    with closing(kafka.make_consumer(bootstrap, **options)) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        until("it is told", lambda: (producer.poll(0), consumer.poll(0.05)) and pauses)
    assert 9 < pauses[0] < 10


def test_connecting_again_does_not_escape_a_pause(server):
    bootstrap, (tenant, options) = server.kafka_bootstrap, own_namespace(server)
    topic = create_topic(bootstrap, config=ON_BOOKIES, **options)
    server.admin("PUT", quota_path(tenant), {"publishBytesPerSecond": 100})
    assert error_of_send(bootstrap, topic, bytes(100_000), **options) is None
    assert error_of_send(bootstrap, topic, **options | {"message.timeout.ms": 1000}) is not None
    with closing(kafka.make_consumer(bootstrap, **options)) as consumer:
        assert consumer.get_watermark_offsets(TopicPartition(topic, 0), PATIENCE_SECONDS) == (0, 1)


def test_a_namespace_decides_whether_clients_make_topics(server):
    bootstrap, (tenant, options) = server.kafka_bootstrap, own_namespace(server)
    path, producer = f"namespaces/{tenant}/logs/autoTopicCreation", make_producer(bootstrap, **options)
    server.admin("POST", path, {"allowAutoTopicCreation": True, "topicType": "partitioned", "defaultNumPartitions": 3})
    assert len(producer.list_topics("made", PATIENCE_SECONDS).topics["made"].partitions) == 3
    server.admin("POST", path, {"allowAutoTopicCreation": False})
    assert producer.list_topics("no", PATIENCE_SECONDS).topics["no"].error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_each_port_leads_to_the_addresses_that_suit_its_clients(secure_server):
    plain, named = [port for port in spare_ports(5) if port not in vars(secure_server).values()][:2]
    flags = [f"--advertised-listeners=out:kafka://127.0.0.1:{named}", f"--kafka-listener-ports=out={named}"]
    secure_server.start(*flags, f"--plain-kafka-port={plain}")
    with_tls = secure_server.sasl("admin", SHOP) | {"ssl.endpoint.identification.algorithm": "none"}
    for port, host, options in [
        (secure_server.kafka_port, "localhost", with_tls),
        (named, "127.0.0.1", with_tls),
        (plain, "localhost", kafka.signed_in(SHOP, secure_server.token("admin"))),
    ]:
        [broker] = make_admin(f"localhost:{port}", **options).list_topics(timeout=PATIENCE_SECONDS).brokers.values()
        assert (broker.host, broker.port) == (host, port)


def test_standalones_that_name_no_kafka_port_start_side_by_side(launch, tmp_path):
    logs = ""
    for name, http_port in zip("ab", spare_ports(2), strict=True):
        process = launch("standalone", "--data-dir", tmp_path / name, "--port", 0, "--http-port", http_port)
        process.until("it is healthy", lambda http_port=http_port: is_healthy(f"http://localhost:{http_port}"))
        logs += process.log()
    assert "choose another --kafka-port" in logs


def test_a_kafka_port_that_cannot_work_stops_the_server(server, tmp_path):
    ports = ["--port=0", "--http-port=0"]
    assert "--kafka-port" in refusal("standalone", "--data-dir", tmp_path, *ports, "--kafka-port", server.kafka_port)
    assert "needs --object-store" in refusal("broker", "--zone=a", "--metastore=127.0.0.1:1", *ports, "--kafka-port=0")
    assert "from 1ms to 10s" in refusal("standalone", "--data-dir", tmp_path, *ports, "--stream-flush-interval=0s")


@pytest.mark.parametrize("own_server", [["--stream-flush-interval=1s"]], indirect=True)
def test_a_server_that_stops_answers_what_it_has_taken(own_server):
    bootstrap, reports = own_server.kafka_bootstrap, []
    topic, producer = create_topic(bootstrap), make_producer(bootstrap)
    producer.produce(topic, b"last", on_delivery=lambda error, report: reports.append((error, report.offset())))
    pending = 'geminga_stream_pending_bytes{wal="objects"}'
    until("it has the record", lambda: producer.poll(0) or metrics(own_server.admin_url).get(pending))
    assert own_server.process.stop(signal.SIGTERM) == 0
    assert producer.flush(PATIENCE_SECONDS) == 0
    assert reports == [(None, 0)]


def test_the_lookup_service_and_a_former_cluster_lead_a_client_to_its_namespace(tmp_path):
    with secure_region(tmp_path, *SMALL) as region:
        clusters = {cluster["name"]: cluster["kafka_bootstrap"] for cluster in region.layout()["clusters"]}
        region.furnish("shop", ["c2"])
        owner, writer, reader = (region.sasl(role, SHOP) for role in ["shop-admin", "writer", "reader"])

        def brokers(bootstrap):
            found = make_admin(bootstrap, **reader).list_topics(timeout=PATIENCE_SECONDS).brokers.values()
            return [f"{broker.host}:{broker.port}" for broker in found]

        assert brokers(region.kafka_bootstrap) == [clusters["c2"]]
        assert "is not authorized" in why_not_signed_in(region.kafka_bootstrap, **region.sasl("stranger", SHOP))
        region.move(SHOP)
        assert brokers(region.kafka_bootstrap) == brokers(clusters["c2"]) == [clusters["c1"]]

        topic = create_topic(region.kafka_bootstrap, **owner)
        produce(clusters["c2"], topic, numbered(5), **writer)
        assert [it.value() for it in kafka.consume(region.kafka_bootstrap, topic, "g", 5, **reader)] == numbered(5)
        assert error_of_send(clusters["c2"], topic, **reader) == KafkaError.TOPIC_AUTHORIZATION_FAILED
