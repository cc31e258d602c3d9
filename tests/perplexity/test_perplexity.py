"""`scoria perplexity` against transformers. Token N is the byte N."""

import json
import math
import re
import shutil
import subprocess
from pydoc_data.topics import topics

import pytest
import torch
from seeded_models import load_reference, reference_logits
from support import tiny_model

TEXT = topics["execmodel"].encode("ascii", "ignore")[:300]
LENGTH = 230  # two steps, which go round a ring of window pages; the text ends in a shorter sequence


def log_probabilities(model, opening=()):
    """Of every token at each predicted place, and the tokens that came there."""
    step = LENGTH - len(opening)
    sequences = [[*opening, *TEXT[start : start + step]] for start in range(0, len(TEXT), step)]
    rows = torch.cat([reference_logits(model, tokens)[:-1] for tokens in sequences])
    return rows.double().log_softmax(-1), torch.tensor(
        [token for tokens in sequences for token in tokens[1:]]
    )


def losses(rows, tokens):
    return -rows[range(len(tokens)), tokens]


def standard_error(values):
    return float(values.std()) / math.sqrt(len(values))


@pytest.fixture
def measure(scoria):
    def run(model, *flags, device="reference", text=TEXT):
        where = ["--model", model, "--device", device, "--threads", 1]
        return scoria.json(
            "perplexity", *where, "--file", "-", "--sequence-length", LENGTH, *flags, input=text
        )

    return run


@pytest.fixture
def tiny(tmp_path):
    return tiny_model.write(tmp_path / "tiny", tiny_model.files())


@pytest.mark.parametrize("name", ["llama", "qwen2", "lfm2"], ids=["full", "windowed", "recurrent"])
def test_perplexity_matches_transformers(name, tiny_checkpoint, measure):
    expected = losses(*log_probabilities(load_reference(tiny_checkpoint(name))))
    perplexity = math.exp(expected.mean())
    assert measure(tiny_checkpoint(name)) == {
        "perplexity": pytest.approx(perplexity, rel=1e-4),
        "perplexity_error": pytest.approx(perplexity * standard_error(expected), rel=1e-4),
        "tokens": len(TEXT) - 2,
        "sequences": 2,
        "sequence_length": LENGTH,
        "baseline": None,
    }
    assert measure(tiny_checkpoint(name), device="cpu")["perplexity"] == pytest.approx(perplexity, rel=5e-3)


def test_every_sequence_begins_with_bos(tiny_checkpoint, tmp_path, measure):
    folder = shutil.copytree(tiny_checkpoint("llama"), tmp_path / "model")
    (folder / "tokenizer_config.json").write_text(json.dumps({"add_bos_token": True, "bos_token": "<s>"}))
    expected = losses(*log_probabilities(load_reference(folder), [tiny_model.START]))
    result = measure(folder)
    assert result["tokens"] == len(TEXT)
    assert result["perplexity"] == pytest.approx(math.exp(expected.mean()), rel=1e-4)


def test_divergence_of_a_quantized_model_matches_transformers(tiny_checkpoint, scoria, tmp_path, measure):
    folder = tiny_checkpoint("llama")
    scoria.output("convert", "--hf-path", folder, "--mlx-path", tmp_path / "q", "-q", "--dtype", "bfloat16")
    scoria.output(
        "convert", "--hf-path", tmp_path / "q", "--mlx-path", tmp_path / "d", "-d", "--dtype", "float32"
    )
    baseline, tokens = log_probabilities(load_reference(folder))
    rows, _ = log_probabilities(load_reference(tmp_path / "d"))
    divergences = (baseline.exp() * (baseline - rows)).sum(-1)
    perplexity = math.exp(losses(baseline, tokens).mean())

    result = measure(folder, "--q-bits", 4, "--baseline", folder)
    assert result["perplexity"] == pytest.approx(math.exp(losses(rows, tokens).mean()), rel=1e-4)
    assert result["baseline"] == {
        "perplexity": pytest.approx(perplexity, rel=1e-4),
        "perplexity_error": pytest.approx(perplexity * standard_error(losses(baseline, tokens)), rel=1e-4),
        "kl_divergence": pytest.approx(float(divergences.mean()), rel=1e-3),
        "kl_divergence_error": pytest.approx(standard_error(divergences), rel=1e-3),
        "max_kl_divergence": pytest.approx(float(divergences.max()), rel=1e-3),
        "same_top_token": pytest.approx(float((baseline.argmax(-1) == rows.argmax(-1)).double().mean())),
    }


def test_the_baseline_keeps_its_own_kv_format(tiny, measure):
    same = measure(tiny, "--baseline", tiny, device="cpu")
    assert (same["baseline"]["max_kl_divergence"], same["baseline"]["same_top_token"]) == (0, 1)
    coarse = measure(tiny, "--kv-bits", 4, "--baseline", tiny, device="cpu")
    assert coarse["baseline"]["perplexity"] == same["perplexity"] != coarse["perplexity"]
    assert coarse["baseline"]["kl_divergence"] > 0


def test_an_endless_text_and_the_table(tiny, scoria):
    with subprocess.Popen(["yes", "words"], stdout=subprocess.PIPE) as source:
        flags = ["--model", tiny, "--baseline", tiny, "--device", "cpu", "--file", "-", "--num-samples", 2]
        output = scoria.output("perplexity", *flags, input=None, stdin=source.stdout)
        source.kill()
    assert re.search(
        r"Tokens +1022, in sequences of up to 512\nPerplexity +[\d.]+ ± [\d.]+ \(\+0.00%\)\n", output
    )


def test_errors(tiny, scoria, tmp_path):
    text = tmp_path / "téxt.txt"
    flags = ["perplexity", "--model", tiny, "--device", "cpu", "--file", text]
    assert "No such file" in scoria.error(*flags)
    assert "Is a directory" in scoria.error(*flags, "--file", tmp_path)
    text.write_text("a")
    assert "no token to predict" in scoria.error(*flags, status=2)
    text.write_text("enough")
    assert "has only 2048" in scoria.error(*flags, "--sequence-length", 4096, status=2)
    files = tiny_model.files()
    files["tokenizer.json"] = files["tokenizer.json"].replace(b"<s>", b"<b>")
    other = tiny_model.write(tmp_path / "other", files)
    assert "same tokenizer" in scoria.error(*flags, "--baseline", other, status=2)
