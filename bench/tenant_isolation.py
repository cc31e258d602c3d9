#!/usr/bin/env python3
"""Show that a tenant cannot time another's cache, and measure what keeping tenants apart costs.

Needs build/bin/scoria. Flags that this script does not know go to `scoria serve`, such as --model.
"""

import argparse
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import mean, stdev

from program import Cost, Server, serve

TENANTS = ["ada", "bob", "cyd", "dee"]


def ask(server: Server, key: str, prompt: list[int], tokens: int = 1) -> None:
    server.post("/v1/completions", {"prompt": prompt, "max_tokens": tokens, "ignore_eos": True}, key)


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
        server.cost_of(partial(ask, server, "ada", known))
        cases = list(zip(costs, ["bob", "bob", "ada"], [fresh_prompt(length), known, known], strict=True))
        for name, key, prompt in random.sample(cases, len(cases)):
            costs[name].append(server.cost_of(partial(ask, server, key, prompt)))
    for name, each in costs.items():
        print_row(f"first token, {name}", each)


def run_load(server: Server, keys: list[str], length: int, tokens: int) -> None:
    """Two requests at once from each key."""
    with ThreadPoolExecutor(2 * len(keys)) as pool:
        list(pool.map(lambda key: ask(server, key, fresh_prompt(length), tokens), keys * 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--prompt-tokens", type=int, default=128)
    parser.add_argument("--generation-tokens", type=int, default=32)
    options, flags = parser.parse_known_args()
    print("| Case | Wall ms | Server CPU ms |\n| --- | --- | --- |")
    keys = [f"--api-key={key}" for key in TENANTS]
    with serve(flags + keys) as apart, serve(flags + keys[:1]) as together:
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
