"""`scoria convert` writes the tensors that MLX's converters write, and mlx-lm runs them."""

import functools
import math
from pydoc_data.topics import topics

import pytest
import safetensors.torch
import torch  # before mlx, which would load a C++ library too old for it

# isort: split
import mlx.core as mx
import mlx.nn
import mlx_lm
from mlx_lm.utils import load_model
from models import mlx_checkpoints
from models.tiny_checkpoints import restore_published_keys, write_checkpoint
from models.tiny_configs import CONFIGS, VOCABULARY
from seeded_models import convert_to_openai_layout, seeded_tokens
from support import tiny_model

pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")  # mlx-vlm's audio processor

FLAGS = {
    "bits": "--q-bits",
    "group_size": "--q-group-size",
    "mode": "--q-mode",
    "recipe": "--quant-predicate",
}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A seeded checkpoint in its Hugging Face form."""

    @functools.cache
    def write(case):
        name, _, layout = case.partition("/")
        folder = write_checkpoint(name, tmp_path_factory.mktemp(name), save_original_format=layout != "fused")
        restore_published_keys(name, folder)
        if layout == "blocks":
            convert_to_openai_layout(folder)
        return folder

    return write


@pytest.fixture
def convert(scoria, tmp_path_factory):
    def run(source, *flags, **settings):
        target = tmp_path_factory.mktemp("converted") / "model"
        flags += tuple(word for name, value in settings.items() for word in (FLAGS[name], value))
        scoria.output("convert", "--hf-path", source, "--mlx-path", target, "--threads", 1, *flags)
        return target

    return run


def tensors(folder):
    files = sorted(folder.glob("*.safetensors"))
    return {name: values for file in files for name, values in safetensors.torch.load_file(file).items()}


def assert_same_tensors(actual, expected):
    def described(stored):
        return {name: (values.dtype, tuple(values.shape)) for name, values in stored.items()}

    assert described(actual) == described(expected)
    assert [name for name in expected if not torch.equal(actual[name], expected[name])] == []


def mlx_logits(folder):
    return load_model(folder)[0](mx.array([seeded_tokens(4, VOCABULARY)]))


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        ("llama", {"bits": 4}),
        ("qwen2-seven-heads", {"bits": 4}),  # most of its rows are not whole groups
        ("qwen3", {"mode": "nvfp4"}),
        ("qwen3_moe", {"bits": 3, "group_size": 32}),
        ("qwen3_moe", {"mode": "mxfp4"}),
        ("qwen3_moe", {"recipe": "mixed_3_6", "group_size": 64}),
        ("qwen3_5", {"bits": 5}),
        ("qwen3_5_moe/fused", {"bits": 4}),
        ("gemma4", {"bits": 6}),
        ("gemma4-experts", {"bits": 4}),
        ("gemma4_text", {"bits": 4}),
        ("gpt_oss/blocks", {"bits": 8}),
        ("lfm2", {"bits": 8}),
        ("lfm2_moe", {"bits": 4}),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(map(str, value.values())),
)
def test_the_result_is_mlx_lms_own(case, settings, published, convert, tmp_path):
    mlx_checkpoints.convert(published(case), tmp_path / "theirs", **settings)
    ours = convert(published(case), "--text-only", "--max-shard-size", "200kB", **settings)
    assert_same_tensors(tensors(ours), tensors(tmp_path / "theirs"))
    assert mx.array_equal(mlx_logits(ours), mlx_logits(tmp_path / "theirs"))
    # From MLX's own form, nothing is left to change.
    assert_same_tensors(tensors(convert(tmp_path / "theirs")), tensors(ours))


@pytest.mark.parametrize("recipe", ["mixed_2_6", "mixed_3_4", "mixed_4_6"])
def test_recipes_choose_the_same_layers(recipe, convert, tmp_path, monkeypatch):
    monkeypatch.setattr(tiny_model, "LAYERS", 19)
    source = tiny_model.write(tmp_path / "deep", tiny_model.files(num_hidden_layers=19))
    mlx_checkpoints.convert(source, tmp_path / "theirs", recipe=recipe, group_size=32)
    assert_same_tensors(tensors(convert(source, recipe=recipe, group_size=32)), tensors(tmp_path / "theirs"))


@pytest.mark.parametrize("name", ["qwen3_5", "gemma4"])
def test_towers_are_as_mlx_vlm_has_them(name, published, convert, tmp_path):
    mlx_checkpoints.convert(published(name), tmp_path / "floats", "mlx-vlm", quantize=False)
    expected = tensors(tmp_path / "floats")
    assert_same_tensors(tensors(convert(published(name))), expected)
    assert_same_tensors(tensors(convert(tmp_path / "floats")), expected)

    with_towers = convert(published(name), "-q")
    assert mx.array_equal(mlx_logits(with_towers), mlx_logits(convert(published(name), "-q", "--text-only")))
    mlx_checkpoints.convert(published(name), tmp_path / "packed", "mlx-vlm", bits=8, group_size=32)
    restored = tensors(convert(tmp_path / "packed", "--dequantize"))
    torch.testing.assert_close(restored, expected, atol=0.02, rtol=0.02)


@pytest.mark.parametrize("settings", [{"bits": 3}, {"mode": "mxfp8"}], ids=["affine", "mxfp8"])
def test_dequantizing_gives_mlxs_values(settings, published, convert):
    packed = convert(published("qwen3_moe"), **settings)
    floats = convert(packed, "--dequantize", "--dtype", "float32")
    actual = tensors(floats)
    modules = {name: module for name, module in load_model(packed)[0].named_modules() if "scales" in module}
    assert len(modules) > 20
    for name, module in modules.items():
        parts = module["weight"], module["scales"], module.get("biases")
        expected = mlx_checkpoints.dequantize(
            *parts, mode=module.mode, bits=module.bits, group_size=module.group_size
        )
        torch.testing.assert_close(actual[f"{name}.weight"], expected, atol=1e-6, rtol=1e-6)
    assert "quantization" not in (floats / "config.json").read_text()
    assert mx.isfinite(mlx_logits(floats)).all()


@pytest.mark.parametrize("name", CONFIGS)
def test_scoria_runs_the_result_as_it_runs_the_source(name, tiny_checkpoint, convert, scoria):
    source = tiny_checkpoint(name)
    flags = ["--model", source, "--q-group-size", 32, "--baseline", convert(source, group_size=32)]
    result = scoria.json("perplexity", *flags, "--device", "reference", "--file", "-", input=b"A few tokens")
    assert result["baseline"]["max_kl_divergence"] == 0


# mlx-lm cannot read the last two in their Hugging Face form.
@pytest.mark.parametrize("name", ["llama", "qwen3_moe", "qwen3_5_moe_text", "gpt_oss"])
def test_mlx_lm_generates_from_the_result(name, published, convert):
    model, tokenizer = mlx_lm.load(str(convert(published(name), "-q")))
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}], add_generation_prompt=True)
    assert tokenizer.decode(prompt) == tiny_model.rendered("Hi")
    assert len(list(mlx_lm.stream_generate(model, tokenizer, prompt, max_tokens=2))) == 2


@pytest.mark.slow
def test_perplexity_of_a_real_model_in_mlx_lm(real_model, convert, tmp_path):
    def perplexity(folder):
        model, tokenizer = mlx_lm.load(str(folder))
        tokens = mx.array(tokenizer.encode(topics["execmodel"])[:128])
        logits = model(tokens[None, :-1])[0].astype(mx.float32)
        return math.exp(mlx.nn.losses.cross_entropy(logits, tokens[1:], reduction="mean").item())

    mlx_checkpoints.convert(real_model, tmp_path / "theirs")
    ours = convert(real_model, "-q")
    actual, expected = perplexity(ours), perplexity(tmp_path / "theirs")
    print(f"\nperplexity in mlx-lm: {actual:.4f} of this conversion, {expected:.4f} of its own")
    assert actual == pytest.approx(expected, rel=0.005)
    assert_same_tensors(tensors(ours), tensors(tmp_path / "theirs"))
