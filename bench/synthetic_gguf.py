#!/usr/bin/env python3
"""Write a GGUF file with a model's shapes and random weights, for timing llama.cpp.

Q8_0 (8.5 bits a weight) and Q4_0 (4.5) are the sizes of MLX's 8-bit and 4-bit formats at group size 64.
The file has no tokenizer, so it takes token ids only.
"""

import argparse
import json
import math
import struct
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
from gguf_layouts import Shape, Tensor, Value, layout_of
from numpy.typing import NDArray

ALIGNMENT = 32
POOL_BLOCKS = 1_000_003  # prime, so that the rows of a tensor differ


class TensorType(Enum):
    """GGUF's id, weights in a block, bytes in a block."""

    f32 = 0, 1, 4
    q4_0 = 2, 32, 18
    q8_0 = 8, 32, 34
    bf16 = 30, 1, 2
    mxfp4 = 39, 32, 17

    def stored_bytes(self, shape: Shape) -> int:
        return math.prod(shape) // self.value[1] * self.value[2]


def random_blocks(kind: TensorType, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Encoded blocks, one to a row, whose weights have a deviation near 0.02."""
    size = kind.value[2]
    if kind in (TensorType.f32, TensorType.bf16):
        values = rng.normal(0, 0.02, POOL_BLOCKS).astype(np.float32)
        return values.view(np.uint8).reshape(-1, 4)[:, 4 - size :].copy()
    blocks = rng.integers(0, 256, (POOL_BLOCKS, size), dtype=np.uint8)
    if kind == TensorType.mxfp4:
        blocks[:, 0] = 120  # a scale of 2^-7
        return blocks
    blocks[:, :2] = np.array([2.7e-4 if kind == TensorType.q8_0 else 4e-3], np.float16).view(np.uint8)
    if kind == TensorType.q4_0:  # nibbles 1..15 have mean 8, the format's zero
        nibbles = rng.integers(1, 16, (2, POOL_BLOCKS, 16), dtype=np.uint8)
        blocks[:, 2:] = nibbles[0] | nibbles[1] << 4
    return blocks


def encode_text(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def encode_value(value: Value) -> bytes:
    """A metadata value, after its type's id."""
    if isinstance(value, str):
        return struct.pack("<I", 8) + encode_text(value)
    if isinstance(value, list):
        items = [encode_value(item) for item in value]
        return struct.pack("<I4sQ", 9, items[0][:4], len(items)) + b"".join(item[4:] for item in items)
    type_id, code = {bool: (7, "?"), int: (4, "I"), float: (6, "f")}[type(value)]
    return struct.pack(f"<I{code}", type_id, value)


def header(keys: dict[str, Value], tensors: list[tuple[Tensor, TensorType]]) -> bytes:
    encoded = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
    encoded += b"".join(encode_text(key) + encode_value(value) for key, value in keys.items())
    offset = 0
    for (name, shape, _, _), stored in tensors:
        encoded += encode_text(name)
        encoded += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], stored.value[0], offset)
        offset += stored.stored_bytes(shape)
        offset += -offset % ALIGNMENT
    return encoded


def write_gguf(config: dict[str, Any], kind: TensorType, path: Path) -> None:
    """Matrices are of `kind`, except where the family has a type of its own for them."""
    layout = layout_of(config)
    tensors = [(tensor, TensorType[tensor.type_name or kind.name]) for tensor in layout.tensors]
    rng = np.random.default_rng(0)
    pools = {stored: random_blocks(stored, rng) for stored in dict.fromkeys(stored for _, stored in tensors)}
    with path.open("wb") as out:
        out.write(header(layout.keys, tensors))
        for tensor, stored in tensors:
            out.write(bytes(-out.tell() % ALIGNMENT))
            if tensor.constant is not None:
                out.write(np.full(tensor.shape, tensor.constant, np.float32).data)
                continue
            left, start = stored.stored_bytes(tensor.shape), int(rng.integers(POOL_BLOCKS))
            while left:
                left -= out.write(pools[stored][start:].reshape(-1)[:left].data)
                start = 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="such as bench/configs/qwen3-0.6b.json")
    parser.add_argument("type", choices=["f32", "bf16", "q8_0", "q4_0"])
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    write_gguf(json.loads(arguments.config.read_text()), TensorType[arguments.type], arguments.output)


if __name__ == "__main__":
    main()
