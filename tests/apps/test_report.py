"""`scoria report` passes sound models, names the fault of others, and always goes on to the next."""

import json
import math
import struct

import pytest
from support import tiny_model

ON_CPU = ["--device", "cpu", "--threads", 1]
# The tiny model talks nonsense, but in so few tokens it cannot loop.
BRIEFLY = ["-m", 12]


def with_tensors(folder, tensors):
    """The tiny checkpoint, with other values for some of its tensors."""
    files = tiny_model.files()
    weights = bytearray(files["model.safetensors"])
    start = 8 + struct.unpack_from("<Q", weights)[0]
    header = json.loads(weights[8:start])
    for name, values in tensors.items():
        struct.pack_into(f"<{len(values)}f", weights, start + header[name]["data_offsets"][0], *values)
    return tiny_model.write(folder, files | {"model.safetensors": weights})


def repeating(folder, phrase):
    """A model that says the distinct bytes of `phrase` over and over. Its layers add nothing."""
    tensors = {
        name: [0.0] * math.prod(shape) for name, shape in tiny_model.shapes().items() if len(shape) > 1
    }
    for axis, (byte, following) in enumerate(zip(b":" + phrase, phrase + phrase[:1], strict=True)):
        tensors["model.embed_tokens.weight"][byte * tiny_model.WIDTH + axis] = 1
        tensors["lm_head.weight"][following * tiny_model.WIDTH + axis] = 1
    return with_tensors(folder, tensors)


def failed_report(scoria, *flags):
    result = scoria.run("report", *ON_CPU, *flags, "--json")
    findings = json.loads(result.stdout)
    failures = sum(not finding["output_was_coherent"] for finding in findings)
    assert result.returncode == 1
    assert result.stderr.endswith(f"error: {failures} of {len(findings)} models failed\n")
    return findings


def test_passes_a_real_model(scoria, real_model):
    (finding,) = scoria.json("report", "--models", real_model, *ON_CPU)
    assert "light" in finding["generated_output"]
    assert finding["output_was_coherent"] and finding["error_msg"] is None
    assert finding["max_logprob_error"] == 0
    assert finding["peak_mem_gb"] == finding["peak_mem_bytes"] / 1e9 > 0.269  # its weights
    assert finding["prompt_tps"] > 0 and finding["generation_tps"] > 0


def test_names_each_fault_and_goes_on(scoria, tiny, tmp_path):
    models = {
        with_tensors(tmp_path / "nan", {"model.layers.1.mlp.up_proj.weight": [math.nan]}): "not finite",
        "nobody/absent": "HF_HUB_OFFLINE",
        repeating(tmp_path / "blank", b" \n"): "blank",
        repeating(tmp_path / "bytes", b"a\xff"): "no character",
    }
    *bad, good = failed_report(scoria, "--models", *models, "--models", tiny, *BRIEFLY)
    for finding, (model, cause) in zip(bad, models.items(), strict=True):
        assert (finding["model"], finding["output_was_coherent"]) == (str(model), False)
        assert cause in finding["error_msg"]
    assert good["output_was_coherent"] and good["generation_tokens"] == 12


def test_fails_a_model_that_loops(scoria, tmp_path):
    (finding,) = failed_report(scoria, "--models", repeating(tmp_path / "loop", b"lap "))
    assert finding["generated_output"] == "lap " * 16
    assert finding["error_msg"] == "the reply loops with a period of 4 tokens"


def test_default_models(scoria):
    models = [finding["model"] for finding in failed_report(scoria)]  # none is in the empty cache
    assert len(set(models)) == 10 and "mlx-community/gpt-oss-20b-MXFP4-Q8" in models


def test_compares_another_device_with_the_cpu(scoria, tiny):
    flags = ["report", "--models", tiny, "--device", "reference", "--q-bits", 4, *BRIEFLY]
    (finding,) = scoria.json(*flags)
    assert finding["device"] == "reference"
    assert 0 < finding["mean_logprob_error"] < finding["max_logprob_error"]  # the CPU rounds activations
    assert scoria.json(*flags, "--no-compare")[0]["max_logprob_error"] is None


def test_random_weights_and_a_peak_for_each_model(scoria, tmp_path):
    large, small = tmp_path / "large.json", tmp_path / "small.json"
    large.write_text(json.dumps(tiny_model.CONFIG | {"intermediate_size": 100_000}))  # 154 MB
    small.write_text(json.dumps(tiny_model.CONFIG))
    flags = ["--random-weights", "--prompt-tokens", 5, "-m", 3, *ON_CPU]
    first, second = scoria.json("report", "--models", large, small, *flags)
    assert (first["prompt_tokens"], first["generation_tokens"], first["generated_output"]) == (5, 3, "")
    assert first["peak_mem_gb"] > second["peak_mem_gb"] + 0.1


def test_text_and_a_json_file(scoria, tiny, tmp_path):
    path = tmp_path / "report.json"
    result = scoria.run("report", "--models", tiny, "nobody/absent", *ON_CPU, *BRIEFLY, "--json-output", path)
    good, bad = json.loads(path.read_text())
    assert result.stdout.startswith(f"PASS  {tiny}\n") and f"> {good['generated_output']}\n" in result.stdout
    assert result.stdout.endswith(f"FAIL  nobody/absent\n      {bad['error_msg']}\n")


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--json-output", "absent/folder/report.json"], 1, "cannot write"),
        (["--prompt-tokens", 5], 2, "needs --random-weights"),
        (["--random-weights", "--prompt", "x"], 2, "takes no --prompt"),
        (["-m", 0], 2, "--max-tokens"),
    ],
)
def test_refuses_before_it_runs_a_model(scoria, flags, status, cause):
    assert cause in scoria.error("report", *flags, status=status)
