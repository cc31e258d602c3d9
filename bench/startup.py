#!/usr/bin/env python3
"""Time `scoria generate` from its launch to its first token, with the checkpoint in the file cache.

The checkpoints have Qwen3's shapes, random weights and SmolLM2's tokenizer, and take up to 5 GB of TMPDIR.
Needs build/bin/scoria. Flags that this script does not know go to it, such as --device.
"""

import argparse
import json
import math
import os
import random
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from program import PROGRAM, copy_tokenizer

CASES = [("qwen3-0.6b", 16), ("qwen3-0.6b", 8), ("qwen3-8b", 4)]
GROUP_SIZE = 64
POOL_WORDS = 1_000_003  # prime, so that the rows of a tensor differ


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: list[int]
    pool: bytes  # repeated to fill it

    @property
    def size(self) -> int:
        return math.prod(self.shape) * (4 if self.dtype == "U32" else 2)


def bf16(value: float) -> bytes:
    return struct.pack("<f", value)[2:]


def modules(config: dict[str, Any]) -> Iterator[tuple[str, list[int]]]:
    width, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    layer = {
        "input_layernorm": [width],
        "self_attn.q_proj": [queries, width],
        "self_attn.k_proj": [keys, width],
        "self_attn.v_proj": [keys, width],
        "self_attn.q_norm": [head],
        "self_attn.k_norm": [head],
        "self_attn.o_proj": [width, queries],
        "post_attention_layernorm": [width],
        "mlp.gate_proj": [inner, width],
        "mlp.up_proj": [inner, width],
        "mlp.down_proj": [width, inner],
    }
    yield "model.embed_tokens", [config["vocab_size"], width]
    for index in range(config["num_hidden_layers"]):
        yield from ((f"model.layers.{index}.{name}", shape) for name, shape in layer.items())
    yield "model.norm", [width]
    if not config["tie_word_embeddings"]:
        yield "lm_head", [config["vocab_size"], width]


def tensors(config: dict[str, Any], bits: int) -> Iterator[Tensor]:
    floats = b"".join(bf16(random.gauss(0, 0.02)) for _ in range(POOL_WORDS))
    codes = random.randbytes(4 * POOL_WORDS)
    for name, shape in modules(config):
        if len(shape) == 1 or bits == 16:
            yield Tensor(f"{name}.weight", "BF16", shape, bf16(1) * shape[0] if len(shape) == 1 else floats)
            continue
        rows, columns = shape
        yield Tensor(f"{name}.weight", "U32", [rows, columns * bits // 32], codes)
        for part, value in {"scales": 0.06 / (2**bits - 1), "biases": -0.03}.items():
            yield Tensor(f"{name}.{part}", "BF16", [rows, columns // GROUP_SIZE], bf16(value) * rows)


def write_checkpoint(model: str, bits: int, folder: Path) -> None:
    config = json.loads((Path(__file__).parent / "configs" / f"{model}.json").read_text())
    if bits < 16:
        config["quantization"] = {"bits": bits, "group_size": GROUP_SIZE}
    (folder / "config.json").write_text(json.dumps(config))
    copy_tokenizer(folder)
    stored = list(tensors(config, bits))
    entries, end = {}, 0
    for tensor in stored:
        entries[tensor.name] = {
            "dtype": tensor.dtype,
            "shape": tensor.shape,
            "data_offsets": [end, end + tensor.size],
        }
        end += tensor.size
    header = json.dumps(entries).encode()
    with (folder / "model.safetensors").open("wb") as out:
        out.write(struct.pack("<Q", len(header)) + header)
        for tensor in stored:
            for start in range(0, tensor.size, len(tensor.pool)):
                out.write(tensor.pool[: tensor.size - start])
    os.sync()  # or writing it back would compete with the runs


def seconds_to_first_token(folder: Path, flags: list[str]) -> float:
    """Without the time that the program takes to end: its JSON comes before that."""
    command = [
        str(PROGRAM),
        "generate",
        f"--model={folder}",
        "--max-tokens=1",
        "--verbose=false",
        "--json",
        *flags,
    ]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        if not process.stdout or not process.stdout.readline():
            raise SystemExit("scoria generate failed")
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    options, flags = parser.parse_known_args()
    print("| Model | Bits | Median seconds |\n| --- | --- | --- |")
    for model, bits in CASES:
        with tempfile.TemporaryDirectory() as folder:
            write_checkpoint(model, bits, Path(folder))
            # The first run fills a GPU's cache of compiled kernels.
            times = [seconds_to_first_token(Path(folder), flags) for _ in range(1 + options.trials)]
            print(f"| {model} | {bits} | {median(times[1:]):.2f} |", flush=True)


if __name__ == "__main__":
    main()
