#!/usr/bin/env python3
"""Show that a tenant cannot time another's cache, and measure what keeping tenants apart costs.

Needs build/bin/scoria. Flags that this script does not know go to `scoria serve`, such as --model.
"""

import argparse
import ctypes
import http.client
import json
import random
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import mean, stdev
from typing import NamedTuple

PROGRAM = Path(__file__).resolve().parent.parent / "build" / "bin" / "scoria"
TENANTS = ["ada", "bob", "cyd", "dee"]


class Cost(NamedTuple):
    """Seconds on the clock, and of the server's CPU time."""

    wall: float
    cpu: float


class Server(NamedTuple):
    port: int
    cpu_clock: int

    def ask(self, key: str, prompt: list[int], tokens: int = 1) -> None:
        body = json.dumps({"prompt": prompt, "max_tokens": tokens, "ignore_eos": True})
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request("POST", "/v1/completions", body, {"x-api-key": key, "Connection": "close"})
        with connection.getresponse() as response:
            if response.status != 200:
                raise SystemExit(response.read().decode())

    def cost_of(self, work: Callable[[], None]) -> Cost:
        """The CPU time includes the wipes that wait for an idle moment."""
        wall, cpu = time.perf_counter(), time.clock_gettime(self.cpu_clock)
        work()
        wall = time.perf_counter() - wall
        time.sleep(0.25)
        return Cost(wall, time.clock_gettime(self.cpu_clock) - cpu)


@contextmanager
def serve(flags: list[str], keys: list[str]) -> Iterator[Server]:
    command = [str(PROGRAM), "serve", "--port=0", *flags, *(f"--api-key={key}" for key in keys)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            for line in process.stderr or []:
                if match := re.match(r"Listening on .*:(\d+)", line):
                    break
                log += line
            else:
                raise SystemExit(log)
            clock = ctypes.c_int()
            ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock))
            yield Server(int(match[1]), clock.value)
        finally:
            process.terminate()


def fresh_prompt(length: int) -> list[int]:
    return random.choices(range(100, 200), k=length)


def print_row(name: str, costs: list[Cost]) -> None:
    """Means in milliseconds, with their standard errors."""
    columns = zip(*costs, strict=True)
    cells = [f"{1e3 * mean(each):.1f} ± {1e3 * stdev(each) / len(each) ** 0.5:.1f}" for each in columns]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def time_first_tokens(server: Server, trials: int, length: int) -> None:
    costs: dict[str, list[Cost]] = {"cold": [], "cached by another tenant": [], "cached by this one": []}
    for _ in range(trials):
        known = fresh_prompt(length)
        server.cost_of(partial(server.ask, "ada", known))
        cases = list(zip(costs, ["bob", "bob", "ada"], [fresh_prompt(length), known, known], strict=True))
        for name, key, prompt in random.sample(cases, len(cases)):
            costs[name].append(server.cost_of(partial(server.ask, key, prompt)))
    for name, each in costs.items():
        print_row(f"first token, {name}", each)


def run_load(server: Server, keys: list[str], length: int, tokens: int) -> None:
    """Two requests at once from each key."""
    with ThreadPoolExecutor(2 * len(keys)) as pool:
        list(pool.map(lambda key: server.ask(key, fresh_prompt(length), tokens), keys * 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--prompt-tokens", type=int, default=128)
    parser.add_argument("--generation-tokens", type=int, default=32)
    options, flags = parser.parse_known_args()
    print("| Case | Wall ms | Server CPU ms |\n| --- | --- | --- |")
    with serve(flags, TENANTS) as apart, serve(flags, TENANTS[:1]) as together:
        loads = {"load, no tenants": (together, TENANTS[:1] * 4), "load, four tenants": (apart, TENANTS)}
        costs: dict[str, list[Cost]] = {name: [] for name in loads}
        for _ in range(options.trials + 1):
            for name, (server, keys) in loads.items():
                load = partial(run_load, server, keys, options.prompt_tokens, options.generation_tokens)
                costs[name].append(server.cost_of(load))
        for name, each in costs.items():
            print_row(name, each[1:])  # the first warms up
        time_first_tokens(apart, options.trials, options.prompt_tokens)


if __name__ == "__main__":
    main()
