#!/usr/bin/env python3
"""Time Scoria and llama.cpp on the CPU in one run, with the same shapes, lengths and threads.

Needs build/bin/scoria, and a Python that has llama-cpp-python, which pip compiles for the machine.
llama.cpp runs with flash attention on and off, and each ratio is against the faster of the two.
"""

import argparse
import ctypes
import json
import os
import random
import tempfile
import time
from pathlib import Path
from statistics import mean
from typing import Any

import llama_cpp
from comparison import FORMATS, ROOT, Speeds, print_ratio, print_row, time_scoria
from synthetic_gguf import write_gguf


def time_peer_trial(context: Any, sampler: Any, prompt: list[int], generation_tokens: int) -> Speeds:
    """As `scoria benchmark` counts: the time to the first token, then the tokens after it."""

    def next_token(tokens: list[int]) -> int:
        array = (llama_cpp.llama_token * len(tokens))(*tokens)
        if status := llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(array, len(tokens))):
            raise SystemExit(f"llama_decode failed with status {status}")
        return int(llama_cpp.llama_sampler_sample(sampler, context, -1))

    llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), False)
    start = time.perf_counter()
    token = next_token(prompt)
    first = time.perf_counter()
    for _ in range(generation_tokens - 1):
        token = next_token([token])
    return Speeds(len(prompt) / (first - start), (generation_tokens - 1) / (time.perf_counter() - first))


def time_peer(gguf: Path, vocabulary: int, flash_attention: bool, options: argparse.Namespace) -> Speeds:
    model = llama_cpp.llama_model_load_from_file(bytes(gguf), llama_cpp.llama_model_default_params())
    if not model:
        raise SystemExit(f"llama.cpp could not load {gguf}")
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx = settings.n_batch = options.prompt_tokens + options.generation_tokens
    settings.n_threads = settings.n_threads_batch = options.threads
    settings.flash_attn_type = int(flash_attention)
    context = llama_cpp.llama_init_from_model(model, settings)
    sampler = llama_cpp.llama_sampler_init_greedy()

    prompt = random.Random(0).choices(range(vocabulary), k=options.prompt_tokens)
    time_peer_trial(context, sampler, prompt[: settings.n_ubatch], 2)  # touches the weights and the buffers
    trials = [
        time_peer_trial(context, sampler, prompt, options.generation_tokens) for _ in range(options.trials)
    ]

    llama_cpp.llama_sampler_free(sampler)
    llama_cpp.llama_free(context)
    llama_cpp.llama_model_free(model)
    return Speeds(mean(trial.prefill for trial in trials), mean(trial.decode for trial in trials))


def compare(name: str, config: dict[str, Any], folder: Path, options: argparse.Namespace) -> None:
    flags, tensor_type = FORMATS[name]
    (folder / "config.json").write_text(json.dumps(config))
    settings = ["--device=cpu", f"--threads={options.threads}", f"--num-trials={options.trials}"]
    settings += [
        f"--prompt-tokens={options.prompt_tokens}",
        f"--generation-tokens={options.generation_tokens}",
    ]
    ours = time_scoria(name, options.scoria, folder / "config.json", flags + settings)

    write_gguf(config, tensor_type, folder / "model.gguf")
    os.sync()  # or writing it back would compete with the peer
    peers = []
    for flash_attention in (True, False):
        peers.append(time_peer(folder / "model.gguf", config["vocab_size"], flash_attention, options))
        print_row(name, f"llama.cpp, flash attention {'on' if flash_attention else 'off'}", peers[-1])
    best = Speeds(max(peer.prefill for peer in peers), max(peer.decode for peer in peers))
    print_ratio(name, ours, best)


@llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
def ignore_log(level: int, text: bytes, user_data: ctypes.c_void_p) -> None:
    pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--config", type=Path, default=ROOT / "bench/configs/qwen3-0.6b.json")
    parser.add_argument("--layers", type=int, help="fewer than the model has, for a quick look")
    parser.add_argument("--formats", nargs="+", choices=list(FORMATS), default=["bf16", "8-bit"])
    parser.add_argument("--prompt-tokens", "-p", type=int, default=4096)
    parser.add_argument("--generation-tokens", "-g", type=int, default=128)
    parser.add_argument("--trials", "-n", type=int, default=3)
    parser.add_argument("--scoria", type=Path, default=ROOT / "build/bin/scoria")
    options = parser.parse_args()
    if options.generation_tokens < 2:
        parser.error("--generation-tokens must be at least 2")

    config = json.loads(options.config.read_text())
    config["num_hidden_layers"] = options.layers or config["num_hidden_layers"]
    llama_cpp.llama_log_set(ignore_log, None)
    llama_cpp.llama_backend_init()
    print(f"llama-cpp-python {llama_cpp.__version__}: {llama_cpp.llama_print_system_info().decode()}")
    print("tokens a second: prefill, decode", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.formats:
            compare(name, config, Path(folder), options)


if __name__ == "__main__":
    main()
