"""The official Java, Go and Python clients on three zones and a lookup service. `make compat` builds the programs."""

import re
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from rig import geo
from rig.program import Program, built, java
from rig.region import FOR_EVER, running
from rig.traffic import Traffic

pytestmark = pytest.mark.compat

SCENARIOS = [
    (source.stem, method)
    for source in sorted(Path(__file__).parent.glob("java/*.java"))
    for method in re.findall(r"public void (\w+)\(\)", source.read_text())
]


@pytest.fixture(scope="module")
def zones(tmp_path_factory):
    # A topic that moved of its own accord would deliver messages again, and start its counters afresh.
    with running(tmp_path_factory.mktemp("compat"), "--set", "broker.balance-interval=0s", clusters=1) as region:
        yield region


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Starts the Go program, or the Java class of the name given."""
    logs = tmp_path_factory.mktemp("programs")
    with ExitStack() as programs:

        def start(name, *args):
            argv = [built("go-traffic")] if name == "go" else java("jars", name)
            return programs.enter_context(closing(Program(logs / f"{name}.log", *argv, *args)))

        yield start


@pytest.fixture(scope="module")
def scenarios(zones, start):
    return start("Scenario", zones.service_url, zones.admin_url)


@pytest.mark.parametrize(("java_class", "method"), SCENARIOS)
def test_java(zones, scenarios, java_class, method):
    scenarios.ask(f"{java_class} {method} {zones.new_namespace()}", "passed")


def test_no_client_loses_repeats_or_reorders_a_message_through_an_unload_and_a_kill_of_the_owner(zones, start):
    topics = [zones.new_topic(deduplication=True, retention=FOR_EVER) for _ in range(2)]
    programs = [start("Traffic", zones.service_url, topics[0]), start("go", zones.service_url, topics[1])]

    with Traffic(zones, topics=2) as python:
        topics += [flow.topic for flow in python.flows]

        def progress():
            python.progress()
            for program in programs:
                program.ask("", "flowing")

        progress()
        for topic in topics:
            zones.admin("PUT", f"{topic}/unload")
        progress()
        while topics:
            owner = zones.owner(topics[0])
            topics = [topic for topic in topics[1:] if zones.owner(topic)["name"] != owner["name"]]
            zones.kill([owner])
            progress()
            zones.start([owner])
        for program in programs:
            program.finish("intact")


@pytest.mark.parametrize("max_pause_ms", [None, pytest.param(2000, marks=pytest.mark.soak)])
def test_java_and_go_follow_a_namespace_there_and_back_and_outlive_its_source(start, tmp_path, max_pause_ms):
    with running(tmp_path, "--bookies-per-zone", 1) as region:
        namespace = region.new_namespace(deduplication=True, retention=FOR_EVER)
        programs = [start(name, region.service_url, f"persistent://{namespace}/{name}") for name in ["Traffic", "go"]]
        for step in ["move", "move", "move", "kill", "finish"]:
            for program in programs:
                program.ask("", "flowing")
            if step == "move":
                left = region.move(namespace)
            elif step == "kill":
                region.kill(region.nodes(cluster=left))
        for program in programs:
            program.finish("intact")
            pause_ms = int(re.search(r"longest wait (\d+) ms", program.log.read_text())[1])
            print(f"{program.log.stem} waited up to {pause_ms} ms for a receipt")
            assert max_pause_ms is None or pause_ms <= max_pause_ms


@pytest.mark.parametrize("ahead", ["east", "west"])
def test_a_java_consumer_that_acks_cumulatively_misses_nothing_in_a_failover_and_return(start, tmp_path, ahead):
    with geo.standalones(tmp_path, "east", "west") as world:
        topic = world.new_topic("east", "west")
        program = start("Cumulative", world.dns_url, topic)
        geo.fail_over_and_return(world, topic, ahead, lambda runs: program.ask(runs, "received"))
        program.finish("closed")
