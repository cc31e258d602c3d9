"""Quantizing at load gives the bytes of mx.quantize."""

import subprocess

import torch  # before mlx, which would load a C++ library too old for it

# isort: split
import mlx.core as mx
import numpy as np
import pytest
from compare_logits import affine_round_trip
from models.mlx_checkpoints import dequantize

COLUMNS = 384
FORMATS = [("affine", bits, group_size) for bits in (2, 3, 4, 5, 6, 8) for group_size in (32, 64, 128)]
FORMATS += [("mxfp4", 4, 32), ("mxfp8", 8, 32), ("nvfp4", 4, 16)]


def awkward_matrix(dtype):
    random = np.random.default_rng(0)

    def normal(rows):
        return random.normal(size=(rows, COLUMNS))

    rows = [
        normal(300) * np.exp(random.uniform(-16, 8, size=(300, 1))),
        random.standard_cauchy(size=(16, COLUMNS)).clip(-1e4, 1e4),  # outliers
        np.abs(normal(8)) + 3,  # one sign
        -np.abs(normal(8)),
        1 + normal(8) * 1e-3,  # far from zero
        random.integers(-24, 25, size=(32, COLUMNS)) / 4,  # ties, and equal extremes
        normal(8) * (random.random(size=(8, COLUMNS)) < 0.02),  # mostly zeros, of both signs
        np.array([[0.0], [-0.0], [1.0], [-0.37], [1e-9]]) * np.ones(COLUMNS),
    ]
    return mx.array(np.concatenate(rows).astype(np.float32)).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("mode", "bits", "group_size"), FORMATS)
def test_bytes_equal_mlx(mode, bits, group_size, dtype, build, tmp_path):
    weight = awkward_matrix(getattr(mx, dtype))
    path = tmp_path / "weight.safetensors"
    mx.save_safetensors(path, {"weight": weight})
    actual = subprocess.check_output(
        [build / "tests/quantize_tensor", path, mode, str(bits), str(group_size)]
    )

    start = 0
    for part in mx.quantize(weight, group_size, bits, mode):
        expected = np.array(part.view(mx.uint8))
        ours = np.frombuffer(actual, np.uint8, expected.size, start).reshape(expected.shape)
        assert np.flatnonzero((ours != expected).any(axis=1)).tolist() == [], (
            f"rows differ in the {part.dtype} part"
        )
        start += expected.size
    assert start == len(actual)


@pytest.mark.parametrize("bits", [4, 8])
def test_the_comparison_tool_quantizes_as_mlx_does(bits):
    weight = awkward_matrix(mx.bfloat16)
    expected = dequantize(*mx.quantize(weight, 64, bits), group_size=64, bits=bits)
    floats = torch.from_numpy(np.array(weight.astype(mx.float32)))
    assert torch.equal(affine_round_trip(floats, bits, 64, torch.bfloat16), expected)
