"""MLX checkpoints made by mlx-lm's and mlx-vlm's converters, and their weights as MLX dequantizes them."""

import json
import re

import torch  # before mlx, which would load a C++ library too old for it

# isort: split
import mlx.core as mx
import mlx_lm
import numpy as np
from mlx_lm.utils import load_model
from seeded_models import is_transposed, load_reference


def convert(
    source, target, converter="mlx-lm", quantize=True, mode="affine", bits=None, group_size=None, recipe=None
):
    if converter == "mlx-vlm":
        from mlx_vlm import convert as run  # slow to import
    else:
        run = mlx_lm.convert
    run(
        str(source),
        str(target),
        quantize=quantize,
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


def dequantized_matrices(folder):
    """By module, those that an affine checkpoint has quantized."""
    recipe = json.loads((folder / "config.json").read_text())["quantization"]
    tensors = mx.load(str(folder / "model.safetensors"))
    matrices = {}
    for module in (name.removesuffix(".scales") for name in tensors if name.endswith(".scales")):
        settings = recipe.get(module, recipe)
        parts = (tensors[f"{module}.{part}"] for part in ("weight", "scales", "biases"))
        matrices[module] = dequantize(*parts, bits=settings["bits"], group_size=settings["group_size"])
    assert matrices
    return matrices


def bare_name(name):
    return re.sub(r"^(model\.|language_model\.)+", "", name)


def place_of(module, parameters, family):
    """The part of transformers' `parameters` that holds the matrix of an MLX module."""
    block, _, projection = module.rpartition(".")
    experts = re.sub(r"\.(switch_mlp|experts\.switch_glu)$", ".experts", block)
    if not experts.endswith(".experts"):
        if family == "lfm2_moe":
            projection = {"gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}.get(projection, projection)
        return parameters[f"{block}.{projection}.weight".lstrip(".")]
    name = f"{experts}.{'down_proj' if projection == 'down_proj' else 'gate_up_proj'}"
    stack = parameters[name].mT if is_transposed(name, family) else parameters[name]
    if projection == "down_proj":
        return stack
    half = ["gate_proj", "up_proj"].index(projection)
    return stack[:, half::2] if family == "gpt_oss" else stack.chunk(2, dim=1)[half]


def load_dequantized_reference(source, quantized):
    """transformers' model of `source`, with the matrices of its conversion `quantized`."""
    reference = load_reference(source)
    parameters = {bare_name(name): values for name, values in reference.state_dict().items()}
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
        place_of(bare_name(name), parameters, reference.config.model_type).copy_(weight)
    return reference
