"""Given the same noise, each step's logits and the committed tokens match the references' own loops."""

import json
import subprocess
from unittest import mock

import numpy as np
import pytest
import torch
from compare_logits import REFERENCE_BOUND, relative_error
from models.tiny_checkpoints import restore_published_keys, write_checkpoint
from models.tiny_configs import VOCABULARY
from seeded_models import load_reference, seeded_tokens
from support import tiny_model

PROMPT = seeded_tokens(45, VOCABULARY)
SEED = 7
CANVAS = 40
SETTINGS = {
    "max_denoising_steps": 5,
    "t_max": 0.8,
    "t_min": 0.4,
    "sampler_config": {"_cls_name": "EntropyBoundSamplerConfig", "entropy_bound": 4.0},
    "confidence_threshold": 0.005,
    "stability_threshold": 1,
}
# Seeded weights never become stable, so these stop a block early by its entropy alone.
EARLY = {"stability_threshold": 0, "confidence_threshold": 2.2}


def mix64(x):
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        x = (x ^ x >> shift) * factor % 2**64
    return x ^ x >> 31


def mix32(x):
    for shift, factor in [(16, 0x85EBCA6B), (13, 0xC2B2AE35)]:
        x = (x ^ x >> shift) * np.uint32(factor)
    return x ^ x >> 16


def keyed(key, *counters):
    for counter in counters:
        key = mix64((mix64(key) + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64)
    return key


class Noise:
    """The noise of docs/diffusion.md for a reference's loop, whose logits it keeps."""

    def __init__(self):
        self.start, self.length, self.step, self.logits = len(PROMPT), 0, 0, []

    def begin_block(self, length):
        self.start, self.length, self.step = self.start + self.length, length, 0

    def note_step(self, logits):
        self.logits.append(torch.tensor(logits.tolist()[0]))
        self.step += 1
        return logits

    def canvas(self):
        return [[keyed(SEED, self.start, self.step, 0, i) % VOCABULARY for i in range(self.length)]]

    def gumbel(self):
        keys = [keyed(SEED, self.start, self.step - 1, 1, self.start + i) for i in range(self.length)]
        tokens = np.arange(VOCABULARY, dtype=np.uint32)
        bits = np.stack(
            [mix32(mix32(tokens ^ np.uint32(key % 2**32)) + np.uint32(key >> 32)) for key in keys]
        )
        return torch.from_numpy(-np.log(-np.log1p(-(bits + 0.5) / 2**32)))


def run_transformers(folder, temperature, max_tokens):
    from transformers.models.diffusion_gemma import generation_diffusion_gemma as generation

    model, noise = load_reference(folder), Noise()
    prepare = model._prepare_denoiser_inputs

    def begin_block(**arguments):
        noise.begin_block(CANVAS)
        return prepare(**arguments)

    def draw(probabilities, num_samples):
        scores = probabilities.log() / temperature + noise.gumbel() if temperature else probabilities
        return scores.argmax(-1, keepdim=True)

    model._prepare_denoiser_inputs = begin_block
    with (
        mock.patch.object(
            generation.EntropyBoundSampler, "initialize_canvas", lambda *_, **__: torch.tensor(noise.canvas())
        ),
        mock.patch.object(torch, "multinomial", draw),
    ):
        output = model.generate(
            torch.tensor([PROMPT]),
            generation_config=generation.DiffusionGemmaGenerationConfig.from_pretrained(folder),
            max_new_tokens=max_tokens,
            logits_processor=generation.LogitsProcessorList([lambda _, logits: noise.note_step(logits)]),
        )
    return output.sequences[0, len(PROMPT) :].tolist(), noise.logits


def run_mlx_vlm(folder, threshold, max_tokens):
    import mlx.core as mx
    from mlx_vlm.generate import diffusion
    from mlx_vlm.utils import load_model

    model, noise = load_model(folder), Noise()
    model.config.generation_config = SETTINGS
    forward = model.diffusion_decoder_logits

    def first_canvas(_given, _generated, _batch, length, *_, **__):
        noise.begin_block(length)
        return mx.array(noise.canvas())

    tokenizer = mock.Mock(stopping_criteria=mock.Mock(return_value=False))
    with (
        mock.patch.object(
            type(model), "diffusion_decoder_logits", lambda _, *a, **k: noise.note_step(forward(*a, **k))
        ),
        mock.patch.object(diffusion, "make_streaming_detokenizer"),
        mock.patch.object(diffusion, "_diffusion_initial_canvas", first_canvas),
        mock.patch.object(
            diffusion, "_diffusion_initialize_canvas", lambda *_, **__: mx.array(noise.canvas())
        ),
    ):
        options = {"diffusion_threshold": threshold, "diffusion_min_canvas_length": 1, "temperature": 0}
        options |= {"diffusion_sampler": "confidence-threshold", "skip_special_token_ids": []}
        inputs = mx.array([PROMPT]), None, None
        list(
            diffusion.stream_diffusion_generate(
                model, None, tokenizer, *inputs, max_tokens=max_tokens, **options
            )
        )
    return [call.args[0] for call in tokenizer.stopping_criteria.call_args_list], noise.logits


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    # Weights of bf16's precision, as published, but stored in f32, since mlx-vlm computes in the stored type.
    stored = write_checkpoint("diffusion_gemma", tmp_path_factory.mktemp("bf16"))
    folder = tiny_model.write(tmp_path_factory.mktemp("f32"), tiny_model.tokenizer_files())
    load_reference(stored).save_pretrained(folder)

    def with_settings(settings):
        (folder / "generation_config.json").write_text(json.dumps(SETTINGS | settings))
        return folder

    return with_settings


@pytest.fixture
def expect_same(build):
    def compare(folder, sampler, temperature, tokens, logits):
        words = [folder, "reference", sampler, temperature, SEED, len(tokens), *PROMPT]
        output = subprocess.check_output([build / "tests/denoising_trace", *map(str, words)])
        found = torch.tensor(np.frombuffer(output, np.float32, offset=4 * len(tokens))).view(-1, VOCABULARY)
        errors = [
            relative_error(*pair) for pair in zip(logits, found.split([*map(len, logits)]), strict=True)
        ]
        print(f"\n{len(logits)} steps, largest error {max(errors):.1e}")
        assert max(errors) < REFERENCE_BOUND, errors
        assert np.frombuffer(output, np.int32, len(tokens)).tolist() == tokens
        assert len(set(tokens)) > len(tokens) / 4

    return compare


@pytest.mark.parametrize(("temperature", "settings"), [(0, {}), (1, EARLY)])
def test_the_entropy_bound_sampler_matches_transformers(checkpoint, expect_same, temperature, settings):
    folder = checkpoint(settings)
    tokens, logits = run_transformers(folder, temperature, 2 * CANVAS)
    assert 2 < len(logits) < 10 if settings else len(logits) == 10, len(logits)
    expect_same(folder, "entropy-bound", temperature, tokens, logits)


def test_the_confidence_threshold_sampler_matches_mlx_vlm(checkpoint, expect_same):
    folder = checkpoint({})
    restore_published_keys("diffusion_gemma", folder)
    tokens, logits = run_mlx_vlm(folder, 0.5, CANVAS + 3)
    assert len(logits[-1]) == 3 and len(logits) < 10, (
        "the short last block is revealed before its steps run out"
    )
    expect_same(folder, 0.5, 0, tokens, logits)
