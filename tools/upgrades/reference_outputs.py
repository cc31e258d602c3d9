"""Runs each reference on the tests' own inputs."""

import copy
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch  # before mlx, which would load a C++ library too old for it

# isort: split
import mlx.core as mx
import numpy as np
import transformers
from checkpoint.test_quantizer import FORMATS, awkward_matrix
from models.mlx_checkpoints import convert
from models.tiny_checkpoints import restore_published_keys, write_checkpoint
from models.tiny_configs import CONFIGS, VOCABULARY
from seeded_models import reference_logits, seeded_model, seeded_tokens, steady_routing
from support.templates import render_with_transformers
from text.jinja.test_language import VARIABLES
from text.tokenizer import families, texts

from upgrades.git import ROOT
from upgrades.references import Value, short_hash

SKETCH_SIZE = 6

Outputs = Iterator[tuple[str, Value]]


def sketch(logits: Any) -> list[float]:
    """Sums with seeded signs. Two sketches differ by about the root mean square of the logits' difference."""
    values = np.asarray(logits, dtype=np.float64).ravel()
    signs = np.random.RandomState(0).choice([-1.0, 1.0], (SKETCH_SIZE, len(values)))
    return [round(float(total), 4) for total in signs @ values / np.sqrt(len(values))]


def transformers_logits() -> Outputs:
    """In f32 throughout: rounding the weights would magnify the differences between processors."""
    for name, config in CONFIGS.items():
        model = seeded_model(copy.deepcopy(config), score_deviation=2).eval()
        steady_routing(model)
        yield f"transformers logits {name}", sketch(reference_logits(model, seeded_tokens(70, VOCABULARY)))


def mlx_quantization() -> Outputs:
    weight = awkward_matrix(mx.bfloat16)
    for mode, bits, group_size in FORMATS:
        parts = mx.quantize(weight, group_size, bits, mode)
        content = b"".join(np.array(part.view(mx.uint8)).tobytes() for part in parts)
        yield f"mlx quantize {mode} {bits} bits in groups of {group_size}", short_hash(content)


def converted_layouts() -> Outputs:
    """The names, shapes and types of the tensors that the converters write for the tests."""
    from models.test_seeded_models import CASES

    for name, case in CASES.items():
        if not case.converter or name.startswith("affine") or case.layout == "blocks":
            continue
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder) / "source", Path(folder) / "target"
            write_checkpoint(case.model, source, case.dtype, save_original_format=case.layout != "fused")
            restore_published_keys(case.model, source)
            convert(source, target, case.converter, quantize=bool(case.quantization), **case.quantization)
            shards: list[Any] = [mx.load(str(file)) for file in target.glob("*.safetensors")]
            tensors = [item for shard in shards for item in shard.items()]
            layout = sorted((key, tuple(tensor.shape), str(tensor.dtype)) for key, tensor in tensors)
        yield f"{case.converter} layout {name}", short_hash(repr(layout).encode())


def tokenizations() -> Outputs:
    samples = [*texts.corpus_texts(), *texts.AWKWARD]
    for name, train in families.TRAINED.items():
        tokenizer = train()
        if tokenizer.model.byte_fallback:
            continue  # their trainer breaks ties at random
        ids = [encoding.ids for encoding in tokenizer.encode_batch(samples)]
        yield f"tokenizers {name}", short_hash(ascii((ids, tokenizer.decode_batch(ids))).encode())


def renderings() -> Outputs:
    """One value for each heading of the cases. An error counts by its type."""
    cases = (ROOT / "tests/text/jinja/language_cases.txt").read_text()
    for section in cases.split("\n\n# ")[1:]:
        heading, *lines = section.split("\n")
        sources = [line.replace("⏎", "\n") for line in lines if line and not line.startswith("#")]
        results = [render_with_transformers({"source": source, "variables": VARIABLES}) for source in sources]
        shown = [result if isinstance(result, str) else type(result).__name__ for result in results]
        yield f"jinja2 {heading[:60].lower()}", short_hash(ascii(shown).encode())


def all_outputs() -> Outputs:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    for outputs in (transformers_logits, mlx_quantization, converted_layouts, tokenizations, renderings):
        yield from outputs()
