"""Kafka's Java client, old and new, its command-line tools, kcat and sarama, on three zones and a lookup service."""

import json
import re
import signal
import subprocess
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from rig.binary import tethered
from rig.program import Program, built, java
from rig.region import running
from rig.waiting import PATIENCE_SECONDS, until

pytestmark = pytest.mark.compat

# A consumer that closes waits for its last fetch.
BRISK = "--command-property fetch.max.wait.ms=50"
AGES = ["current", "old"]
SCENARIOS = re.findall(r"public void (\w+)\(\)", (Path(__file__).parent / "kafka/java/KafkaScenarios.java").read_text())


@pytest.fixture(scope="module")
def zones(tmp_path_factory):
    flags = ["--bookies-per-zone", 1, "--metastores", 1]
    with running(tmp_path_factory.mktemp("kafka"), *flags, clusters=1) as region:
        yield region


@pytest.fixture(scope="module")
def jvm(tmp_path_factory):
    """The JVM of a class with the client of an age, which starts when it is first wanted."""
    logs, started = tmp_path_factory.mktemp("programs"), {}
    with ExitStack() as programs:

        def jvm(name, age="current"):
            if (name, age) not in started:
                program = Program(logs / f"{name}-{age}.log", *java(f"kafka-{age}", name))
                started[name, age] = programs.enter_context(closing(program))
            return started[name, age]

        yield jvm


@pytest.fixture
def topic():
    return f"t{uuid.uuid4().hex[:8]}"


@pytest.fixture
def tool(zones, jvm, tmp_path):
    """Runs one of Kafka's tools, and returns its output as rows of words."""

    def tool(name, arguments, stdin=""):
        source, sink = tmp_path / "stdin", tmp_path / "stdout"
        source.write_text(stdin)
        words = [source, sink, name, "--bootstrap-server", zones.kafka_bootstrap, *arguments.split()]
        try:
            jvm("KafkaTools").ask("\t".join(map(str, words)), "0")
        finally:
            print(name, arguments, sink.read_text(), sep="\n")
        return [line.split() for line in sink.read_text().splitlines() if line.strip()]

    return tool


def output(*command, stdin=""):
    done = subprocess.run(
        tethered(command, signal.SIGKILL), input=stdin, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("age", AGES)
def test_java(zones, jvm, topic, age, scenario):
    jvm("KafkaScenarios", age).ask(f"{scenario}\t{topic}\tbootstrap.servers={zones.kafka_bootstrap}", "passed")


def test_java_signs_in_to_a_namespace_over_tls(secure_server, jvm):
    secure_server.start()
    secure_server.admin("POST", "namespaces/shop/orders/permissions/shop-admin", ["produce", "consume"])
    login = f'username="shop/orders" password="token:{secure_server.token("shop-admin")}"'
    settings = [
        f"bootstrap.servers={secure_server.kafka_bootstrap}",
        "security.protocol=SASL_SSL",
        "sasl.mechanism=PLAIN",
        f"sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required {login};",
        "ssl.truststore.type=PEM",
        f"ssl.truststore.location={secure_server.ca}",
    ]
    jvm("KafkaScenarios").ask("\t".join(["groupsAreAdministered", "signed", *settings]), "passed")


def test_the_tools_take_a_topic_and_a_group_through_their_lives(tool, topic, tmp_path):
    tool("TopicCommand", f"--create --topic {topic} --partitions 1 --config retention.ms=3600000")
    until("the topic is listed", lambda: [topic] in tool("TopicCommand", "--list"))
    assert "retention.ms=3600000" in tool("TopicCommand", f"--describe --topic {topic}")[0][-1]
    tool("ConfigCommand", f"--alter --topic {topic} --add-config retention.ms=7200000")
    until(
        "the setting shows", lambda: "retention.ms=7200000" in str(tool("ConfigCommand", f"--describe --topic {topic}"))
    )

    tool("ConsoleProducer", f"--topic {topic}", stdin="".join(f"{n}\n" for n in range(10)))
    assert tool("GetOffsetShell", f"--topic {topic}") == [[f"{topic}:0:10"]]

    def consume(count, flags=""):
        rows = tool(
            "consumer.ConsoleConsumer", f"--topic {topic} --group {topic} --max-messages {count} {flags} {BRISK}"
        )
        return [int(number) for [number] in rows]

    def groups(arguments):
        return tool("consumer.group.ConsumerGroupCommand", arguments)

    assert consume(4, "--from-beginning") == [0, 1, 2, 3]
    assert [topic] in groups("--list")
    assert groups(f"--describe --group {topic}")[-1][:6] == [topic, topic, "0", "4", "10", "6"]
    assert "Empty" in groups(f"--describe --state --group {topic}")[-1]
    groups(f"--reset-offsets --group {topic} --topic {topic} --shift-by 3 --execute")
    assert consume(2) == [7, 8]

    doomed = tmp_path / "offsets.json"
    doomed.write_text(json.dumps({"version": 1, "partitions": [{"topic": topic, "partition": 0, "offset": 5}]}))
    assert tool("DeleteRecordsCommand", f"--offset-json-file {doomed}")[-1][-2:] == ["low_watermark:", "5"]
    groups(f"--reset-offsets --group {topic} --all-topics --to-earliest --execute")
    assert consume(1) == [5]

    groups(f"--delete --group {topic}")
    assert [topic] not in groups("--list")
    tool("TopicCommand", f"--alter --topic {topic} --partitions 3")
    until("the partitions show", lambda: len(tool("GetOffsetShell", f"--topic {topic}")) == 3)
    tool("TopicCommand", f"--delete --topic {topic}")
    until("the topic is gone", lambda: [topic] not in tool("TopicCommand", "--list"))


def test_java_is_told_what_to_set_in_place_of_the_new_group_protocol(tool, jvm, topic):
    tool("consumer.ConsoleConsumer", f"--topic {topic} --command-property group.protocol=consumer")
    assert "group.protocol=classic" in jvm("KafkaTools").log.read_text()


def test_kcat(zones, topic):
    def kcat(arguments, stdin=""):
        return output("kcat", "-b", zones.kafka_bootstrap, *arguments.split(), stdin=stdin).split()

    kcat(f"-P -t {topic} -p 0 -K : -z zstd -X enable.idempotence=true", "a:1\nb:2\nc:3\n")
    assert len(json.loads("".join(kcat(f"-L -J -t {topic}")))["brokers"]) == 3
    assert kcat(f"-C -t {topic} -p 0 -o -2 -e -f %o=%k=%s\\n") == ["1=b=2", "2=c=3"]
    member = f"-G {topic} -X auto.offset.reset=earliest -e {topic}"
    assert kcat(member) == ["1", "2", "3"]
    kcat(f"-P -t {topic} -p 0", "4\n")
    assert kcat(member) == ["4"]


@pytest.mark.parametrize("version", ["2.1.0", "4.0.0"])
def test_sarama(zones, topic, version):
    assert output(built("sarama"), zones.kafka_bootstrap, topic, version) == "passed\n"


@pytest.mark.soak
def test_java_keeps_its_generation_and_every_record_through_kills_and_migrations(tmp_path):
    with running(tmp_path, "--bookies-per-zone", 1, "--metastores", 1) as region, ExitStack() as stack:
        bootstrap = f"bootstrap.servers={region.kafka_bootstrap}"
        programs = [
            Program(tmp_path / f"{age}.log", *java(f"kafka-{age}", "KafkaTraffic"), age, bootstrap) for age in AGES
        ]
        for program in programs:
            stack.enter_context(closing(program))

        def progress():
            for program in programs:
                program.ask("", "flowing")

        progress()
        for broker in region.nodes(role="broker", cluster="c1"):
            region.kill([broker])
            progress()
            region.start([broker])
        for _ in range(3):
            left = region.move("public/default")
            progress()
        region.kill(region.nodes(cluster=left))
        progress()
