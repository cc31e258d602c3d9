import re
from statistics import mean

import pytest
from support import tiny_model

N = r"(\d+\.\d{3})"
SPEEDS = f"prompt_tps={N}, generation_tps={N}, peak_memory={N}"


@pytest.fixture
def benchmark(on_tiny):
    return ["benchmark", *on_tiny, "-p", 100, "-g", 20, "-n", 2]


def test_text_output(scoria, benchmark):
    lines = scoria.output(*benchmark).splitlines()
    assert len(lines) == 4
    trials = [re.fullmatch(f"Trial {i + 1}:  {SPEEDS}, total_time={N}", lines[i]) for i in range(2)]
    averages = re.fullmatch(f"Averages: {SPEEDS}", lines[2])
    for column in (1, 2, 3):
        assert float(averages[column]) == pytest.approx(mean(float(t[column]) for t in trials), abs=0.002)
    assert re.match(r"Bandwidth: \d+\.\d% of the measured \d+\.\d GB/s", lines[3])


def test_the_figures_follow_from_one_another(scoria, benchmark, tiny):
    report = scoria.json(*benchmark, "--temp", 1, "--top-k", 5, "--logit-bias", f"{tiny_model.END}=100")
    assert (report["device"], len(report["trials"])) == ("cpu", 2)
    for trial in report["trials"]:
        assert trial["total_time"] == pytest.approx(100 / trial["prompt_tps"] + 19 / trial["generation_tps"])
    matrices = 4 * tiny_model.WIDTH * (7 * tiny_model.LAYERS * tiny_model.WIDTH + tiny_model.VOCABULARY)
    kv = scoria.json("inspect", tiny, "--device", "cpu")["kv_bytes_per_token"] * 110
    assert report["bytes_per_token"] == pytest.approx(matrices + kv, rel=0.01)
    read = report["bytes_per_token"] * report["generation_tps"]
    assert report["bandwidth_share"] == pytest.approx(read / report["bandwidth_gb_per_second"] / 1e9)
    assert 0 < report["peak_memory_gb"] < 0.25  # without the buffer that measures bandwidth
    assert report["longest_pass_seconds"] is None


def test_a_batch(scoria, benchmark):
    for trial in scoria.json(*benchmark, "-b", 4)["trials"]:
        generated = (trial["total_time"] - 400 / trial["prompt_tps"]) * trial["generation_tps"]
        assert 19 <= round(generated) <= 4 * 19


def test_one_token_has_no_generation_speed(scoria, benchmark):
    report = scoria.json(*benchmark, "-g", 1)
    assert report["prompt_tps"] > 0 and report["generation_tps"] is None and report["bandwidth_share"] is None
    assert "generation_tps=0.000" in scoria.output(*benchmark, "-g", 1)


def test_the_profile_covers_both_phases(scoria, benchmark):
    kernels = scoria.json(*benchmark, "--profile")["profile"]
    assert {kernel["phase"] for kernel in kernels if kernel["bytes"] > 0} == {"prompt", "generation"}
    text = scoria.output(*benchmark, "--profile")
    assert "GB/S" in text and all(kernel["kernel"] in text for kernel in kernels)


def test_a_bare_config_with_random_quantized_weights(scoria, tmp_path):
    config = tiny_model.write(tmp_path, {"shape.json": tiny_model.encoded(tiny_model.CONFIG)}) / "shape.json"
    flags = ["benchmark", "--model", config, "--device", "cpu", "-p", 8, "-g", 4, "-n", 1]
    report = scoria.json(*flags, "--random-weights", "--q-bits", 4, "--q-group-size", 32)
    assert report["weight_format"].startswith("affine4-g32")
    assert "--random-weights" in scoria.error(*flags, status=2)
