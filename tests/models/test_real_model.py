"""A published model on real text, as it comes and as mlx-lm's converter quantizes it."""

import hashlib
import shutil
from importlib.metadata import version
from pydoc_data.topics import topics

import pytest
import torch
import transformers
from compare_logits import FLOAT_BOUND, QUANTIZED_BOUND, ROLES, logits_program, mean_kl
from models.mlx_checkpoints import convert, load_dequantized_reference
from seeded_models import load_reference, reference_logits

TOKEN_COUNT = 2048
# A row's arithmetic follows from its role, so generated rows too can share a step, which saves minutes.
CHUNKS = {"prompt": 128, "generated": 16}


@pytest.fixture(scope="module")
def tokens(real_model):
    """The opening of the Python manual's chapter on the execution model."""
    ids = transformers.AutoTokenizer.from_pretrained(real_model)(topics["execmodel"])["input_ids"]
    assert len(ids) >= TOKEN_COUNT
    return ids[:TOKEN_COUNT]


@pytest.fixture(scope="module")
def cache(build, real_model, tokens):
    """A folder that lasts between runs, for as long as nothing that went into it changes."""
    inputs = [real_model.name, tokens, [version(name) for name in ("torch", "transformers", "mlx", "mlx-lm")]]
    folder = build / "references/real-model" / hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    if not folder.exists():
        shutil.rmtree(folder.parent, ignore_errors=True)
        folder.mkdir(parents=True)
    return folder


def prepare(source, bits, tokens, cache):
    """The checkpoint to run and transformers' logits for it. The logits are cached last, to mark both."""
    checkpoint = cache / f"{bits}-bit" if bits else source
    logits = cache / f"logits-{bits or 'float'}.pt"
    if not logits.exists():
        if bits:
            shutil.rmtree(checkpoint, ignore_errors=True)
            convert(source, checkpoint, bits=bits)
        model = load_dequantized_reference(source, checkpoint) if bits else load_reference(source)
        torch.save(reference_logits(model, tokens), cache / "unfinished")
        (cache / "unfinished").rename(logits)
    return checkpoint, torch.load(logits, mmap=True)


def compare(expected, actual, label):
    divergence = mean_kl(expected, actual)
    agreement = float((expected.argmax(-1) == actual.argmax(-1)).float().mean())
    print(f"\n{label}: mean KL {divergence:.1e}, same top token {agreement:.1%}")
    return divergence


@pytest.mark.parametrize("bits", [None, 8, 4], ids=["bf16", "8-bit", "4-bit"])
@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.slow)])
def test_real_text_matches_transformers(device, role, bits, real_model, tokens, cache, scoria_logits):
    checkpoint, expected = prepare(real_model, bits, tokens, cache)
    actual = scoria_logits(checkpoint, tokens, device=device, role=role, chunk=CHUNKS[role])
    divergence = compare(expected, actual, f"{bits or 16} bits {device} {role}")
    assert divergence < (QUANTIZED_BOUND if bits else FLOAT_BOUND)


def test_cpu_in_fixed_point_matches_transformers(real_model, tokens, cache, build, scoria, monkeypatch):
    (kernels,) = (device["kernels"] for device in scoria.json("devices") if device["id"] == "cpu")
    if kernels not in ("AVX2", "AVX512_VNNI"):
        pytest.skip(f"{kernels} has no product in fixed point")
    monkeypatch.setenv("SCORIA_CPU", f"{kernels}_FIXED")
    checkpoint, expected = prepare(real_model, None, tokens, cache)
    with logits_program(build / "tests/model_logits") as program:
        actual = program.logits(checkpoint, tokens, device="cpu", role="prompt", chunk=CHUNKS["prompt"])
    assert compare(expected, actual, f"16 bits {kernels}_FIXED") < FLOAT_BOUND
