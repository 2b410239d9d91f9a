"""Every built-in drill, ten times, and the loss of a zone with a thousand topics. SEED sets the first run's seed."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from rig.binary import popen
from rig.waiting import scaled

pytestmark = [pytest.mark.soak, pytest.mark.timeout(3600)]

SCENARIOS = sorted({path.stem for path in (Path(__file__).parents[2] / "drill/scenarios").glob("*.toml")} - {"steady"})


def drill(tmp_path, *args):
    """The report of a drill that must pass. After a failure, its reports and logs are in `tmp_path`."""
    seed = ["--seed", os.environ["SEED"]] if os.environ.get("SEED") else []
    args = ["drill", *args, *seed, "--json", "--out", tmp_path, "--keep", tmp_path]
    with popen(args, signal.SIGTERM, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            stdout, progress = child.communicate()
        finally:
            child.terminate()
    assert child.returncode == 0, progress
    report = json.loads(stdout)
    print({key: report[key] for key in ["scenario", "acknowledged", "longest_pause_ms", "full_redundancy_ms"]})
    return report


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_nothing_is_lost(scenario, tmp_path):
    report = drill(tmp_path, scenario, "--runs", scaled(10))
    assert [run["lost"] for run in report["runs"]] == [0] * scaled(10)


@pytest.mark.parametrize("scenario", ["zone-loss", "zone-partition"])
def test_a_thousand_topics_take_writes_within_five_seconds_of_losing_a_zone(scenario, tmp_path):
    report = drill(tmp_path, scenario, "--topics", 1000, "--rate", 2000, "--max-pause", "5s", "--runs", scaled(3))
    assert report["longest_pause_ms"] <= 5000


@pytest.mark.parametrize("scenario", ["zone-loss", "zone-partition", "migration", "kafka-zone-loss"])
def test_nothing_is_lost_with_tls_and_authentication(scenario, tmp_path):
    report = drill(tmp_path, scenario, "--secure", "--runs", scaled(3))
    assert [run["lost"] for run in report["runs"]] == [0] * scaled(3)
    layout = json.loads(next(tmp_path.glob("seed-*/cluster.json")).read_text())
    assert layout["service_url"].startswith("pulsar+ssl://")
