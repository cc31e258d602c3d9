"""Keys, limits and caches of tenants, through every API."""

import hashlib
import json
import re
import time
from pathlib import Path

import pytest
from support.program import TIMEOUT

PROMPT = "a private prompt " * 12
MESSAGES = [{"role": "user", "content": PROMPT}]
REQUESTS = {
    "/v1/completions": {"prompt": PROMPT, "max_tokens": 2},
    "/v1/chat/completions": {"messages": MESSAGES, "max_tokens": 2},
    "/v1/responses": {"input": PROMPT, "max_output_tokens": 2},
    "/v1/messages": {"messages": MESSAGES, "max_tokens": 2},
}
LONG = {"prompt": "a", "n": 32, "max_tokens": 2000, "ignore_eos": True, "stream": True}


def holder(key):
    return {"Authorization": f"Bearer {key}"}


def entry(name, **limits):
    """A tenant whose key is its name."""
    return {"name": name, "keys": ["sha256:" + hashlib.sha256(name.encode()).hexdigest()], **limits}


def write_keys(folder, *entries):
    path = folder / "tenants.json"
    (folder / "next").write_text(json.dumps({"version": 1, "tenants": entries}))
    return (folder / "next").replace(path)


def cached_tokens(server, key, path="/v1/completions", **fields):
    usage = json.dumps(server.json(path, REQUESTS[path] | fields, **holder(key))["usage"])
    return int(re.search(r'"(?:cached_tokens|cache_read_input_tokens)": (\d+)', usage)[1])


def metric(server, key, name):
    with server.send("/metrics", **holder(key)) as response:
        return float(re.search(rf"^scoria_{name}\S* (\S+)$", response.read().decode(), re.MULTILINE)[1])


def next_log_line(server):
    return server.process.stderr.readline().decode()


def test_no_api_serves_one_tenant_from_anothers_cache(serve_tiny):
    with serve_tiny("--api-key", "ada", "--api-key", "bob", key="ada") as server:
        for path in REQUESTS:
            assert [cached_tokens(server, "ada", path) > 0 for _ in range(2)] == [False, True]
            assert cached_tokens(server, "ada", path, cache_salt="narrower") == 0
            assert cached_tokens(server, "bob", path, user="ada", tenant="ada") == 0
            server.json("/v1/cache/drop", {}, **holder("ada"))
            assert cached_tokens(server, "bob", path) > 0
            server.json("/v1/cache/drop", {}, **holder("bob"))
            assert metric(server, "ada", "pages_cached") == 0


def test_only_tenants_turn_core_dumps_off(serve, tiny):
    def core_limits(process):
        return re.search(
            r"core file size +(\S+) +(\S+)", Path(f"/proc/{process}/limits").read_text()
        ).groups()

    for keys, expected in [(["a"], core_limits("self")), (["a", "b"], ("0", "0"))]:
        with serve("--model", tiny, *(f"--api-key={key}" for key in keys)) as server:
            assert core_limits(server.process.pid) == expected


def test_nothing_that_the_server_writes_holds_content(serve_tiny, tmp_path):
    keys = ["--api-key", "private-key", "--api-key", "other"]
    with serve_tiny(*keys, "--trace", tmp_path / "trace", key="other") as server:
        for path, body in REQUESTS.items():
            server.json(path, body | {"cache_salt": "private"}, **holder("private-key"))
            server.json(path, body | {"temperature": "private"}, status=400, **holder("private-key"))
            server.json(path, body, status=401, **holder("private"))
        server.json("/private", status=404)
        with server.send("/metrics", **holder("other")) as response:
            metrics = response.read().decode()
        assert server.stop() == 0
    assert "private" not in server.log + metrics + (tmp_path / "trace").read_text()


def test_a_rate_limit_is_a_429_in_each_apis_shape(serve_tiny, tmp_path):
    keys = write_keys(tmp_path, entry("ada", requests_per_minute=2, metrics=True), entry("bob"))
    with serve_tiny("--tenants", keys, key="ada") as server:
        for _ in range(2):
            cached_tokens(server, "ada")
        for path, body in REQUESTS.items():
            with server.send(path, body, **holder("ada")) as response:
                assert response.status == 429 and 1 < int(response.getheader("Retry-After")) <= 30
                refusal = json.load(response)
            assert refusal["error"]["type"] == "rate_limit_error"
            assert (refusal.get("type") == "error") == (path == "/v1/messages")
        cached_tokens(server, "bob")
        server.json("/v1/models", **holder("ada"))
        assert server.json("/metrics", status=403, **holder("bob"))["error"]["code"] == "metrics_not_allowed"


def test_a_place_comes_free_when_its_request_ends_or_its_client_leaves(serve, slow_model, tmp_path):
    keys = write_keys(tmp_path, entry("ada", max_concurrent=1, max_running=1, metrics=True))
    with serve(*slow_model, "--tenants", keys) as server:
        with server.send("/v1/completions", LONG | {"n": 128}, **holder("ada")) as stream:
            stream.readline()
            refusal = server.json("/v1/completions", LONG, status=429, **holder("ada"))
            assert refusal["error"]["code"] == "concurrency_limit_exceeded"
            assert metric(server, "ada", "requests_running") <= 1
        deadline = time.monotonic() + TIMEOUT
        while metric(server, "ada", "requests_total") < 128:
            assert time.monotonic() < deadline
        for _ in range(20):
            cached_tokens(server, "ada")


def test_a_flood_neither_shuts_out_nor_starves_another(serve, slow_model):
    limits = ["--max-batch", 2, "--max-queue", 126]
    with serve(*slow_model, *limits, "--api-key", "ada", "--api-key", "bob") as server:
        with server.send("/v1/completions", LONG | {"n": 128}, **holder("ada")):
            server.json("/v1/completions", LONG | {"n": 64}, status=429, **holder("ada"))
            cached_tokens(server, "bob")
            assert metric(server, "bob", "requests_queued") > 64


def test_keys_change_without_a_restart(scoria, serve_tiny, tmp_path):
    keys = write_keys(tmp_path, entry("ada", requests_per_minute=900, cache_share=0.5, metrics=True))
    with serve_tiny("--tenants", keys, key="ada") as server:
        before = json.loads(keys.read_text())["tenants"][0]
        key = scoria.output("key", "bob", "--tenants", keys).strip()
        assert "again" in next_log_line(server)
        ada, bob = json.loads(keys.read_text())["tenants"]
        assert (ada, bob) == (before, entry(key) | {"name": "bob"})
        cached_tokens(server, key)

        write_keys(tmp_path, entry("ada", max_concurent=1))
        assert re.match("warning: the keys stay as they were.*max_concurent", next_log_line(server))
        assert cached_tokens(server, key) > 0

        write_keys(tmp_path, ada)
        assert "again" in next_log_line(server)
        server.json("/v1/models", status=401, **holder(key))
        assert metric(server, "ada", "pages_cached") == 0

        write_keys(tmp_path)
        assert "again" in next_log_line(server)
        server.json("/v1/models", status=401)


def test_a_tenants_keys_share_its_cache(scoria, serve, tiny, tmp_path):
    keys = tmp_path / "new" / "tenants.json"
    first, second = (scoria.json("key", "ada", "--tenants", keys)["key"] for _ in range(2))
    with serve("--model", tiny, "--tenants", keys) as server:
        assert [cached_tokens(server, key) > 0 for key in (first, second)] == [False, True]


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([entry("ada"), entry("ada")], "no other tenant"),
        ([entry("ada"), entry("ada") | {"name": "bob"}], "listed twice"),
        ([entry("") | {"name": "ada"}], "empty"),
        ([{"name": "ada", "keys": ["private"]}], "64 hexadecimal"),
        ([entry("two words")], "letters, digits"),
        ([entry("ada", cache_share=25)], "0 to 1"),
        ([entry("ada", requests_per_minute=0)], "requests_per_minute"),
    ],
)
def test_a_bad_key_file_names_its_fault(scoria, tiny, tmp_path, entries, cause):
    keys = write_keys(tmp_path, *entries)
    error = scoria.error("serve", "--model", tiny, "--port", 0, "--tenants", keys, status=2)
    assert cause in error and "tenants.json" in error and "private" not in error
