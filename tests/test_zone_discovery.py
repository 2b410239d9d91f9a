"""A node asks for its zone. Every address here is that of a mock on loopback."""

import json
import ssl
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from rig.binary import geminga, refusal, spare_ports

ROLES = ["metastore", "bookie", "broker", "autorecovery", "compactor", "lookup"]
TOKEN, ZONE = ("PUT", "/latest/api/token"), ("GET", "/latest/meta-data/placement/availability-zone")


@pytest.fixture
def mock():
    """Serves `answer(call, headers)`, which gives a status and a text. Returns the URL, and the calls as they come."""

    def start(answer, tls=None):
        calls = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                calls.append((self.command, self.path))
                status, text = answer(calls[-1], self.headers)
                self.send_response(status)
                self.send_header("Content-Length", len(text.encode()))
                self.end_headers()
                self.wfile.write(text.encode())

            do_PUT = do_GET

        server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", calls

    with ExitStack() as stack:
        yield start


def ec2(zone="us-east-1b"):
    """With version 1 turned off."""

    def answer(call, headers):
        if call == TOKEN:
            return (200, "pass") if headers["X-aws-ec2-metadata-token-ttl-seconds"] else (400, "")
        return (200, zone) if (call, headers["X-aws-ec2-metadata-token"]) == (ZONE, "pass") else (401, "")

    return answer


def node(role, folder):
    """Arguments without a zone. Its metastore never answers."""
    port, http_port, absent = spare_ports(3)
    own = {
        "metastore": ["--data-dir", folder, "--cluster", "c", "--id", 1, "--peers", f"1=127.0.0.1:{port}"],
        "bookie": ["--data-dir", folder],
    }
    args = [role, "--http-port", http_port, *own.get(role, [])]
    return (
        args + ["--port", port] * (role == "metastore") + ["--metastore", f"127.0.0.1:{absent}"] * (role != "metastore")
    )


def test_a_bookie_registers_in_the_zone_that_ec2_names_once_it_answers(mock, new_cluster, launch, tmp_path):
    new_cluster.up("--zones", 1, "--bookies-per-zone", 1)
    url, calls = mock(lambda *call: (503, "") if len(calls) == 1 else ec2()(*call))
    argv, (port, http_port) = new_cluster.nodes(role="bookie")[0]["argv"], spare_ports(2)
    args = ["--metastore", argv[argv.index("--metastore") + 1], "--port", port, "--http-port", http_port]
    env = {"GEMINGA_ZONE_FROM": "ec2", "GEMINGA_METADATA_URL": url}
    bookie = launch("bookie", "--name", "new", "--data-dir", tmp_path / "new", *args, env=env)

    def zones():
        nodes = json.loads(geminga("status", "--admin-url", new_cluster.admin_url, "--json"))["nodes"]
        return [it["zone"] for it in nodes if it["name"] == "new"]

    assert bookie.until("it has registered", zones) == ["us-east-1b"]
    assert calls == [TOKEN, TOKEN, ZONE]


@pytest.mark.parametrize("role", ROLES)
def test_every_role_asks_and_takes_no_answer_that_is_not_a_zone(mock, tmp_path, role):
    url, calls = mock(ec2("<html>Sign in</html>"))
    assert "is no zone" in refusal(*node(role, tmp_path), "--zone-from", "ec2", "--metadata-url", url)
    assert calls == [TOKEN, ZONE]


def test_nothing_is_asked_without_a_request(mock, launch, tmp_path):
    url, calls = mock(ec2())
    args = [*node("metastore", tmp_path / "data"), "--metadata-url", url]
    assert "--zone" in refusal(*args)
    assert "cannot be used with" in refusal(*args, "--zone", "a", "--zone-from", "ec2")
    assert "https://" in refusal(*args, "--zone-from", "kubernetes")
    server = launch(*args, "--zone", "a")
    server.until("it starts", lambda: "is starting" in server.log())
    assert calls == []


@pytest.mark.parametrize(("status", "cause"), [(403, "turn the instance's metadata on"), (500, "gave up after 1s")])
def test_a_service_that_refuses_or_fails_stops_the_node(mock, tmp_path, status, cause):
    url, calls = mock(lambda *_: (status, ""))
    flags = ["--zone-from", "ec2", "--metadata-url", url, "--metadata-patience", "1s" if status == 500 else "1m"]
    assert cause in refusal(*node("autorecovery", tmp_path), *flags)
    assert set(calls) <= {TOKEN}


def test_kubernetes_gives_the_label_of_the_machine(mock, launch, tmp_path):
    geminga("certs", "create-ca", "--out", tmp_path / "ca")
    geminga("certs", "issue", "--ca", tmp_path / "ca", "--host", "127.0.0.1", "--out", tmp_path / "api")
    (tmp_path / "ca.crt").write_bytes((tmp_path / "ca.pem").read_bytes())
    (tmp_path / "token").write_text("of-the-pod")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "api.pem", tmp_path / "api.key")
    machines = {"/api/v1/nodes/one": {"topology.kubernetes.io/zone": "west-2"}, "/api/v1/nodes/bare": {}}

    def answer(call, headers):
        if headers["Authorization"] != "Bearer of-the-pod" or call[1] not in machines:
            return 403, '{"message": "cannot get resource nodes"}'
        return 200, json.dumps({"metadata": {"labels": machines[call[1]]}, "spec": {}, "status": {"conditions": []}})

    args = [*node("metastore", tmp_path / "data"), "--zone-from", "kubernetes", "--service-account", tmp_path]
    args += ["--metadata-url", mock(answer, tls)[0]]
    assert "needs --kubernetes-node" in refusal(*args)
    assert "has no label topology.kubernetes.io/zone" in refusal(*args, "--kubernetes-node", "bare")
    assert "cannot get resource nodes" in refusal(*args, "--kubernetes-node", "other")
    server = launch(*args, "--kubernetes-node", "one")
    server.until("it starts", lambda: "is starting" in server.log())
    assert "in the zone west-2" in server.log()
