"""Real processes die, freeze and restart under streams that stand still in mid-reply."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.fleet import WORKERS, eventually
from support.program import TIMEOUT
from support.server import Server

CHAT = "/v1/chat/completions"
ALL_STEPS = b"1000000000\n"
REQUESTS = [
    {
        "messages": [{"role": "user", "content": f"Tell story {i}. " * (i + 1)}],
        **{"max_tokens": 80, "seed": i, "temperature": 1, "presence_penalty": i % 2},
        **{"logprobs": True, "top_logprobs": 2, "stream": True, "ignore_eos": True},
    }
    for i in range(18)
]


def chunks(lines):
    """The choices of each, which an error does not have."""
    lines = [line.removeprefix(b"data: ") for line in lines if line.startswith(b"data: ")]
    assert lines.pop() == b"[DONE]\n"
    return [json.loads(line)["choices"] for line in lines]


@pytest.fixture(scope="module")
def undisturbed(scoria, tiny):
    with Server(scoria, "--model", tiny, "--device", "cpu", "--threads", 1) as server:
        return [chunks(server.send(CHAT, request)) for request in REQUESTS]


def kill(fleet, worker):
    worker.kill()


def freeze(fleet, worker):
    worker.send_signal(signal.SIGSTOP)


def restart_broker(fleet, worker):
    fleet.broker.kill()
    fleet.broker.wait()
    worker.stdin.write(b"5\n")  # these tokens have nowhere to go
    fleet.start_broker()


@pytest.mark.parametrize("disturb", [kill, freeze, restart_broker])
def test_no_request_is_lost_or_changed(fleet, allowed, start_paced, undisturbed, disturb):
    gateways = [fleet.start_gateway(*allowed, "--worker-timeout", 4) for _ in range(2)]
    workers = {name: start_paced(name) for name in WORKERS}
    for gateway in gateways:
        gateway.await_workers(3)
    streams = [gateways[i % 2].send(CHAT, request) for i, request in enumerate(REQUESTS[:12])]
    for worker in workers.values():
        worker.stdin.write(b"40\n")

    def sequences_at(name):
        return sum(gateway.metric(f'fleet_sequences{{worker="{name}"}}') for gateway in gateways)

    eventually(lambda: sum(map(sequences_at, WORKERS)) == 12)
    victim = max(WORKERS, key=sequences_at)
    # All have begun, and none can have ended.
    eventually(lambda: sum(gateway.metric("time_to_first_token_seconds_count") for gateway in gateways) == 12)
    disturb(fleet, workers[victim])
    with ThreadPoolExecutor(6) as pool:
        later = [pool.submit(gateways[i % 2].send, CHAT, request) for i, request in enumerate(REQUESTS[12:])]
        for name, worker in workers.items():
            if name != victim or disturb is restart_broker:
                worker.stdin.write(ALL_STEPS)
        streams += [future.result() for future in later]
    assert [chunks(stream) for stream in streams] == undisturbed
    if disturb is not restart_broker:
        eventually(lambda: sum(gateway.metric("fleet_moves_total") for gateway in gateways) >= 4)
    if disturb is freeze:
        workers[victim].stdin.write(ALL_STEPS)
        workers[victim].send_signal(signal.SIGCONT)
        gateways[0].await_workers(3)


def test_a_worker_drains_on_sigterm_and_then_there_is_none(fleet, allowed, tiny, undisturbed):
    gateway = fleet.start_gateway(*allowed, "--worker-wait", 0)
    worker = fleet.start_worker("ada", "--model", tiny, "--drain-timeout", TIMEOUT, "--max-batch", 1)
    gateway.await_workers(1)
    streams = [gateway.send(CHAT, request) for request in REQUESTS]
    worker.send_signal(signal.SIGTERM)
    assert [chunks(stream) for stream in streams] == undisturbed
    assert worker.wait(TIMEOUT) == 0
    gateway.await_workers(0)
    assert gateway.json(CHAT, REQUESTS[0], status=503)["error"]["code"] == "no_worker"
    assert gateway.json("/health", status=503)["status"] == "no_worker"
    assert gateway.stop() == 0
