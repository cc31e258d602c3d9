"""DiffusionGemma's encoder and canvas, from both forms of checkpoint, against transformers."""

import functools
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from compare_logits import (
    FLOAT_BOUND,
    MIN_DISTANCE_FROM_UNIFORM,
    QUANTIZED_BOUND,
    REFERENCE_BOUND,
    distance_from_uniform,
    mean_kl,
    relative_error,
)
from models.mlx_checkpoints import convert, dequantized_matrices
from models.tiny_checkpoints import restore_published_keys, write_checkpoint
from models.tiny_configs import VOCABULARY
from seeded_models import load_reference, seeded_tokens

TOKENS = seeded_tokens(150, VOCABULARY)
PROMPT = TOKENS[:70]
CANVASES = [TOKENS[70:110], TOKENS[110:]]  # each is longer than the window, and crosses a page
TEMPERATURE = 0.8
WIDTH = 128


def run_reference(model):
    """The encoder's logits, and for the rows of both canvases their logits and soft embeddings."""
    embedding = model.model.decoder.embed_tokens
    with torch.no_grad():
        encoded = model.model.encoder(input_ids=torch.tensor([PROMPT]))
        cap = model.final_logit_softcapping
        prompt_logits = (model.lm_head(encoded.last_hidden_state[0]) / cap).tanh() * cap
        steps = []
        for canvas in CANVASES:
            output = model(
                past_key_values=encoded.past_key_values,
                decoder_input_ids=torch.tensor([canvas]),
                self_conditioning_logits=steps[-1] / TEMPERATURE if steps else None,
            )
            steps.append(output.logits)
        logits = torch.cat(steps, dim=1)[0]
        soft = (logits / TEMPERATURE).softmax(-1) @ embedding.weight * embedding.embed_scale
    return prompt_logits, logits, soft


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A checkpoint, and what transformers makes of it."""

    @functools.cache
    def prepare(form):
        folder = write_checkpoint(
            "diffusion_gemma", tmp_path_factory.mktemp(form), free_routing=form == "free"
        )
        model = load_reference(folder)
        if form == "mlx4":
            restore_published_keys("diffusion_gemma", folder)
            convert(folder, folder / "mlx", "mlx-vlm", bits=4)
            folder /= "mlx"
            parameters = model.state_dict()
            for module, weight in dequantized_matrices(folder).items():
                parameters[module if ".experts." in module else f"{module}.weight"].copy_(weight)
        return folder, run_reference(model)

    return prepare


@pytest.fixture
def run_scoria(scoria_logits, tmp_path):
    def run(folder, device):
        path = tmp_path / "canvas"
        options = {"canvases": CANVASES, "temperature": TEMPERATURE, "canvas_output": str(path)}
        prompt_logits = scoria_logits(folder, PROMPT, device=device, chunk=45, **options)
        rows = torch.from_numpy(np.fromfile(path, np.float32)).view(sum(map(len, CANVASES)), -1)
        return prompt_logits, rows[:, :VOCABULARY], rows[:, VOCABULARY:-WIDTH], rows[:, -WIDTH:]

    return run


@pytest.mark.parametrize("form", ["free", "mlx4"])
def test_reference_matches_transformers(form, prepared, run_scoria):
    folder, (prompt_logits, logits, soft) = prepared(form)
    assert distance_from_uniform(logits) > MIN_DISTANCE_FROM_UNIFORM
    found_prompt, found_logits, draws, found_soft = run_scoria(folder, "reference")
    first = slice(len(CANVASES[0]))
    assert relative_error(prompt_logits, found_prompt) < REFERENCE_BOUND
    assert relative_error(logits[first], found_logits[first]) < REFERENCE_BOUND
    # Soft embeddings use the table in bf16, which rounds a quantized one by up to 2^-8 of each weight.
    bound = 2**-7 if form == "mlx4" else REFERENCE_BOUND
    print(f"\n{form}: relative error {relative_error(logits, found_logits):.1e}")
    assert relative_error(soft[first], found_soft[first]) < bound
    assert relative_error(logits, found_logits) < bound

    distribution = torch.distributions.Categorical(logits=logits[first] / TEMPERATURE)
    assert torch.allclose(draws[first, 0], distribution.entropy(), atol=1e-3)
    assert torch.equal(draws[first, 1].long(), logits[first].argmax(-1))


@pytest.mark.parametrize(
    ("device", "form"),
    [
        ("cpu", "hf"),
        ("cpu", "mlx4"),
        ("vulkan", "mlx4"),
        pytest.param("vulkan", "hf", marks=pytest.mark.slow),
        ("cuda", "hf"),
        ("cuda", "mlx4"),
    ],
)
def test_device_matches_transformers(device, form, prepared, run_scoria):
    folder, (prompt_logits, logits, soft) = prepared(form)
    found_prompt, found_logits, _, found_soft = run_scoria(folder, device)
    divergences = mean_kl(prompt_logits, found_prompt), mean_kl(logits, found_logits)
    soft_error = float((found_soft - soft).norm() / soft.norm())
    print(f"\n{form} {device}: mean KL {divergences[0]:.1e} and {divergences[1]:.1e}, soft {soft_error:.1e}")
    bound = QUANTIZED_BOUND if form == "mlx4" else FLOAT_BOUND
    assert max(divergences) < bound
    # Two distributions at that divergence differ by about its square root, and their means do too.
    assert soft_error < (2 * bound) ** 0.5 / TEMPERATURE


@pytest.mark.parametrize(
    "lost", ["encoder.language_model.layers.0.layer_scalar", "self_conditioning.down_proj.weight"]
)
def test_the_bounds_would_catch_a_mistake(lost, prepared, run_scoria, tmp_path):
    source, (prompt_logits, logits, _) = prepared("free")
    folder = shutil.copytree(source, tmp_path / "edited")
    stored = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    (name,) = (name for name in stored if name.endswith(lost))
    # The decoder's scalar in place of the encoder's, or no self-conditioning.
    stored[name] = (
        stored["model.decoder.layers.0.layer_scalar"].clone() if "scalar" in name else 0 * stored[name]
    )
    safetensors.torch.save_file(stored, folder / "model.safetensors")
    found = torch.cat(run_scoria(folder, "reference")[:2])
    assert relative_error(torch.cat([prompt_logits, logits]), found) > 100 * REFERENCE_BOUND
