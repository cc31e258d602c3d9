#!/usr/bin/env python3
"""Write a GGUF file with a Qwen3 model's shapes and random weights, for timing llama.cpp.

Q8_0 (8.5 bits a weight) and Q4_0 (4.5) are the sizes of MLX's 8-bit and 4-bit formats at group size 64.
The file has no tokenizer, so it takes token ids only.
"""

import argparse
import json
import math
import struct
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 32
POOL_BLOCKS = 1_000_003  # prime, so that the rows of a tensor differ

Shape = tuple[int, ...]


class TensorType(Enum):
    """GGUF's id, weights in a block, bytes in a block."""

    f32 = 0, 1, 4
    q4_0 = 2, 32, 18
    q8_0 = 8, 32, 34
    bf16 = 30, 1, 2

    def stored_bytes(self, shape: Shape) -> int:
        return math.prod(shape) // self.value[1] * self.value[2]


def random_blocks(kind: TensorType, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Encoded blocks, one to a row, whose weights have a deviation near 0.02."""
    size = kind.value[2]
    if kind in (TensorType.f32, TensorType.bf16):
        values = rng.normal(0, 0.02, POOL_BLOCKS).astype(np.float32)
        return values.view(np.uint8).reshape(-1, 4)[:, 4 - size :].copy()
    blocks = rng.integers(0, 256, (POOL_BLOCKS, size), dtype=np.uint8)
    blocks[:, :2] = np.array([2.7e-4 if kind == TensorType.q8_0 else 4e-3], np.float16).view(np.uint8)
    if kind == TensorType.q4_0:  # nibbles 1..15 have mean 8, the format's zero
        nibbles = rng.integers(1, 16, (2, POOL_BLOCKS, 16), dtype=np.uint8)
        blocks[:, 2:] = nibbles[0] | nibbles[1] << 4
    return blocks


def encode_text(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def encode_value(value: str | int | float) -> bytes:
    """A metadata value, after its type's id."""
    if isinstance(value, str):
        return struct.pack("<I", 8) + encode_text(value)
    return struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)


def metadata(config: dict[str, Any]) -> dict[str, str | int | float]:
    return {
        "general.architecture": "qwen3",
        "tokenizer.ggml.model": "none",
        "qwen3.block_count": config["num_hidden_layers"],
        "qwen3.embedding_length": config["hidden_size"],
        "qwen3.feed_forward_length": config["intermediate_size"],
        "qwen3.vocab_size": config["vocab_size"],
        "qwen3.context_length": config["max_position_embeddings"],
        "qwen3.attention.head_count": config["num_attention_heads"],
        "qwen3.attention.head_count_kv": config["num_key_value_heads"],
        "qwen3.attention.key_length": config["head_dim"],
        "qwen3.attention.value_length": config["head_dim"],
        "qwen3.attention.layer_norm_rms_epsilon": float(config["rms_norm_eps"]),
        "qwen3.rope.freq_base": float(config["rope_theta"]),
    }


def tensor_shapes(config: dict[str, Any]) -> Iterator[tuple[str, Shape]]:
    width, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    yield "token_embd.weight", (config["vocab_size"], width)
    yield "output_norm.weight", (width,)
    if not config["tie_word_embeddings"]:
        yield "output.weight", (config["vocab_size"], width)
    layer: dict[str, Shape] = {
        "attn_norm": (width,),
        "attn_q_norm": (head,),
        "attn_k_norm": (head,),
        "attn_q": (queries, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, queries),
        "ffn_norm": (width,),
        "ffn_gate": (inner, width),
        "ffn_up": (inner, width),
        "ffn_down": (width, inner),
    }
    for index in range(config["num_hidden_layers"]):
        for name, shape in layer.items():
            yield f"blk.{index}.{name}.weight", shape


def header(config: dict[str, Any], kind: TensorType) -> bytes:
    keys, tensors = metadata(config), list(tensor_shapes(config))
    encoded = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
    encoded += b"".join(encode_text(key) + encode_value(value) for key, value in keys.items())
    offset = 0
    for name, shape in tensors:
        stored = kind if len(shape) > 1 else TensorType.f32
        encoded += encode_text(name)
        encoded += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], stored.value[0], offset)
        offset += stored.stored_bytes(shape)
        offset += -offset % ALIGNMENT
    return encoded


def write_gguf(config: dict[str, Any], kind: TensorType, path: Path) -> None:
    """Matrices are of `kind`, and the norms' weights are ones."""
    if config["model_type"] != "qwen3":
        raise SystemExit(f"the model's type is {config['model_type']}; expected qwen3")
    rng = np.random.default_rng(0)
    blocks = random_blocks(kind, rng)
    with path.open("wb") as out:
        out.write(header(config, kind))
        for _, shape in tensor_shapes(config):
            out.write(bytes(-out.tell() % ALIGNMENT))
            if len(shape) == 1:
                out.write(np.ones(shape, np.float32).data)
                continue
            left, start = kind.stored_bytes(shape), int(rng.integers(POOL_BLOCKS))
            while left:
                left -= out.write(blocks[start:].reshape(-1)[:left].data)
                start = 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="such as bench/configs/qwen3-0.6b.json")
    parser.add_argument("type", choices=list(TensorType.__members__))
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    write_gguf(json.loads(arguments.config.read_text()), TensorType[arguments.type], arguments.output)


if __name__ == "__main__":
    main()
