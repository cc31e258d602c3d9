"""Routing, the table, the demonstration, and what the commands refuse."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.fleet import WORKERS, model_hash, require_nats, serve_fleet
from support.program import TIMEOUT, Program
from support.server import Server

CHAT = "/v1/chat/completions"


def test_follow_up_turns_reach_the_worker_that_holds_their_prefix(scoria, tiny, tmp_path):
    """Conversations run at once, and each turn goes to the other gateway."""
    with serve_fleet(scoria, tmp_path, tiny) as server:

        def converse(number):
            messages, hits, earlier = [{"role": "system", "content": "Be brief."}], [], 0
            for turn in range(5):
                messages.append({"role": "user", "content": f"Topic {number}, part {turn}. " * 5})
                reply = server.gateways[(number + turn) % 2].json(
                    CHAT, {"messages": messages, "max_tokens": 8}
                )
                usage = reply["usage"]
                hits.append(usage["prompt_tokens_details"]["cached_tokens"] >= earlier // 32 * 32)
                earlier = usage["prompt_tokens"]
                messages.append({"role": "assistant", "content": reply["choices"][0]["message"]["content"]})
            return hits[1:]

        with ThreadPoolExecutor(10) as pool:
            hits = [hit for each in pool.map(converse, range(50)) for hit in each]
        print(f"{sum(hits)} of {len(hits)} follow-ups found their prefix")
        assert sum(hits) >= 0.9 * len(hits)
        assert sum(row["requests"] > 5 for row in server.fleet.table(*WORKERS).values()) > 1


def test_the_demonstration_is_one_command_and_leaves_nothing_behind(scoria, tiny):
    require_nats()
    demo = Server.__new__(Server)
    demo.attach(scoria.start("fleet", "demo", "--model", tiny, "--device", "cpu", "--port", 0))
    with demo:
        reply = demo.json(CHAT, {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 5})
        assert reply["usage"]["completion_tokens"] == 5
        command = re.search(r"To see them: scoria (.*)", demo.log)[1].split()
        while len(lines := scoria.output(*command).splitlines()) < 3:
            pass
        assert lines[0].split()[:4] == ["WORKER", "STATE", "MODEL", "HASH"]
        for line, name in zip(lines[1:], ["worker-1", "worker-2"], strict=True):
            assert line.split()[0] == name and model_hash(scoria, tiny)[:12] in line
        demo.process.send_signal(signal.SIGINT)
        assert demo.process.wait(TIMEOUT) == 0
    workers = re.findall(r"is process (\d+)", demo.log)
    assert len(workers) == 2 and not any(Path("/proc", worker).exists() for worker in workers)
    assert not Path(command[-1]).parent.exists()


def test_credentials_are_private_and_the_brokers_file_holds_none(scoria, tmp_path):
    worker = Path(scoria.output("fleet", "add", "ada", "--folder", tmp_path).strip())
    secrets = [json.loads(file.read_text())["secret"] for file in (worker, tmp_path / "gateway.json")]
    assert [file.stat().st_mode & 0o777 for file in (worker, tmp_path / "gateway.json")] == [0o600] * 2
    assert secrets[0] != secrets[1]
    assert not any(secret in (tmp_path / "users.conf").read_text() for secret in secrets)


def test_what_cannot_start_says_why(scoria, fleet, allowed, tiny, tmp_path):
    def usage(*arguments):
        return scoria.error(*arguments, status=2)

    assert "--model is required" in usage("gateway", *fleet.flags())
    assert "NAME=HASH" in usage("gateway", *fleet.flags(), "--model", "tiny")
    assert "hash is empty" in usage("gateway", *fleet.flags(), "--model", "tiny=")
    assert "--nats and --credentials" in usage("worker", "--model", tiny)
    assert "expected those of a worker" in usage("worker", *fleet.flags(), "--model", tiny)
    assert "expected those of a gateway" in usage("gateway", *fleet.flags("ada"), *allowed)
    assert "scoria convert" in usage("worker", *fleet.flags("ada"), "--model", tiny, "--q-bits", 4)
    assert "letters, digits" in usage("fleet", "add", "../a.b", "--folder", tmp_path)
    assert "expected show, add" in usage("fleet", "list")
    assert "hunter2" not in usage(
        "fleet", *fleet.flags(), "--nats", f"nats://me:hunter2@127.0.0.1:{fleet.port}"
    )
    (tmp_path / "broken.json").write_text('{"version": 1, "secret": "hunter2')
    assert "hunter2" not in usage("fleet", *fleet.flags(), "--credentials", tmp_path / "broken.json")
    missing = {"SCORIA_NATS_LIBRARY": tmp_path / "libnats.so"}
    assert "install libnats" in scoria.error("fleet", *fleet.flags(), env=missing)


@pytest.mark.slow
def test_the_benchmark_runs(build, tmp_path):
    require_nats()
    output = Program(build / "tests" / "fleet_benchmark", tmp_path).output(5, 20, 1)
    assert "ms added" in output and "tokens a second" in output
