"""Small seeded checkpoints hold every family and weight format to transformers, on every device."""

import functools
import json
import shutil
from dataclasses import dataclass, field

import pytest
import tokenizers
import torch
import transformers
from compare_logits import (
    FLOAT_BOUND,
    MIN_DISTANCE_FROM_UNIFORM,
    QUANTIZED_BOUND,
    ROLES,
    distance_from_uniform,
    load_reference,
    mean_kl,
    reference_logits,
    seeded_model,
    seeded_tokens,
)
from models.mlx_checkpoints import load_dequantized_reference, write_quantized

VOCABULARY = 301
TOKENS = seeded_tokens(70, VOCABULARY)  # two pages and a part
CHUNKS = {"prompt": 45, "generated": 1}


def config(model_type, hidden, mlp, heads, kv_heads, **others):
    return {
        "model_type": model_type,
        "vocab_size": VOCABULARY,
        "num_hidden_layers": 2,
        "max_position_embeddings": 256,
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "bos_token_id": None,
        **others,
    }


# The original contexts are short, so that each band of frequencies moves within the few tokens.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 64}
TUNED_YARN = {
    **YARN,
    "beta_fast": 4.0,
    "beta_slow": 0.5,
    "mscale": 1.5,
    "mscale_all_dim": 0.5,
    "truncate": False,
}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 1e3, "factor": 2.5}

CONFIGS = {
    "llama3": config(
        "llama", 192, 352, 3, 1, rope_parameters=LLAMA3_ROPE, rms_norm_eps=1e-2, tie_word_embeddings=True
    ),
    "llama-biases": config(
        "llama", 96, 160, 3, 3, attention_bias=True, mlp_bias=True, rope_parameters=LINEAR_ROPE
    ),
    "qwen2": config("qwen2", 224, 320, 7, 1, rope_theta=1e6, tie_word_embeddings=True),
    "qwen2-yarn": config("qwen2", 128, 96, 4, 2, rope_parameters=YARN),
    "qwen3": config("qwen3", 160, 288, 4, 2, head_dim=128, rope_theta=1e6, tie_word_embeddings=True),
    "qwen3-yarn": config("qwen3", 64, 96, 6, 2, head_dim=32, attention_bias=True, rope_parameters=TUNED_YARN),
    # Every width is a multiple of the largest group.
    "qwen3-even": config("qwen3", 128, 384, 4, 2, head_dim=64),
}


@dataclass(frozen=True)
class Case:
    model: str
    dtype: torch.dtype = torch.bfloat16
    quantization: dict = field(default_factory=dict)


CASES = {
    **{name: Case(name) for name in CONFIGS},
    "f32": Case("qwen2", torch.float32),
    "f16": Case("qwen2", torch.float16),
    **{
        f"affine{bits}-g{group_size}": Case(
            "qwen3-even", quantization={"bits": bits, "group_size": group_size}
        )
        for bits in (2, 3, 4, 5, 6, 8)
        for group_size in (32, 64, 128)
    },
    **{mode: Case("qwen3", quantization={"mode": mode}) for mode in ("mxfp4", "mxfp8", "nvfp4")},
    "affine-f16-scales": Case("llama-biases", torch.float16, {"bits": 4, "group_size": 32}),
    "affine-f32-scales": Case("llama3", torch.float32, {"bits": 8, "group_size": 32}),
    # Only down_proj has rows of whole groups; the rest stays in floats.
    "partly-quantized": Case("qwen2", quantization={"bits": 4, "group_size": 64}),
    "mixed-recipe": Case("qwen3-even", quantization={"group_size": 64, "recipe": "mixed_3_6"}),
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The folder in which transformers has saved a model. Those in f32 have several shards."""

    @functools.cache
    def write(model, dtype):
        folder = tmp_path_factory.mktemp(model)
        seeded_model(CONFIGS[model], score_deviation=2).to(dtype).save_pretrained(
            folder, max_shard_size="2MB"
        )
        assert dtype != torch.float32 or (folder / "model.safetensors.index.json").exists()
        # The converter insists on a tokenizer.
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0}, []))
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="a").save_pretrained(
            folder
        )
        return folder

    return write


@pytest.fixture(scope="module")
def prepared(written, tmp_path_factory):
    """A case's checkpoint, and the logits that transformers gives for it."""

    @functools.cache
    def prepare(name):
        case = CASES[name]
        source = written(case.model, case.dtype)
        if not case.quantization:
            return source, reference_logits(load_reference(source), TOKENS)
        folder = tmp_path_factory.mktemp(name) / "mlx"
        write_quantized(source, folder, **case.quantization)
        return folder, reference_logits(load_dequantized_reference(source, folder), TOKENS)

    return prepare


def relative_error(expected, actual):
    """Of the worst row, in the maximum norm."""
    return float(((actual - expected).abs().amax(-1) / expected.abs().amax(-1)).max())


def edited_copy(folder, target, remove=(), **changes):
    shutil.copytree(folder, target)
    settings = json.loads((folder / "config.json").read_text())
    for key in remove:
        del settings[key]
    (target / "config.json").write_text(json.dumps(settings | changes))
    return target


@pytest.mark.parametrize("name", CASES)
def test_reference_matches_transformers(name, prepared, scoria_logits):
    folder, expected = prepared(name)
    assert distance_from_uniform(expected) > MIN_DISTANCE_FROM_UNIFORM
    error = relative_error(expected, scoria_logits(folder, TOKENS, device="reference", chunk=45))
    print(f"\n{name} reference: relative error {error:.1e}")
    assert error < 1e-4


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_device_matches_transformers(device, name, prepared, scoria_logits):
    folder, expected = prepared(name)
    for role in ROLES:
        divergence = mean_kl(
            expected, scoria_logits(folder, TOKENS, device=device, role=role, chunk=CHUNKS[role])
        )
        print(f"\n{name} {device} {role}: mean KL {divergence:.1e}")
        assert divergence < (QUANTIZED_BOUND if CASES[name].quantization else FLOAT_BOUND), role


@pytest.mark.parametrize(
    "name", ["affine4-g64", "affine3-g128", "affine-f16-scales", "partly-quantized", "nvfp4"]
)
def test_quantizing_at_load_equals_converting(name, written, prepared, scoria_logits):
    case = CASES[name]
    source = written(case.model, case.dtype)
    at_load = scoria_logits(source, TOKENS, device="reference", quantization=case.quantization)
    assert torch.equal(at_load, scoria_logits(prepared(name)[0], TOKENS, device="reference"))


def test_older_rope_keys_mean_the_same(prepared, scoria_logits, tmp_path):
    folder, expected = prepared("llama3")
    scaling = dict(LLAMA3_ROPE)
    theta, scaling["type"] = scaling.pop("rope_theta"), scaling.pop("rope_type")
    older = edited_copy(
        folder, tmp_path / "older", ["rope_parameters"], rope_theta=theta, rope_scaling=scaling
    )
    assert relative_error(expected, scoria_logits(older, TOKENS, device="reference")) < 1e-4


def test_the_bounds_would_catch_a_missing_rope_scaling(prepared, scoria_logits, tmp_path):
    folder, expected = prepared("llama3")
    unscaled = edited_copy(
        folder, tmp_path / "unscaled", rope_parameters={"rope_theta": LLAMA3_ROPE["rope_theta"]}
    )
    assert mean_kl(expected, scoria_logits(unscaled, TOKENS, device="reference")) > 10 * QUANTIZED_BOUND
