"""`--cache-dir`, across real restarts."""

import os
import random
import signal
import time

import pytest
from support import tiny_model
from support.program import TIMEOUT
from support.server import Server

PROMPT = random.Random(1).choices(range(256), k=2000)
REQUEST = {"prompt": PROMPT, "max_tokens": 8, "temperature": 1, "seed": 1, "logprobs": 5}


def answer(server):
    reply = server.json("/v1/completions", REQUEST)
    return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def records(cache):
    return list(cache.glob("scoria-cache/*.kv"))


def test_generate_reuses_a_prompt_only_with_its_key(generate, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name * 64 + "\n")

    def run(*flags):
        reply = generate("-p", "x" * 200, "--ignore-chat-template", "--cache-dir", tmp_path / "cache", *flags)
        return reply["tokens"], reply["cached_tokens"]

    tokens, cached = run("--cache-key-file", tmp_path / "a")
    assert cached == 0
    assert run("--cache-key-file", tmp_path / "a") == (tokens, 192)
    assert run("--cache-key-file", tmp_path / "b") == (tokens, 0)
    assert run() == (tokens, 0)
    assert run() == (tokens, 192)
    assert run("--q-bits", 8)[1] == 0


def test_other_weights_in_the_same_file_are_a_miss(scoria, tmp_path):
    model = tiny_model.write(tmp_path / "model", tiny_model.files())
    weights = model / "model.safetensors"
    flags = ["generate", "--model", model, "--device", "cpu", "-p", "x" * 100, "-m", 8]
    flags += ["--cache-dir", tmp_path / "cache"]
    time.sleep(2.1)  # until the files' digests may be remembered
    scoria.json(*flags)
    assert len(records(tmp_path / "cache")) == 4 + 3  # files and pages
    assert scoria.json(*flags)["cached_tokens"] == 96
    assert scoria.json(*flags, "--expect-hash", scoria.json("hash", model)["hash"])["cached_tokens"] == 96
    before = weights.stat()
    weights.write_bytes(tiny_model.files(seed=1)["model.safetensors"])
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert scoria.json(*flags)["cached_tokens"] == 0


def test_a_folder_that_cannot_be_written_only_warns(scoria, on_tiny, tmp_path):
    (tmp_path / "file").touch()
    flags = ["generate", *on_tiny, "-p", "x" * 100, "-m", 8]
    result = scoria.run(*flags, "--cache-dir", tmp_path / "file" / "cache")
    assert (result.returncode, result.stdout) == (0, scoria.output(*flags))
    assert result.stderr.count("disk cache") == 1


def test_wrong_flags_are_refused(scoria, on_tiny, tmp_path):
    flags = ["generate", *on_tiny, "-p", "x"]
    assert "--cache-dir" in scoria.error(*flags, "--cache-dir", "", status=2)
    assert "folder" in scoria.error(*flags, "--cache-key-file", tmp_path / "key", status=2)
    assert "key" in scoria.error(*flags, "--cache-dir", tmp_path, "--cache-key-file", tmp_path / "key")


def kill_while_writing(server, cache, written):
    """Whether it could be killed with a file half made, once that many were whole."""
    with server.send("/v1/completions", REQUEST | {"stream": True}):
        deadline = time.monotonic() + TIMEOUT
        while len(records(cache)) < len(PROMPT) // 32 and time.monotonic() < deadline:
            server.process.send_signal(signal.SIGSTOP)
            os.waitpid(server.process.pid, os.WUNTRACED)
            if len(records(cache)) >= written and (cache / "scoria-cache" / "incoming.tmp").exists():
                server.process.kill()
                return True
            server.process.send_signal(signal.SIGCONT)
            time.sleep(0.0001)
    return False


def test_a_kill_during_a_write_changes_no_answer(scoria, on_tiny, tmp_path):
    with Server(scoria, *on_tiny) as server:
        expected, _ = answer(server)
    for attempt in range(30):
        cache = tmp_path / str(attempt)
        with Server(scoria, *on_tiny, "--cache-dir", cache) as server:
            if kill_while_writing(server, cache, written=len(records(cache)) + 3):
                break
    else:
        pytest.fail("no write was caught in the act")

    with Server(scoria, *on_tiny, "--cache-dir", cache) as server:
        assert not list(cache.glob("*/*.tmp"))
        choices, cached = answer(server)
        assert choices == expected and 96 <= cached < 1984
        assert server.stop() == 0
    with Server(scoria, *on_tiny, "--cache-dir", cache) as server:
        assert answer(server) == (expected, 1984)
        assert server.metrics()["scoria_disk_cache_read_bytes_total"] >= 1984 * 2 * 2 * 64 * 2
