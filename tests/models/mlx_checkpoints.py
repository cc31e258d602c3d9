"""MLX checkpoints made by mlx-lm's converter, and their weights as MLX dequantizes them."""

import torch  # before mlx, which would load a C++ library too old for it

# isort: split
import mlx.core as mx
import numpy as np
from compare_logits import load_reference
from mlx_lm import convert
from mlx_lm.utils import load_model


def write_quantized(source, target, mode="affine", bits=None, group_size=None, recipe=None):
    convert(
        str(source),
        str(target),
        quantize=True,
        q_mode=mode,
        q_bits=bits,
        q_group_size=group_size,
        quant_predicate=recipe,
    )


def dequantize(values, scales, biases=None, **settings):
    """In f32: with narrower scales, MLX would round each weight to their type."""
    if biases is not None:
        scales, biases = scales.astype(mx.float32), biases.astype(mx.float32)
    return torch.from_numpy(np.array(mx.dequantize(values, scales, biases, dtype=mx.float32, **settings)))


def load_dequantized_reference(source, quantized):
    """transformers' model of `source`, with the matrices of its conversion `quantized`."""
    reference = load_reference(source)
    modules = [entry for entry in load_model(quantized)[0].named_modules() if "scales" in entry[1]]
    assert modules
    for name, module in modules:
        weight = dequantize(
            module["weight"],
            module["scales"],
            module.get("biases"),
            mode=module.mode,
            bits=module.bits,
            group_size=module.group_size,
        )
        reference.get_submodule(name).weight.data.copy_(weight)
    return reference
