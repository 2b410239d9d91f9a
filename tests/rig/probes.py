"""What a node says about itself over HTTP."""

import os
from pathlib import Path

import requests


def status_of(url):
    return requests.get(url, timeout=10).status_code


def is_ready(http_url):
    return status_of(f"{http_url}/ready") == 200


def is_healthy(http_url):
    return requests.get(f"{http_url}/admin/v2/brokers/health", timeout=10).text == "ok"


def metrics(http_url):
    """Every sample that names no tenant, by its name and labels as they are written."""
    reply = requests.get(f"{http_url}/metrics?tenants=false", timeout=30)
    reply.raise_for_status()
    samples = [line.rpartition(" ") for line in reply.text.splitlines() if not line.startswith("#")]
    return {series: float(value) for series, _, value in samples}


def resident_mb(http_url):
    return metrics(http_url)["process_resident_memory_bytes"] / 1e6


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def is_stopped(pid):
    """Whether every thread is."""
    try:
        return all(stat.read_text().rpartition(") ")[2][0] == "T" for stat in Path(f"/proc/{pid}/task").glob("*/stat"))
    except (FileNotFoundError, ProcessLookupError):
        return False
