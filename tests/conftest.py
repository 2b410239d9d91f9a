"""Servers for tests. When a test fails, its report ends with their logs."""

from contextlib import closing

import pytest

pytest.register_assert_rewrite("rig")

from rig.binary import Process  # noqa: E402
from rig.browser import chromium  # noqa: E402
from rig.cluster import Cluster  # noqa: E402
from rig.region import SMALL, running  # noqa: E402
from rig.s3 import S3  # noqa: E402
from rig.security import SecureStandalone  # noqa: E402
from rig.standalone import Standalone  # noqa: E402

LOG_TAIL_LINES = 25


@pytest.fixture(scope="module")
def module_server(tmp_path_factory):
    with closing(Standalone(tmp_path_factory.mktemp("shared"))) as server:
        server.wait()
        yield server


@pytest.fixture
def server(module_server):
    """A standalone that the tests of a file share, each in namespaces of its own."""
    yield module_server
    module_server.disconnect()


@pytest.fixture
def own_server(request, tmp_path):
    """A standalone to kill or damage. Parametrize it indirectly to give it flags."""
    with closing(Standalone(tmp_path, *getattr(request, "param", ()))) as server:
        server.wait()
        yield server


@pytest.fixture
def secure_server(tmp_path):
    """A standalone with TLS and tokens, for the test to `start` with flags of its own."""
    with closing(SecureStandalone(tmp_path)) as server:
        yield server


@pytest.fixture
def new_cluster(tmp_path):
    """A cluster for the test to bring `up` with flags of its own."""
    with closing(Cluster(tmp_path / "cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(new_cluster):
    """Three zones, each with a metastore node, two bookies and a broker, at 3-3-2."""
    new_cluster.up()
    return new_cluster


@pytest.fixture(scope="module")
def module_region(tmp_path_factory):
    with running(tmp_path_factory.mktemp("region"), *SMALL) as region:
        yield region


@pytest.fixture
def region(module_region):
    """Two small clusters behind a lookup node, which the tests of a file share."""
    yield module_region
    module_region.disconnect()


@pytest.fixture
def own_region(tmp_path):
    """The same, to change or damage."""
    with running(tmp_path, *SMALL) as region:
        yield region


@pytest.fixture
def s3(tmp_path):
    with closing(S3(tmp_path / "s3")) as server:
        server.wait()
        yield server


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def launch(tmp_path):
    """Starts a server with the arguments given, and kills it after the test."""
    processes = []

    def start(*args, env=None):
        processes.append(Process(tmp_path / f"{args[0]}-{len(processes)}.log", *args, env=env))
        return processes[-1]

    yield start
    for process in processes:
        process.stop()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        fixtures = getattr(item, "funcargs", {})
        logs = sorted(fixtures["tmp_path"].rglob("*.log")) if "tmp_path" in fixtures else []
        logs += [fixtures["server"].process.log_path] if "server" in fixtures else []
        for log in (log for log in logs if log.parent.name == "logs" or "data" not in log.parts):
            lines = log.read_text(errors="replace").splitlines()
            report.sections.append((str(log), "\n".join(lines[-LOG_TAIL_LINES:])))
    return report
