"""Downloads over networks and disks that fail."""

import fcntl
import json
import random
import resource
import socket
import ssl
import subprocess
import time

import pytest
from hub.mock_hub import MODEL, MockHub, etag_of
from support import tiny_model
from support.program import TIMEOUT, Terminal

WEIGHTS = "model.safetensors"


@pytest.fixture
def blob(repository, published):
    return repository / "blobs" / etag_of(WEIGHTS, published[WEIGHTS])


@pytest.fixture
def partial(blob):
    return blob.with_suffix(".incomplete")


@pytest.fixture
def check_recovery(scoria, blob, published):
    """Checks that a failed download does not count as present, and that the next one succeeds."""

    def check():
        assert not blob.exists()
        assert not any(model["complete"] for model in scoria.json("list"))
        assert "HF_HUB_OFFLINE" in scoria.error("generate", "--model", MODEL, env={"HF_HUB_OFFLINE": "1"})
        scoria.output("pull", MODEL)
        assert blob.read_bytes() == published[WEIGHTS]
        assert not list(blob.parent.glob("*.*"))

    return check


def ranges(hub):
    return [seen.headers.get("range") for seen in hub.downloads(WEIGHTS)]


def await_size(path, size):
    deadline = time.monotonic() + TIMEOUT
    while not path.exists() or path.stat().st_size < size:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("honours_ranges", [True, False])
@pytest.mark.parametrize(
    "faults", [["cut"], ["cut", 503, 429], ["cut", "wrong range"], ["cut", 416]], ids=str
)
def test_passing_faults_are_retried(scoria, hub, blob, published, faults, honours_ranges):
    hub.faults[WEIGHTS], hub.honours_ranges = list(faults), honours_ranges
    scoria.output("pull", MODEL)
    assert blob.read_bytes() == published[WEIGHTS]
    assert ranges(hub)[:2] == [None, f"bytes={len(published[WEIGHTS]) // 2}-"]


def test_retries_go_on_while_they_make_progress(scoria, hub, blob, published):
    hub.faults[WEIGHTS] = ["cut"] * 10
    scoria.output("pull", MODEL)
    assert blob.read_bytes() == published[WEIGHTS]


def test_a_download_that_stays_cut_is_resumed_by_the_next(scoria, hub, published, check_recovery):
    hub.faults[WEIGHTS] = ["cut"] + ["drop"] * 4
    assert f"cannot download {WEIGHTS}: the connection was cut" in scoria.error("pull", MODEL)
    check_recovery()
    assert ranges(hub)[-1] == f"bytes={len(published[WEIGHTS]) // 2}-"


def test_a_stalled_connection_is_replaced(scoria, hub, blob, published):
    hub.faults[WEIGHTS] = ["pause"]
    scoria.output("pull", MODEL, env={"HF_HUB_DOWNLOAD_TIMEOUT": "1"})
    assert blob.read_bytes() == published[WEIGHTS]


def test_a_killed_download_is_resumed(scoria, hub, partial, published, check_recovery):
    hub.faults[WEIGHTS] = ["pause"]
    with scoria.start("pull", MODEL) as process:
        await_size(partial, len(published[WEIGHTS]) // 2)
        process.kill()
    check_recovery()
    assert ranges(hub) == [None, f"bytes={len(published[WEIGHTS]) // 2}-"]


@pytest.mark.parametrize("left", [b"x" * 1000, b"x" * 10**6], ids=["wrong", "too long"])
def test_a_bad_leftover_is_replaced(partial, check_recovery, left):
    partial.parent.mkdir(parents=True)
    partial.write_bytes(left)
    check_recovery()


@pytest.mark.parametrize(
    ("name", "fault", "cause"),
    [(WEIGHTS, "corrupt", "hash"), ("tokenizer.json", "corrupt", "hash"), (WEIGHTS, "too long", "sent more")],
)
@pytest.mark.parametrize("redirects", [True, False], ids=["hub", "mirror"])
def test_wrong_content_is_refused(scoria, hub, check_recovery, name, fault, cause, redirects):
    hub.faults[name], hub.redirects = [fault], redirects
    message = scoria.error("pull", MODEL)
    assert name in message and cause in message
    check_recovery()


def test_a_disk_that_is_too_small(scoria, hub, check_recovery):
    hub.sizes[WEIGHTS] = 10**15
    assert "free some space" in scoria.error("pull", MODEL)
    assert hub.downloads(WEIGHTS) == []
    hub.sizes.clear()
    check_recovery()


def test_a_disk_that_fills_up(scoria, hub, check_recovery):
    message = scoria.error(
        "pull", MODEL, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5,) * 2)
    )
    assert "cannot write" in message and "free some space" in message
    check_recovery()
    assert ranges(hub) == [None, "bytes=100000-"]


@pytest.mark.parametrize(
    ("status", "advice"), [(401, "HF_TOKEN"), (403, "terms"), (404, "not found"), (500, "try again")]
)
def test_refusals_name_their_cause(scoria, hub, cache, status, advice):
    hub.status = status
    message = scoria.error("pull", MODEL)
    assert all(part in message for part in (MODEL, f"HTTP {status}", advice, "so says the mock"))
    assert len(hub.requests) == (4 if status == 500 else 1)
    assert not cache.exists()


def test_a_hub_that_is_down(scoria):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert "cannot be reached" in scoria.error("pull", MODEL, env={"HF_ENDPOINT": endpoint})


def test_concurrent_pulls_download_once(scoria, hub, blob, partial, published):
    hub.faults[WEIGHTS] = ["pause"]
    first = scoria.start("pull", MODEL)
    await_size(partial, 1)
    others = [scoria.start("pull", MODEL) for _ in range(3)]
    for process in others:
        assert b"Waiting for another process" in process.stderr.readline()
    hub.resume.set()
    for process in (first, *others):
        process.communicate(timeout=TIMEOUT)
        assert process.returncode == 0
    assert blob.read_bytes() == published[WEIGHTS]
    assert ranges(hub) == [None]


def test_the_lock_of_huggingface_hub_is_respected(scoria, hub, cache, repository, blob):
    from huggingface_hub.utils import WeakFileLock

    lock = cache / ".locks" / repository.name / f"{blob.name}.lock"
    lock.parent.mkdir(parents=True)
    hub.faults[WEIGHTS] = ["pause"]
    with WeakFileLock(lock):
        process = scoria.start("pull", MODEL)
        assert b"Waiting for another process" in process.stderr.readline()
        assert hub.downloads(WEIGHTS) == []
    await_size(blob.with_suffix(".incomplete"), 1)
    with open(lock) as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    hub.resume.set()
    process.communicate(timeout=TIMEOUT)
    assert process.returncode == 0


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(scoria, hub, cache, source):
    hub.token = "hf_made_up"
    wrong = scoria.error("pull", MODEL, env={"HF_TOKEN": "hf_wrong"})
    assert "another token" in wrong and "hf_wrong" not in wrong
    hub.requests.clear()
    if source == "file":
        tiny_model.write(cache.parent, {"token": b"hf_made_up\r\n"})
    scoria.output("pull", MODEL, env={"HF_TOKEN": hub.token if source == "variable" else ""})
    sent = {(seen.port, seen.headers.get("authorization")) for seen in hub.requests}
    assert sent == {(hub.servers[0].server_port, "Bearer hf_made_up"), (hub.servers[1].server_port, None)}


def test_a_proxy_is_used(scoria, hub):
    hub.redirects = False
    scoria.output("pull", MODEL, env={"http_proxy": hub.storage_url})
    assert {(seen.port, seen.path.startswith(hub.url)) for seen in hub.requests} == {
        (hub.servers[1].server_port, True)
    }


def test_certificates_are_verified_against_the_named_bundle(scoria, hub, published, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mock"
    names = ["-addext", "subjectAltName=IP:127.0.0.1,IP:127.0.0.2", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    variables = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
    with MockHub(tls=context) as secure:
        secure.publish(published)
        env = dict.fromkeys(variables, "") | {"HF_ENDPOINT": secure.url}
        assert "certificate cannot be verified" in scoria.error("pull", MODEL, env=env)
        for name in variables:
            scoria.output("pull", MODEL, env=env | {name: certificate})

        scoria.output("rm", MODEL)
        secure.storage_url = hub.storage_url  # which is plain HTTP
        assert "redirects" in scoria.error("pull", MODEL, env=env | {"SSL_CERT_FILE": certificate})
        assert hub.requests == []


@pytest.mark.parametrize(
    "name",
    [
        "tiny",
        "../tiny",
        "acme/..",
        "acme/a/b",
        "a--b/c",
        "acme/tiny@",
        "acme/tiny@../x",
        "acme/tiny@a//b",
        "",
    ],
)
def test_malformed_ids_touch_nothing(scoria, hub, cache, name):
    for command in ("pull", "rm"):
        assert "is not a hub id" in scoria.error(command, name, status=2)
    assert hub.requests == [] and not cache.exists()


def test_names_from_the_server_stay_inside_the_repository(scoria, hub, published, repository, tmp_path):
    stray = "model/../../../../stray.safetensors"
    index = tiny_model.encoded({"weight_map": {"lm_head.weight": stray}})
    hub.publish(published | {stray: b"x", "model.safetensors.index.json": index})
    hub.etags[WEIGHTS] = "../../stray"
    assert "etag" in scoria.error("pull", MODEL)
    hub.etags.clear()
    scoria.output("pull", MODEL)
    hub.listing_text = json.dumps({"sha": "../../stray", "siblings": []}).encode()
    assert "commit" in scoria.error("pull", MODEL)
    assert not list(tmp_path.rglob("*stray*"))


def test_fuzzed_listings_succeed_or_fail_cleanly(scoria, hub):
    sample = hub.listing(hub.refs["main"])
    generator = random.Random(0)
    odd = [b"null", b"[]", b"{}", b"1", b'"x"', b'[1, [], {"rfilename": 1}]']
    texts = [b"<html>Sign in</html>", *odd]
    texts += [b'{"sha": "%s", "siblings": %s}' % (hub.refs["main"].encode(), value) for value in odd]
    for _ in range(30):
        at = generator.randrange(len(sample))
        texts.append(
            sample[:at] + generator.choice([b"", b"/", b"0", b'"']) + sample[at + generator.randrange(3) :]
        )
    for hub.listing_text in texts:
        result = scoria.run("pull", MODEL)
        assert (result.returncode, result.stderr.count("\n")) in [(0, 0), (1, 1)], hub.listing_text
        assert "json.exception" not in result.stderr


def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(scoria, hub, published):
    hub.publish(published | {WEIGHTS: bytes(5 * 10**6)})
    lines = scoria.run("pull", MODEL).stderr.split("\n")
    assert lines[0].startswith(f"Downloading {WEIGHTS}   0%")
    assert lines[-2:] == [f"Downloaded {WEIGHTS} (5.0 MB)", ""] and "\r" not in "".join(lines)

    scoria.output("rm", MODEL)
    with Terminal(scoria, "pull", MODEL, columns=60) as terminal:
        (bar,) = terminal.expect(r"\r(model.safetensors \[[#.]+\] +\d+% [^\x1b]*)\x1b\[K")
        assert len(bar) < 60
        assert f"Downloaded {WEIGHTS}" in terminal.finish()
