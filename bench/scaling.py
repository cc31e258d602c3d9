#!/usr/bin/env python3
"""Show what ten times the prompt, the output or the streams cost the server.

The model is one narrow layer with a sliding window, so its arithmetic is slight and grows in step with the
tokens. Any time or memory beyond ten times is then the host's own. Needs build/bin/scoria.
"""

import argparse
import json
import random
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from program import Server, copy_tokenizer, serve

CONFIG = {
    "model_type": "gpt_oss",
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "layer_types": ["sliding_attention"],
    "sliding_window": 32,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "num_local_experts": 2,
    "num_experts_per_tok": 1,
    "vocab_size": 49152,
    "max_position_embeddings": 1 << 19,
    "rope_parameters": {"rope_type": "default", "rope_theta": 10000},
    "eos_token_id": 2,
}
WORDS = "the of and to in is that for it as with was on be by at this from or an".split()
ENDLESS = {"temperature": 1, "seed": 1, "ignore_eos": True, "stream": True}
LONG_LIST = {"type": "array", "items": {"type": "string", "maxLength": 40}, "minItems": 50_000}


class Workload(NamedTuple):
    name: str
    size: int
    run: Callable[[Server, int], object]
    flags: tuple[str, ...] = ()


def messages(count: int, words: int) -> list[dict[str, str]]:
    roles = ["user", "assistant"]
    return [
        {"role": roles[(count - 1 - i) % 2], "content": " ".join(random.choices(WORDS, k=words))}
        for i in range(count)
    ]


def chat(server: Server, **fields: Any) -> None:
    server.post("/v1/chat/completions", {"messages": messages(1, 8), "max_tokens": 1} | fields)


def reply_with(**fields: Any) -> Callable[[Server, int], None]:
    return lambda server, tokens: chat(server, max_tokens=tokens, **(ENDLESS | fields))


def run_streams(server: Server, streams: int) -> None:
    with ThreadPoolExecutor(streams) as pool:
        list(
            pool.map(
                lambda _: chat(server, messages=messages(1, 200), max_tokens=64, **ENDLESS), range(streams)
            )
        )


WORKLOADS = [
    Workload(
        "prompt tokens, in one message", 40_000, lambda server, n: chat(server, messages=messages(1, n))
    ),
    Workload("messages of 25 tokens", 1601, lambda server, n: chat(server, messages=messages(n, 20))),
    Workload("output tokens", 3000, reply_with()),
    Workload("the same, with penalties", 3000, reply_with(frequency_penalty=0.1, repetition_penalty=1.1)),
    Workload("the same, with stop strings", 3000, reply_with(stop=[f"stop {i}!" for i in range(16)])),
    Workload("the same, whole and with logprobs", 3000, reply_with(stream=False, logprobs=True)),
    Workload(
        "the same, under a schema",
        3000,
        reply_with(
            response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": LONG_LIST}}
        ),
    ),
    Workload("the same, with prompt lookup", 3000, reply_with(), ("--prompt-lookup",)),
    Workload("streams", 25, run_streams),
]


def measure(workload: Workload, size: int, flags: list[str]) -> tuple[float, float]:
    """CPU seconds, and the megabytes by which peak memory rose, on a fresh server."""
    with serve([*flags, *workload.flags]) as server:
        workload.run(server, 1)
        before = server.peak_bytes()
        cost = server.cost_of(partial(workload.run, server, size))
        return cost.cpu, (server.peak_bytes() - before) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", type=re.compile, default="", metavar="REGEX", help="the rows that it is found in"
    )
    options = parser.parse_args()
    random.seed(0)
    print(
        "| What grows | From | CPU s | At ten times | Ratio | Added MB | At ten times |\n"
        + "| --- " * 7
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        copy_tokenizer(Path(folder))
        Path(folder, "config.json").write_text(json.dumps(CONFIG))
        flags = [f"--model={folder}", "--random-weights", "--device=cpu", "--threads=1", "--max-batch=256"]
        for workload in WORKLOADS:
            if not options.only.search(workload.name):
                continue
            (time, memory), (more_time, more_memory) = (
                measure(workload, n * workload.size, flags) for n in (1, 10)
            )
            cells = (
                f"{time:.2f} | {more_time:.2f} | {more_time / time:.1f} | {memory:.0f} | {more_memory:.0f}"
            )
            print(f"| {workload.name} | {workload.size:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
