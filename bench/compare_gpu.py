#!/usr/bin/env python3
"""Time Scoria and llama.cpp on one GPU in one run, with the same shapes and lengths.

Needs build/bin/scoria, and llama-bench and llama-batched-bench from a Vulkan build of llama.cpp.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from comparison import FORMATS, ROOT, Speeds, print_ratio, print_row, time_scoria
from synthetic_gguf import write_gguf

PROMPT_TOKENS = 4096
STREAM_PROMPT_TOKENS = 512
GENERATION_TOKENS = 128

# model:format:streams
ROWS = [
    "qwen3-0.6b:bf16:1",
    "qwen3-0.6b:8-bit:1",
    "qwen3-8b:4-bit:1",
    "qwen3-8b:4-bit:64",
    "qwen3-8b:bf16:1",
    "gpt-oss-20b:8-bit:1",  # the experts stay in mxfp4, for both engines
    "qwen3.6-35b-a3b:8-bit:1",
    "gemma-4-26b-a4b:4-bit:1",
]


def run_peer(program: str, gguf: Path, options: argparse.Namespace, flags: str) -> str:
    command = [str(options.peer / program), "-m", str(gguf), "-ngl", "99", *flags.split()]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def time_peer_alone(gguf: Path, options: argparse.Namespace) -> Speeds:
    def speed(flags: str) -> float:
        flags += f" -fa 1 -r {options.trials} -o json"
        (result,) = json.loads(run_peer("llama-bench", gguf, options, flags))
        if not result["gpu_info"]:
            raise SystemExit("llama.cpp found no GPU and ran on the CPU")
        return float(result["avg_ts"])

    return Speeds(
        prefill=speed(f"-ub 2048 -b 4096 -p {PROMPT_TOKENS} -n 0"),
        decode=speed(f"-p 0 -n {GENERATION_TOKENS} -d {PROMPT_TOKENS}"),
    )


def time_peer_streams(gguf: Path, streams: int, options: argparse.Namespace) -> Speeds:
    """The last of two runs, since the first compiles kernels."""
    flags = f"-fa on -c {streams * 768} -b 4096 -ub 2048 -npp {STREAM_PROMPT_TOKENS} -ntg {GENERATION_TOKENS}"
    flags += f" -npl {streams},{streams} --output-format jsonl"
    lines = run_peer("llama-batched-bench", gguf, options, flags).splitlines()
    result: Any = json.loads([line for line in lines if line.startswith("{")][-1])
    return Speeds(result["speed_pp"], result["speed_tg"])


def compare(row: str, folder: Path, options: argparse.Namespace) -> None:
    model, weights, count = row.split(":")
    streams = int(count)
    config = ROOT / "bench/configs" / f"{model}.json"
    prompt_tokens = PROMPT_TOKENS if streams == 1 else STREAM_PROMPT_TOKENS
    flags = [f"--device={options.device}", f"--batch-size={streams}", f"--num-trials={options.trials}"]
    flags += [f"--prompt-tokens={prompt_tokens}", f"--generation-tokens={GENERATION_TOKENS}"]
    ours = time_scoria(row, options.scoria, config, FORMATS[weights].flags + flags)
    if options.peer is None:
        return

    gguf = folder / f"{model}-{weights}.gguf"
    if not gguf.exists():
        for earlier in folder.iterdir():  # they are up to 37 GB each
            earlier.unlink()
        write_gguf(json.loads(config.read_text()), FORMATS[weights].tensor_type, gguf)
    peer = time_peer_alone(gguf, options) if streams == 1 else time_peer_streams(gguf, streams, options)
    print_row(row, "llama.cpp", peer)
    print_ratio(row, ours, peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, help="the folder of llama-bench; without it, Scoria alone")
    parser.add_argument("--rows", nargs="+", default=ROWS, metavar="MODEL:FORMAT:STREAMS")
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--trials", "-n", type=int, default=3)
    parser.add_argument("--scoria", type=Path, default=ROOT / "build/bin/scoria")
    options = parser.parse_args()
    print("tokens a second: prefill, decode", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for row in options.rows:
            compare(row, Path(folder), options)


if __name__ == "__main__":
    main()
