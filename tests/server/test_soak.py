"""Ten minutes of 256 clients, some of them rude. SCORIA_SOAK_SECONDS sets another length."""

import asyncio
import collections
import json
import os
import random
import re
import socket
import statistics
import time
from pathlib import Path

import pytest

SECONDS = float(os.environ.get("SCORIA_SOAK_SECONDS", 600))
CLIENTS, HANGING_UP, NOT_READING = 256, 52, 6
IDLE_TIMEOUT = 10
PATIENCE = 120


def make_requests():
    """Seeded, and with shared beginnings, so that each has one right answer whatever else is running."""
    generator = random.Random(0)
    openings = [[generator.randrange(256) for _ in range(96)] for _ in range(12)]
    return [
        {
            "prompt": generator.choice(openings) + [generator.randrange(256) for _ in range(i % 150)],
            "max_tokens": generator.randint(1, 40),
            "temperature": 1,
            "seed": i,
            "ignore_eos": True,
        }
        for i in range(400)
    ]


class Soak:
    def __init__(self, server):
        self.server = server
        self.requests = make_requests()
        self.answers = [server.json("/v1/completions", body)["choices"][0]["text"] for body in self.requests]
        self.end = time.monotonic() + SECONDS
        self.counts = collections.Counter()
        self.resident = []

    async def send(self, body, cut=0, window=None):
        """In HTTP/1.0, so that the response is simply all that follows."""
        loop = asyncio.get_running_loop()
        connection = socket.socket()
        connection.setblocking(False)
        if window:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
        await loop.sock_connect(connection, ("127.0.0.1", self.server.port))
        data = json.dumps(body).encode()
        data = b"POST /v1/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(data), data)
        await loop.sock_sendall(connection, data[: len(data) - cut])
        return connection

    async def read_all(self, connection):
        parts = []
        while part := await asyncio.get_running_loop().sock_recv(connection, 1 << 16):
            parts.append(part)
        return b"".join(parts).decode()

    async def ask(self, generator):
        index, stream = generator.randrange(len(self.requests)), generator.random() < 0.5
        with await self.send(self.requests[index] | {"stream": stream}) as connection:
            head, body = (await self.read_all(connection)).split("\r\n\r\n", 1)
        assert head.startswith("HTTP/1.1 200"), body
        assert not stream or body.endswith("data: [DONE]\n\n")
        chunks = re.findall(r"^data: (\{.*)$", body, re.MULTILINE) if stream else [body]
        assert "".join(json.loads(chunk)["choices"][0]["text"] for chunk in chunks) == self.answers[index]

    async def hang_up(self, generator):
        body = generator.choice(self.requests) | {"max_tokens": 1500, "stream": generator.random() < 0.7}
        with await self.send(body, cut=generator.choice([0, 0, 0, 30])):
            await asyncio.sleep(generator.choice([0, 0.002, 0.02]))

    async def read_nothing(self, generator):
        body = {"prompt": "a", "max_tokens": 1500, "logprobs": 128, "stream": True, "ignore_eos": True}
        with await self.send(body, window=2048):
            await asyncio.sleep(IDLE_TIMEOUT * generator.uniform(0.5, 3))

    async def client(self, number):
        generator = random.Random(number)
        action = self.hang_up if number < HANGING_UP else self.ask
        action = self.read_nothing if number >= CLIENTS - NOT_READING else action
        while time.monotonic() < self.end:
            # Everybody comes at once every few seconds, which fills the queue and the pages.
            await asyncio.sleep(3 - time.monotonic() % 3)
            await asyncio.wait_for(action(generator), PATIENCE)
            self.counts[action.__name__] += 1

    async def watch_memory(self):
        while time.monotonic() < self.end:
            status = Path(f"/proc/{self.server.process.pid}/status").read_text()
            self.resident.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) * 1024)
            await asyncio.sleep(0.5)

    async def run(self):
        await asyncio.gather(self.watch_memory(), *map(self.client, range(CLIENTS)))


@pytest.mark.slow
def test_soak(serve, tiny):
    flags = ["--model", tiny, "--random-weights", "--memory", "3MB", "--idle-timeout", IDLE_TIMEOUT]
    with serve(*flags) as server:
        soak = Soak(server)
        asyncio.run(soak.run())
        deadline = time.monotonic() + PATIENCE
        busy = ["scoria_requests_queued", "scoria_requests_running", "scoria_pages_in_use"]
        while (metrics := server.metrics())["scoria_http_connections"] > 1 or any(map(metrics.get, busy)):
            assert time.monotonic() < deadline, metrics
            time.sleep(0.1)
        assert server.json("/health")["status"] == "ok"
        assert server.stop() == 0

    # Medians, because the backlogs of clients that do not read come and go.
    tenth = len(soak.resident) // 10
    resident = [statistics.median(soak.resident[i * tenth : (i + 1) * tenth]) / 1e6 for i in range(10)]
    totals = {name: value for name, value in metrics.items() if re.search(r"(_total|pages\w*)$", name)}
    print(dict(soak.counts), {"resident_mb": resident, "peak_mb": max(soak.resident) / 1e6}, totals)
    assert max(resident[7:]) < 1.1 * max(resident[2:5])
    assert metrics["scoria_requests_failed_total"] == 0
    assert metrics["scoria_request_duration_seconds_count"] == metrics["scoria_requests_total"]
    for name in ("requests_cancelled", "evictions", "cached_tokens", "preemptions"):
        assert metrics[f"scoria_{name}_total"] > 0
