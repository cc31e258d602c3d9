"""Models that transformers builds from a config, with every parameter drawn from a seed."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

LOGIT_DEVIATION = 2.5
ROUTERS = (".gate.weight", "router.weight", "router.proj.weight")
RESIDUAL_WRITERS = re.compile(
    r"(layers\..*|self_conditioning)\.(o_proj|out_proj|down_proj|w2|per_layer_projection)(\.weight|.bias)?$"
)
ROUTING_COLUMNS = 16
E2M1_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def is_transposed(name: str, family: str) -> bool:
    """Whether the parameter's last two axes are [in, out]."""
    return family == "gpt_oss" and name.endswith(("experts.gate_up_proj", "experts.down_proj"))


def is_gemma(family: str) -> bool:
    return family.startswith(("gemma4", "diffusion_gemma"))


def is_matrix(name: str, values: torch.Tensor) -> bool:
    return values.ndim > 1 and not name.endswith(("bias", "conv.weight", "conv1d.weight"))


def distribution(name: str, values: torch.Tensor, family: str, score_deviation: float) -> tuple[float, float]:
    """The mean and the deviation of a parameter's values."""
    mean, deviation = 1.0, 0.2
    if name.endswith(("dt_bias", "A_log")):
        mean, deviation = -1.5, 1  # memories that last from two tokens to hundreds
    elif name.endswith("sinks"):
        mean, deviation = 3, 1  # as weighty as a good key
    elif name.endswith(("input_min", "output_min", "input_max", "output_max")):
        mean = 1.5 if name.endswith("max") else -1.5  # a tower's clipping
    elif name.endswith("bias"):
        mean = 0
    elif values.ndim > 1:
        mean, deviation = 0, 1 / math.sqrt(values.shape[-2 if is_transposed(name, family) else -1])

    gain = 1.0
    if name.endswith(("embed_tokens.weight", "lm_head.weight")):
        gain = LOGIT_DEVIATION
    elif name.endswith(("q_proj.weight", "q_norm.weight", "q_layernorm.weight")):
        gain = score_deviation
    if is_gemma(family):
        # Gemma leaves it to its weights to scale attention's scores down and the router's up.
        if name.endswith("q_norm.weight"):
            gain /= math.sqrt(len(values))
        elif name.endswith("self_conditioning.down_proj.weight"):
            gain = 1 / 8  # a stronger feedback would multiply any rounding at each step
        elif name.endswith("router.scale"):
            gain = math.sqrt(len(values))
        # Its embedding is large: without gains of either sign, the tied head would only repeat the input.
        elif name.endswith(("embed_tokens.weight", "lm_head.weight")):
            gain = 1
        elif name.endswith(("model.norm.weight", "decoder.norm.weight")):
            return 0, LOGIT_DEVIATION
    elif is_transposed(name, family):
        gain = 3 if name.endswith("gate_up_proj") else 1 / 8  # so that some values reach the clamps
    return gain * mean, gain * deviation


def with_few_layers(config: Mapping[str, Any]) -> dict[str, Any]:
    """The same widths, and one layer of each kind."""
    types = getattr(transformers.AutoConfig.for_model(**config), "layer_types", None) or ["full_attention"]
    kept = [types[0], "full_attention"]
    changes: dict[str, Any] = {}
    if config.get("num_kv_shared_layers"):
        changes["num_kv_shared_layers"] = len(kept)
        kept *= 2
    if config.get("num_dense_layers"):
        changes["num_dense_layers"] = 1
    if len(set(types)) > 1:
        changes["layer_types"] = kept
    return {**config, **changes, "num_hidden_layers": len(kept)}


def seeded_model(config: Mapping[str, Any], device: str = "cpu", score_deviation: float = 1) -> Any:
    """A model whose products keep their input's size, and in which no norm, bias or scalar is trivial.

    Sharper attention amplifies rounding from layer to layer. At a `score_deviation` of 1 a model of some 28
    layers is about as sensitive to it as a trained one, and at 2 a model of two layers is.
    """
    settings = transformers.AutoConfig.for_model(**config)
    with torch.device(device):
        model = model_class(settings).from_config(settings).float()
    family = config["model_type"]
    generator = torch.Generator(device).manual_seed(0)
    for name, values in model.state_dict().items():
        if not values.is_floating_point():  # an assistant's order of tokens
            values.copy_(torch.randperm(len(values), generator=generator, device=device))
            continue
        values.normal_(*distribution(name, values, family, score_deviation), generator=generator)
        if family.startswith("qwen3_5") and name.endswith("norm.weight") and "linear_attn" not in name:
            # Stored less 1, and on a grid where MLX's converters add that 1 without rounding.
            values.sub_(1).mul_(64).round_().div_(64)
    return model


def steady_routing(model: Any) -> None:
    """Makes routers read only a few columns of the embedding, which no layer then writes to.

    Otherwise any rounding swaps experts whose scores nearly tie. Random experts have nothing in common, so a
    few swaps outweigh every error of arithmetic.
    """
    family, width = model.config.model_type, model.config.get_text_config().hidden_size
    embedding_size = 1 if is_gemma(family) else LOGIT_DEVIATION / math.sqrt(width)
    parameters = model.state_dict()
    # Tied weights have two names.
    routers = {values.data_ptr(): values for name, values in parameters.items() if name.endswith(ROUTERS)}
    for router in routers.values():
        router[:, ROUTING_COLUMNS:] = 0
        router *= math.sqrt(width / ROUTING_COLUMNS) / embedding_size
    for name, values in parameters.items():
        if routers and RESIDUAL_WRITERS.search(name):
            output_axis = -2 if is_matrix(name, values) and not is_transposed(name, family) else -1
            values.narrow(output_axis, 0, ROUTING_COLUMNS).zero_()


def model_class(settings: Any) -> Any:
    is_multimodal = hasattr(settings, "text_config") and settings.model_type != "gemma4_assistant"
    return transformers.AutoModelForImageTextToText if is_multimodal else transformers.AutoModelForCausalLM


def mxfp4_blocks(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Blocks and scales, in OpenAI's layout, whose values are near `weight`."""
    groups = weight.float().unflatten(-1, (-1, 32))
    exponents = (groups.abs().amax(-1, keepdim=True) / E2M1_VALUES[-1]).log2().ceil().clamp(min=-127)
    values = torch.tensor(E2M1_VALUES, device=weight.device)
    sizes = (groups.abs() / exponents.exp2()).contiguous()
    codes = (
        torch.bucketize(sizes, (values[1:] + values[:-1]) / 2, out_int32=True).byte()
        + 8 * (groups < 0).byte()
    )
    return (codes[..., ::2] + 16 * codes[..., 1::2]).contiguous(), (
        exponents[..., 0] + 127
    ).byte().contiguous()


def convert_to_openai_layout(folder: Path, device: str = "cpu") -> None:
    """Turns GPT-OSS's experts into mxfp4 blocks, which transformers reads but needs Triton to write."""
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    for name in [name for name in tensors if is_transposed(name, "gpt_oss")]:
        blocks, scales = mxfp4_blocks(tensors.pop(name).to(device).mT)
        tensors[f"{name}_blocks"], tensors[f"{name}_scales"] = blocks.cpu(), scales.cpu()
    (folder / "model.safetensors").unlink()  # the tensors may be mapped from it
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    settings = json.loads((folder / "config.json").read_text())
    settings["quantization_config"] = {"quant_method": "mxfp4"}
    (folder / "config.json").write_text(json.dumps(settings))


def load_reference(folder: Path, device: str = "cpu") -> Any:
    settings = transformers.AutoConfig.from_pretrained(folder)
    options: dict[str, Any] = {"dtype": torch.float32}
    if hasattr(settings, "quantization_config"):
        options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
    return model_class(settings).from_pretrained(folder, **options).to(device).float().eval()


def reference_logits(model: Any, tokens: list[int]) -> torch.Tensor:
    with torch.no_grad():
        return model(torch.tensor([tokens], device=model.device), use_cache=False).logits[0]


def seeded_tokens(count: int, vocabulary: int) -> list[int]:
    tokens: list[int] = torch.randint(
        vocabulary, (count,), generator=torch.Generator().manual_seed(1)
    ).tolist()
    return tokens
