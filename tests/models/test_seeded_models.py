"""Small seeded checkpoints hold every family, form and weight format to transformers, on every device."""

import functools
import shutil
from dataclasses import dataclass, field

import pytest
import safetensors.torch
import torch
from compare_logits import (
    FLOAT_BOUND,
    MIN_DISTANCE_FROM_UNIFORM,
    QUANTIZED_BOUND,
    REFERENCE_BOUND,
    ROLES,
    distance_from_uniform,
    mean_kl,
    relative_error,
)
from models.mlx_checkpoints import convert, load_dequantized_reference
from models.tiny_checkpoints import edit_config, restore_published_keys, write_checkpoint
from models.tiny_configs import (
    CONFIGS,
    FULL,
    GEMMA_ROPE,
    LLAMA3_ROPE,
    PARTIAL_ROPE,
    UNROUNDED_YARN,
    VOCABULARY,
)
from seeded_models import convert_to_openai_layout, load_reference, reference_logits, seeded_tokens

TOKENS = seeded_tokens(70, VOCABULARY)  # two pages and a part
CHUNKS = {"prompt": 45, "generated": 1}

pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")  # mlx-vlm's audio processor


@dataclass(frozen=True)
class Case:
    model: str
    dtype: torch.dtype = torch.bfloat16
    # "saved" as transformers saves it, "published" with the config keys of published models, "fused" with
    # experts as transformers holds them in memory, or "blocks" as OpenAI publishes GPT-OSS.
    layout: str = "published"
    converter: str | None = None
    quantization: dict = field(default_factory=dict)


def mlx(model, converter="mlx-lm", dtype=torch.bfloat16, layout="published", **quantization):
    return Case(model, dtype, layout, converter, quantization)


CASES = {
    **{name: Case(name, layout="saved") for name in CONFIGS},
    "f32": Case("qwen2-seven-heads", torch.float32),
    "f16": Case("qwen2-seven-heads", torch.float16),
    **{
        f"affine{bits}-g{group_size}": mlx("qwen3", bits=bits, group_size=group_size)
        for bits in (2, 3, 4, 5, 6, 8)
        for group_size in (32, 64, 128)
    },
    **{mode: mlx("qwen3", mode=mode) for mode in ("mxfp4", "mxfp8", "nvfp4")},
    "affine-f16-scales": mlx("llama-biases", dtype=torch.float16, bits=4, group_size=32),
    "affine-f32-scales": mlx("llama-wide", dtype=torch.float32, bits=8, group_size=32),
    # Only down_proj has rows of whole groups; the rest stays in floats.
    "partly-quantized": mlx("qwen2-seven-heads", bits=4, group_size=64),
    "mixed-recipe": mlx("qwen3", group_size=64, recipe="mixed_3_6"),
    "qwen3_moe-lm4": mlx("qwen3_moe", bits=4),
    "qwen3_5-lm4": mlx("qwen3_5", bits=4),
    "qwen3_5-vlm-bf16": mlx("qwen3_5", "mlx-vlm"),
    "qwen3_5_moe-fused": Case("qwen3_5_moe", layout="fused"),
    "qwen3_5_moe-lm4": mlx("qwen3_5_moe", layout="fused", bits=4),
    "qwen3_5_moe-vlm8": mlx("qwen3_5_moe", "mlx-vlm", layout="fused", bits=8),
    "gemma4-published": Case("gemma4"),
    "gemma4-lm8": mlx("gemma4", bits=8),
    "gemma4-vlm4": mlx("gemma4", "mlx-vlm", bits=4),
    "gemma4-experts-lm4": mlx("gemma4-experts", bits=4),
    "gemma4-experts-vlm8": mlx("gemma4-experts", "mlx-vlm", bits=8),
    "gemma4_text-lm4": mlx("gemma4_text", bits=4),
    "gpt_oss-f32": Case("gpt_oss", torch.float32),
    "gpt_oss-blocks": Case("gpt_oss", layout="blocks"),
    "gpt_oss-mxfp4-q8": mlx("gpt_oss", layout="blocks", bits=8),
    "lfm2-lm8": mlx("lfm2", bits=8),
    "lfm2_moe-lm4": mlx("lfm2_moe", bits=4),
}

# lavapipe takes a second to compile each kernel, so the other cases run on Vulkan only among the slow tests.
QUICK_ON_VULKAN = {
    "llama",
    "qwen2",
    "affine4-g64",
    "qwen3_moe-lm4",
    "qwen3_5",
    "qwen3_5_moe-vlm8",
    "gemma4-vlm4",
    "gemma4-experts",
    "gpt_oss-mxfp4-q8",
    "lfm2",
    "lfm2_moe-lm4",
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The folder of a model in its Hugging Face form."""

    @functools.cache
    def write(model, dtype, layout):
        folder = tmp_path_factory.mktemp(model)
        write_checkpoint(model, folder, dtype, save_original_format=layout != "fused")
        assert dtype != torch.float32 or (folder / "model.safetensors.index.json").exists()
        if layout != "saved":
            restore_published_keys(model, folder)
        if layout == "blocks":
            convert_to_openai_layout(folder)
        return folder

    return lambda case: write(case.model, case.dtype, case.layout)


@pytest.fixture(scope="module")
def prepared(written, tmp_path_factory):
    """A case's checkpoint, and the logits that transformers gives for it."""

    @functools.cache
    def prepare(name):
        case = CASES[name]
        source = folder = written(case)
        if case.converter:
            folder = tmp_path_factory.mktemp(name) / "mlx"
            convert(source, folder, case.converter, quantize=bool(case.quantization), **case.quantization)
        model = load_dequantized_reference(source, folder) if case.quantization else load_reference(source)
        return folder, reference_logits(model, TOKENS)

    return prepare


@pytest.fixture
def edited(prepared, tmp_path):
    """A copy of a case's checkpoint with other settings (None is as good as absent) or other tensors."""

    def edit(name, settings=None, tensors=None):
        folder = shutil.copytree(prepared(name)[0], tmp_path / "edited")
        edit_config(folder, lambda config: config.update(settings or {}))
        if tensors:
            stored = safetensors.torch.load((folder / "model.safetensors").read_bytes())
            safetensors.torch.save_file(stored | tensors(stored), folder / "model.safetensors")
        return folder

    return edit


@pytest.mark.parametrize("name", CASES)
def test_reference_matches_transformers(name, prepared, scoria_logits):
    folder, expected = prepared(name)
    assert distance_from_uniform(expected) > MIN_DISTANCE_FROM_UNIFORM
    error = relative_error(expected, scoria_logits(folder, TOKENS, device="reference", chunk=45))
    print(f"\n{name} reference: relative error {error:.1e}")
    assert error < REFERENCE_BOUND


@pytest.mark.parametrize("name", ["qwen3_moe", "qwen3_5_moe", "gemma4-experts", "gpt_oss", "lfm2_moe"])
def test_reference_routes_by_the_whole_hidden_state(name, tmp_path, scoria_logits):
    """The cases have steady routing, which only a back end that rounds needs."""
    write_checkpoint(name, tmp_path, free_routing=True)
    expected = reference_logits(load_reference(tmp_path), TOKENS)
    assert relative_error(expected, scoria_logits(tmp_path, TOKENS, device="reference")) < REFERENCE_BOUND


@pytest.mark.parametrize(
    ("device", "name"),
    [
        *((device, name) for device in ("cpu", "cuda") for name in CASES),
        *(
            pytest.param("vulkan", name, marks=[] if name in QUICK_ON_VULKAN else pytest.mark.slow)
            for name in CASES
        ),
    ],
)
def test_device_matches_transformers(device, name, prepared, scoria_logits):
    folder, expected = prepared(name)
    is_quantized = CASES[name].quantization or CASES[name].layout == "blocks"
    for role in ROLES:
        divergence = mean_kl(
            expected, scoria_logits(folder, TOKENS, device=device, role=role, chunk=CHUNKS[role])
        )
        print(f"\n{name} {device} {role}: mean KL {divergence:.1e}")
        assert divergence < (QUANTIZED_BOUND if is_quantized else FLOAT_BOUND), role


@pytest.mark.parametrize(
    "name",
    [
        *("affine4-g64", "affine3-g128", "affine-f16-scales", "partly-quantized", "nvfp4"),
        *(
            "qwen3_moe-lm4",
            "qwen3_5_moe-lm4",
            "gemma4-vlm4",
            "gemma4-experts-lm4",
            "gpt_oss-mxfp4-q8",
            "lfm2_moe-lm4",
        ),
    ],
)
def test_quantizing_at_load_equals_converting(name, written, prepared, scoria_logits):
    case = CASES[name]
    at_load = scoria_logits(written(case), TOKENS[:8], device="reference", quantization=case.quantization)
    assert torch.equal(at_load, scoria_logits(prepared(name)[0], TOKENS[:8], device="reference"))


def ones(*names):
    return lambda _: {name: torch.ones(2, 2) for name in names}


def changed(suffix, change):
    return lambda stored: {
        name: change(values).contiguous() for name, values in stored.items() if name.endswith(suffix)
    }


OLDER_SCALING = {"type": "llama3"} | {key: LLAMA3_ROPE[key] for key in LLAMA3_ROPE if "rope" not in key}
SHARING_LAYER = "model.language_model.layers.4.self_attn"

# A case, and changes to its settings or tensors that mean the same.
EQUIVALENTS = {
    "older-rope-keys": (
        "llama",
        {"rope_parameters": None, "rope_theta": 500000.0, "rope_scaling": OLDER_SCALING},
    ),
    "windows-by-count": ("qwen2", {"layer_types": None}),
    "attention-by-interval": ("qwen3_5", {"layer_types": None, "full_attention_interval": 2}),
    "windows-in-turn": ("gpt_oss", {"layer_types": None}),
    "older-lfm2-keys": (
        "lfm2",
        {"layer_types": None, "full_attn_idxs": [1], "block_ff_dim": 300, "intermediate_size": 64},
    ),
    "original-with-mtp": ("qwen3_5", {}, ones("mtp.fc.weight")),
    "converted-with-mtp": ("qwen3_5-vlm-bf16", {}, ones("language_model.mtp.fc.weight")),
    "unread-keys-and-values": (
        "gemma4",
        {},
        ones(*(f"{SHARING_LAYER}.{n}.weight" for n in ("k_proj", "v_proj", "k_norm"))),
    ),
}


@pytest.mark.parametrize("variant", EQUIVALENTS)
def test_an_equivalent_checkpoint_gives_the_same(variant, prepared, edited, scoria_logits):
    actual = scoria_logits(edited(*EQUIVALENTS[variant]), TOKENS, device="reference")
    assert relative_error(prepared(EQUIVALENTS[variant][0])[1], actual) < REFERENCE_BOUND


# A case, and changes that make Scoria compute what a known mistake would.
MISTAKES = {
    "rope-unscaled": ("llama", {"rope_parameters": {"rope_theta": LLAMA3_ROPE["rope_theta"]}}),
    "window-ignored": ("qwen2", {"sliding_window": 256}),
    "weights-normalized": ("qwen3_moe-unnormalized", {"norm_topk_prob": True}),
    "one-expert-fewer": ("qwen3_moe", {"num_experts_per_tok": 3}),
    "whole-heads-rotated": ("qwen3_5", {"rope_parameters": PARTIAL_ROPE | {"partial_rotary_factor": 1}}),
    "norms-shifted-twice": ("qwen3_5-vlm-bf16", {}, changed("conv1d.weight", lambda taps: taps.mT)),
    "shared-expert-ungated": ("qwen3_5_moe", {}, changed("shared_expert_gate.weight", torch.zeros_like)),
    "layer-scalars-skipped": ("gemma4", {}, changed("layer_scalar", torch.ones_like)),
    "window-one-too-long": ("gemma4", {"sliding_window": 25}),
    "all-pairs-rotated": ("gemma4_text", {"rope_parameters": GEMMA_ROPE | {FULL: {"rope_theta": 1e6}}}),
    "expert-scales-skipped": ("gemma4-experts", {}, changed("per_expert_scale", torch.ones_like)),
    "yarn-rounded": ("gpt_oss", {"rope_parameters": UNROUNDED_YARN | {"truncate": True}}),
    "sinks-skipped": ("gpt_oss", {}, changed("sinks", lambda sinks: sinks - 100)),
    "taps-reversed": ("lfm2", {}, changed("conv.weight", lambda taps: taps.flip(-1))),
    "expert-bias-skipped": ("lfm2_moe", {}, changed("expert_bias", torch.zeros_like)),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_bounds_would_catch_a_mistake(mistake, prepared, edited, scoria_logits):
    expected = prepared(MISTAKES[mistake][0])[1]
    actual = scoria_logits(edited(*MISTAKES[mistake]), TOKENS, device="reference")
    print(f"\n{mistake}: mean KL {mean_kl(expected, actual):.1e}")
    assert relative_error(expected, actual) > 100 * REFERENCE_BOUND
    assert mean_kl(expected, actual) > QUANTIZED_BOUND


@pytest.mark.parametrize("name", ["qwen3_moe", "qwen3_5_moe", "gemma4", "gpt_oss-blocks", "lfm2"])
def test_an_unused_tensor_is_an_error(name, edited, scoria_logits):
    with pytest.raises(
        RuntimeError, match="'model.layers.0.extra.weight' in 'model.safetensors' has no place"
    ):
        scoria_logits(edited(name, tensors=ones("model.layers.0.extra.weight")), TOKENS, device="reference")
