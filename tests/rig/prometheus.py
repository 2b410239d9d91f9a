"""Reads a page of metrics by its labels, and runs a real Prometheus on loopback."""

import json
import re
import signal
import subprocess
from pathlib import Path

import requests

from rig.binary import spare_ports, tethered
from rig.programs import program
from rig.waiting import PATIENCE_SECONDS, until

FILES = Path(__file__).parents[2] / "charts/cluster/files"
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Page:
    def __init__(self, text):
        self.text = text

    def series(self, name, **wanted):
        """The labels and the value of each series that has these labels. None stands for a label that is absent."""
        found = []
        for labels, value in re.findall(rf"^{name}(\{{.*\}})? (\S+)$", self.text, re.MULTILINE):
            labels = {key: json.loads(f'"{text}"') for key, text in LABEL.findall(labels)}
            if all(labels.get(key) == text for key, text in wanted.items()):
                found.append((labels, float(value)))
        return found

    def sum(self, name, **wanted):
        """None if there is no such series."""
        values = [value for _, value in self.series(name, **wanted)]
        return sum(values) if values else None


def scrape(http_url, **options):
    reply = requests.get(f"{http_url}/metrics", timeout=PATIENCE_SECONDS, **options)
    reply.raise_for_status()
    return Page(reply.content.decode())


def promtool(*args, stdin=""):
    return subprocess.run([program("promtool"), *args], input=stdin, capture_output=True, text=True, check=False)


class Prometheus:
    """Scrapes the nodes of a local region every second, as the manual says to, and evaluates the shipped rules."""

    def __init__(self, folder, nodes):
        jobs = {}
        for node in nodes:
            target = {"targets": [node["http_url"].split("//")[1]], "labels": {"cluster": node["cluster"] or "region"}}
            jobs.setdefault(node["role"], []).append(target)
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(FILES / "alerts.yml")],
            "scrape_configs": [
                {"job_name": role, "honor_labels": True, "static_configs": targets} for role, targets in jobs.items()
            ],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        [port] = spare_ports(1)
        self.url = f"http://127.0.0.1:{port}"
        command = [program("prometheus"), f"--config.file={folder / 'prometheus.yml'}"]
        command += [f"--storage.tsdb.path={folder / 'data'}", f"--web.listen-address=127.0.0.1:{port}"]
        with (folder / "prometheus.log").open("wb") as log:
            self.child = subprocess.Popen(tethered(command, signal.SIGKILL), stdout=log, stderr=log)
        until("Prometheus is ready", lambda: requests.get(f"{self.url}/-/ready", timeout=10).ok)

    def query(self, expression):
        """The labels and the value of each series, but for those that are not a number."""
        reply = requests.get(f"{self.url}/api/v1/query", params={"query": expression}, timeout=PATIENCE_SECONDS)
        assert reply.ok, f"{expression}: {reply.text}"
        found = reply.json()["data"]["result"]
        return [(series["metric"], float(series["value"][1])) for series in found if series["value"][1] != "NaN"]

    def alerts(self, name=".+"):
        """The labels of those that are pending or firing."""
        return [labels for labels, _ in self.query(f'ALERTS{{alertname=~"{name}"}}')]

    def close(self):
        self.child.kill()
        self.child.wait()
