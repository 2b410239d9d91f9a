"""Tokens, certificates and passwords, as the official client shows them."""

import shutil
import ssl
import subprocess
from collections import Counter
from contextlib import ExitStack

import pulsar
import pytest
import requests

from rig import wire
from rig.binary import geminga, refusal, spare_ports
from rig.security import replace, sign
from rig.waiting import until


def status(server, **options):
    return server.request("GET", "namespaces/shop/orders/topics", **{"role": None} | options).status_code


def bearing(token):
    return {"headers": {"Authorization": f"Bearer {token.strip()}"}}


def openssl(folder, *args):
    subprocess.run(["openssl", *args], cwd=folder, check=True, capture_output=True)


def test_tokens_of_each_kind_of_key_are_taken_and_no_secret_is_logged(secure_server):
    secrets = secure_server.secrets
    geminga("tokens", "create-key-pair", "--private-key", secrets / "ec.key", "--public-key", secrets / "ec.pub")
    # In DER, as Pulsar's own tool writes them.
    openssl(secrets, "genpkey", "-algorithm", "RSA", "-out", "rsa.pem")
    openssl(secrets, "pkcs8", "-topk8", "-nocrypt", "-in", "rsa.pem", "-outform", "DER", "-out", "rsa.key")
    openssl(secrets, "pkey", "-in", "rsa.pem", "-pubout", "-outform", "DER", "-out", "rsa.pub")
    topic = secure_server.start(f"--token-public-key={secrets / 'ec.pub'},{secrets / 'rsa.pub'}", "--log=debug")
    keys = [("--secret-key", "token.key"), ("--private-key", "ec.key"), ("--private-key", "rsa.key")]
    tokens = [
        geminga("tokens", "create", kind, secrets / key, "--role=writer", "--expires-in=1h") for kind, key in keys
    ]
    for token in tokens:
        secure_server.connect(authentication=pulsar.AuthenticationToken(token.strip())).create_producer(topic).send(
            b"x"
        )
        assert status(secure_server, **bearing(token)) == 200
    assert "role writer" in geminga("tokens", "verify", "--public-key", secrets / "ec.pub", stdin=tokens[1])
    assert "not signed" in refusal("tokens", "verify", "--public-key", secrets / "ec.pub", stdin=tokens[2])
    tokens += [sign(b"k" * 32, sub="writer"), secure_server.token("writer", exp=1)]
    assert [status(secure_server, **bearing(token)) for token in tokens[3:]] == [401, 401]
    until("both are audited", lambda: len(secure_server.audit("refusals")) == 2)
    logged = secure_server.process.log() + str(secure_server.audit("refusals") + secure_server.audit("changes"))
    assert not [token for token in tokens if token.strip().rpartition(".")[2] in logged]
    assert {path.stat().st_mode & 0o077 for path in secrets.iterdir() if not path.name.startswith("rsa")} == {0}


def test_a_key_is_rotated_without_a_restart(secure_server):
    secrets, new = secure_server.secrets, b"n" * 32
    (secrets / "next.key").touch()
    secure_server.start(f"--token-secret-key={secrets / 'next.key'}")
    tokens = [secure_server.token("reader"), sign(new, sub="reader")]

    def statuses():
        return [status(secure_server, **bearing(token)) for token in tokens]

    assert statuses() == [200, 401]
    with secure_server.by_hand("reader") as connection:
        replace(secrets / "next.key", new)
        until("both keys count", lambda: statuses() == [200, 200])
        replace(secrets / "token.key", b"too short")
        until("it is noticed", lambda: "keeping a key for tokens as before" in secure_server.process.log())
        assert statuses() == [200, 200]
        (secrets / "token.key").unlink()
        assert b"not signed by a key" in connection.read(wire.ERROR)[3]
    assert statuses() == [401, 200]


def test_a_client_certificate_names_its_role(secure_server):
    secrets = secure_server.secrets
    topic = secure_server.start("--tls-client-ca", secure_server.ca)
    writer = secure_server.issue("writer", "--role", "writer")
    client = secure_server.connect(authentication=pulsar.AuthenticationTLS(*writer))
    client.create_producer(topic).send(b"x")
    with pytest.raises(pulsar.AuthorizationError):
        client.subscribe(topic, "s")
    assert (status(secure_server, cert=writer), status(secure_server)) == (200, 401)
    flags = ["--tls-ca", secure_server.ca, "--client-cert", writer[0], "--client-key", writer[1]]
    geminga("produce", topic, "--service-url", secure_server.service_url, *flags, stdin="hello\n")
    assert secure_server.admin("GET", f"{topic}/stats")["msgInCounter"] == 2

    # The other authority has the same name. Before OpenSSL 3.2, these certificates are of X.509 version 1.
    (secrets / "other").mkdir()
    geminga("certs", "create-ca", "--out", secrets / "other/ca")
    request = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "old.key", "-out", "csr"]
    openssl(secrets, "req", "-new", "-subj", "/CN=reader", *request)
    for ca, version in [(ca, version) for ca in ["ca", "other/ca"] for version in ["TLSv1_2", "TLSv1_3"]]:
        openssl(secrets, "x509", "-req", "-in", "csr", "-CA", f"{ca}.pem", "-CAkey", f"{ca}.key", "-out", "old.pem")
        tls = secure_server.tls()
        tls.maximum_version = ssl.TLSVersion[version]
        tls.load_cert_chain(secrets / "old.pem", secrets / "old.key")
        try:
            with wire.Connection(secure_server.port, tls) as connection:
                kind, _ = connection.sign_in(None)
        except OSError:
            kind = None
        assert kind == (wire.CONNECTED if ca == "ca" else None)


def test_passwords_and_the_anonymous_role_work_on_ports_without_tls_too(secure_server):
    passwords, (port, http_port) = secure_server.secrets / "passwords", spare_ports(2)
    passwords.write_text(geminga("tokens", "password", "--role", "writer", stdin="hunter2\r\n"))
    flags = [
        "--password-file",
        passwords,
        "--anonymous-role=reader",
        "--plain-port",
        port,
        "--plain-http-port",
        http_port,
    ]
    topic = secure_server.start(*flags)
    for url in [f"pulsar://localhost:{port}", f"http://localhost:{http_port}", secure_server.admin_url]:
        anonymous = secure_server.connect(None, url)
        consumer = anonymous.subscribe(topic, url[:5].strip(":"))
        with pytest.raises(pulsar.AuthorizationError):
            anonymous.create_producer(topic)
        writer = secure_server.connect(url=url, authentication=pulsar.AuthenticationBasic("writer", "hunter2"))
        writer.create_producer(topic).send(url.encode())
        assert consumer.receive(60_000).data() == url.encode()
    # Wrong credentials are not taken for none.
    assert [status(secure_server, auth=auth) for auth in [None, ("writer", "hunter2"), ("writer", "x")]] == [
        200,
        200,
        401,
    ]
    with wire.Connection(port) as connection:
        connection.write(wire.frame(wire.CONNECT, {1: "by-hand", 3: "writer:hunter2", 5: "basic"}))
        connection.read(wire.CONNECTED)
        replace(secure_server.secrets / "token.key", b"a mistake in another file")
        replace(passwords, b"")
        assert b"changed or removed" in connection.read(wire.ERROR)[3]
    with wire.Connection(port) as proxy:
        proxy.write(wire.frame(wire.CONNECT, {1: "proxy", 7: "somebody"}))
        assert b"proxy" in proxy.read(wire.ERROR)[3]


def test_a_guesser_is_told_nothing_quickly_and_locks_nobody_else_out(secure_server):
    passwords, [port] = secure_server.secrets / "passwords", spare_ports(1)
    passwords.write_text("".join(geminga("tokens", "password", "--role", role, stdin="right") for role in ["a", "b"]))
    secure_server.start("--password-file", passwords, "--plain-port", port)

    def attempt(credentials, source):
        connection = stack.enter_context(wire.Connection(port, source=source))
        connection.write(wire.frame(wire.CONNECT, {1: "by-hand", 3: credentials, 5: "basic"}))
        return connection

    with ExitStack() as stack:
        guesses = [attempt(f"a:guess-{number}", "127.0.0.2") for number in range(200)]
        attempt("b:right", "127.0.0.1").read(wire.CONNECTED)
        codes = Counter(guess.read(wire.ERROR)[2] for guess in guesses)
    assert codes.keys() == {wire.AUTHENTICATION_ERROR, wire.TOO_MANY_REQUESTS}
    assert codes[wire.AUTHENTICATION_ERROR] < 100


def test_a_certificate_is_replaced_without_a_restart_or_a_lost_connection(secure_server):
    secrets, topic = secure_server.secrets, secure_server.start()
    geminga("certs", "create-ca", "--out", secrets / "new-ca")
    cert, key = secure_server.issue("new", "--host", "localhost", ca="new-ca")
    with secure_server.by_hand("writer") as connection:
        connection.open_producer(topic)
        shutil.copy(cert, secrets / "server.pem")
        until("the mismatch is noticed", lambda: "does not go with the key" in secure_server.process.log())
        assert status(secure_server, role="reader") == 200
        shutil.copy(key, secrets / "server.key")
        until(
            "the new one is shown", lambda: status(secure_server, role="reader", verify=secrets / "new-ca.pem") == 200
        )
        with pytest.raises(requests.exceptions.SSLError):
            status(secure_server)
        connection.write(wire.send_frame(0, b"x"))
        connection.read(wire.SEND_RECEIPT)


def test_commands_say_what_credentials_they_lack(secure_server):
    topic, ca = secure_server.start(), ["--tls-ca", secure_server.ca]
    listing, token = ["tenants", "list", "--admin-url", secure_server.admin_url], secure_server.secrets / "token"
    producing = ["produce", topic, "--service-url", secure_server.service_url, "--timeout", "1s"]
    for command in [listing, producing]:
        assert "--tls-ca" in refusal(*command)
        assert "--token-file" in refusal(*command, *ca)
        token.write_text(f"\ufeff{secure_server.token('reader')}\r\n")
        assert 'the role "reader" is not authorized' in refusal(*command, *ca, "--token-file", token)
    token.write_text(secure_server.token("admin"))
    secure_server.request("PUT", topic)
    lookup = geminga("topics", "lookup", topic, *listing[2:], *ca, "--token-file", token)
    assert lookup.split()[-2:] == [secure_server.service_url, secure_server.admin_url]
    assert geminga(*listing, env={"GEMINGA_TLS_CA": ca[1], "GEMINGA_TOKEN_FILE": str(token)}) == "public\nshop\n"


@pytest.mark.parametrize("role", ["standalone", "broker", "lookup", "bookie", "metastore", "autorecovery"])
def test_no_server_listens_beyond_loopback_without_authentication_unless_asked(tmp_path, role):
    own = {
        "standalone": ["--data-dir", tmp_path],
        "bookie": ["--zone=a", "--metastore=127.0.0.1:1", "--data-dir", tmp_path],
        "metastore": ["--zone=a", "--id=1", "--peers=1=127.0.0.1:1", "--cluster=c", "--data-dir", tmp_path],
    }.get(role, ["--zone=a", "--metastore=127.0.0.1:1"])
    # An address for documentation, which no machine has: getting as far as binding it fails too.
    args = [role, *own, "--bind", "192.0.2.1"]
    assert "--allow-unauthenticated" in refusal(*args)
    assert "cannot listen on 192.0.2.1" in refusal(*args, "--allow-unauthenticated")
    if role in ("broker", "lookup"):
        assert "mutual TLS" in refusal(*args, "--anonymous-role=guest")
    elif role == "standalone":
        assert "--allow-unauthenticated" in refusal(*args, "--anonymous-role=guest", "--superusers=guest")
