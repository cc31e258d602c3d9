"""What the broker sees and allows, and workers with the wrong weights."""

import base64
import json
import re
import signal
import socket

import pytest
from support import tiny_model
from support.fleet import Fleet, eventually
from support.openssl import openssl
from support.program import TIMEOUT

CHAT = "/v1/chat/completions"


def question(text, **more):
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 24, **more}


class PlainClient:
    """Speaks NATS to the test's own broker, with one worker's credentials."""

    def __init__(self, fleet, name):
        self.connection = socket.create_connection(("127.0.0.1", fleet.port), TIMEOUT)
        self.lines = self.connection.makefile("rb")
        key, nonce = fleet.folder / "login.pem", fleet.folder / "nonce"
        key.write_text(json.loads(fleet.credentials(name).read_text())["login"])
        nonce.write_text(json.loads(self.lines.readline().removeprefix(b"INFO "))["nonce"])
        signature = openssl("pkeyutl", "-sign", "-rawin", "-inkey", key, "-in", nonce)
        nkey = re.search(rf"nkey: (\w+),.*\.{name}\.", (fleet.folder / "users.conf").read_text())[1]
        login = {"nkey": nkey, "sig": base64.b64encode(signature).decode(), "verbose": False}
        assert self.say(f"CONNECT {json.dumps(login)}") == ""

    def say(self, command):
        """The broker's complaints."""
        self.connection.sendall(command.encode() + b"\r\nPING\r\n")
        complaints = b""
        while (line := self.lines.readline()) != b"PONG\r\n":
            assert line
            complaints += line if line.startswith(b"-ERR") else b""
        return complaints.decode()


@pytest.fixture(scope="module")
def altered(tmp_path_factory):
    return tiny_model.write(tmp_path_factory.mktemp("altered"), tiny_model.files(seed=1))


def test_the_broker_sees_no_text_even_of_a_request_over_its_limit(scoria, allowed, tiny, tmp_path):
    with Fleet(scoria, tmp_path, "trace: true\nmax_payload: 2048") as fleet:
        gateway = fleet.start_gateway(*allowed, "--api-key", "k", key="k")
        fleet.start_worker("ada", "--model", tiny)
        gateway.await_workers(1)
        request = question("confidential " * 100, stop=[f"classified {i} " * 200 for i in range(20)])
        reply = gateway.json(CHAT, request, Authorization="Bearer k")["choices"][0]["message"]["content"]
        assert PlainClient(fleet, "bob").say("PUB scoria.answer.bob.1 9\r\nunguarded") == ""
    capture = (tmp_path / "log").read_text(errors="replace")
    assert "unguarded" in capture and capture.count("PUB scoria.order.ada") > 25
    assert len(reply) == 24
    assert [word for word in ["confidential", "classified", "tokenizer", reply[:8]] if word in capture] == []


def test_a_worker_is_confined_to_its_own_subjects(fleet):
    eve = PlainClient(fleet, "eve")
    assert eve.say("SUB scoria.order.eve.1.> 1") == eve.say("PUB scoria.announce.eve.1 0\r\n") == ""
    for subject in ["scoria.order.ada.>", "scoria.order.>", "scoria.answer.>", "scoria.bulletin.*", ">"]:
        assert "Permissions Violation" in eve.say(f"SUB {subject} 2")
    for subject in ["announce.ada.1", "answer.ada.1.1", "order.ada.1.1.1", "bulletin.1"]:
        assert "Permissions Violation" in eve.say(f"PUB scoria.{subject} 0\r\n")


def test_a_removed_worker_is_shut_out_and_its_name_is_spent(scoria, fleet, tiny, tmp_path):
    kept = tmp_path / "kept.json"
    kept.write_bytes(fleet.credentials("eve").read_bytes())
    worker = fleet.start_worker("eve", "--model", tiny)
    fleet.table("eve")
    scoria.output("fleet", "remove", "eve", "--folder", fleet.folder)
    fleet.broker.send_signal(signal.SIGHUP)
    assert worker.wait(TIMEOUT) == 1
    refusal = scoria.error("worker", "--nats", fleet.url, "--credentials", kept, "--model", tiny)
    assert "uthorization" in refusal
    assert "choose a new name" in scoria.error("fleet", "add", "eve", "--folder", fleet.folder, status=2)


def test_tls_needs_a_certificate_that_is_trusted_and_names_the_broker(scoria, allowed, tiny, tmp_path):
    def certify(name, host):
        key, certificate = tmp_path / f"{name}.key", tmp_path / f"{name}.pem"
        new = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName={host}"]
        openssl(*new, *names, "-keyout", key, "-out", certificate)
        return f'tls {{cert_file: "{certificate}", key_file: "{key}", timeout: {TIMEOUT}}}'

    misnamed = certify("other", "DNS:other.test")
    with Fleet(scoria, tmp_path / "first", certify("own", "IP:127.0.0.1"), "tls") as fleet:
        trust = ["--tls-ca", tmp_path / "own.pem"]
        gateway = fleet.start_gateway(*allowed, *trust)
        fleet.start_worker("ada", "--model", tiny, *trust)
        assert gateway.json(CHAT, question("hi"))["usage"]["completion_tokens"] == 24
        for flags in [[], ["--tls-ca", tmp_path / "other.pem"]]:
            assert "cannot connect" in scoria.error("fleet", *fleet.flags(), *flags)
    for folder, settings in [("second", misnamed), ("third", "")]:
        with Fleet(scoria, tmp_path / folder, settings, "tls") as fleet:
            assert "cannot connect" in scoria.error(
                "fleet", *fleet.flags(), "--tls-ca", tmp_path / "other.pem"
            )


def test_altered_weights_get_no_traffic(fleet, allowed, tiny, altered):
    gateway = fleet.start_gateway(*allowed)
    fleet.start_worker("eve", "--model", altered, "--alias", "tiny")
    gateway.await_workers(1, "refused")
    idle = fleet.table("eve")["eve"]["requests"]
    fleet.start_worker("ada", "--model", tiny)
    for i in range(12):
        gateway.json(CHAT, question(str(i)))
    eventually(lambda: fleet.table("eve")["eve"]["state"] == "refused")
    eventually(lambda: fleet.table("ada")["ada"]["requests"] == idle + 12)
    assert fleet.table("eve")["eve"]["requests"] == idle


def test_a_lie_about_the_hash_is_caught_by_spot_checks(fleet, allowed, tiny, altered, start_paced):
    checking, trusting = (fleet.start_gateway(*allowed, "--spot-check", share) for share in (0.5, 0))
    # All announce the same speed, so that all get requests.
    for name, weights in {"ada": tiny, "bob": tiny, "eve": altered}.items():
        start_paced(name, weights).stdin.write(b"1000000000\n")
    checking.await_workers(3)
    numbers = iter(range(10**6))
    eventually(
        lambda: (
            checking.json(CHAT, question(str(next(numbers))))
            and checking.metric('fleet_spot_checks_total{result="failed"}')
        )
    )
    for gateway in (checking, trusting):
        gateway.await_workers(1, "retired")
        gateway.await_workers(2)
    eventually(lambda: fleet.table("eve")["eve"]["state"] == "retired")
