import re

import pytest
from models.tiny_configs import OTHER_CONFIGS
from support import tiny_model
from support.program import Terminal

CANVAS_VIEW = re.compile("(\x1bD)+\x1b\\[\\d+A\x1b7.*?\x1b8", re.DOTALL)


@pytest.fixture(scope="module")
def on_diffusion(tmp_path_factory):
    files = tiny_model.tokenizer_files() | {
        "config.json": tiny_model.encoded(OTHER_CONFIGS["diffusion_gemma"])
    }
    folder = tiny_model.write(tmp_path_factory.mktemp("diffusion"), files)
    return [
        "--model",
        folder,
        "--random-weights",
        "--device",
        "cpu",
        "--threads",
        1,
        "--max-denoising-steps",
        3,
    ]


def test_flags_shape_the_blocks(scoria, on_diffusion):
    flags = ["generate", *on_diffusion, "-m", 12, "--seed", 1]
    reply = scoria.json(*flags)
    assert (len(reply["tokens"]), reply["finish_reason"], reply["denoising_steps"]) == (12, "length", 3)
    assert scoria.json(*flags)["tokens"] == reply["tokens"]
    assert scoria.json(*flags, "--diffusion-max-canvas-length", 5)["denoising_steps"] == 9
    revealed = scoria.json(*flags, "--diffusion-sampler", "confidence-threshold", "--threshold", 0)
    assert revealed["denoising_steps"] == 1
    assert "entropy-bound" in scoria.error(*flags, "--diffusion-sampler", "best", status=2)
    assert "penalties" in scoria.error(*flags, "--presence-penalty", 1, status=2)


def test_a_terminal_shows_each_step_and_then_only_the_reply(scoria, on_diffusion):
    flags = ["generate", *on_diffusion, "-m", 12, "--seed", 1, "--verbose", "false"]
    with Terminal(scoria, *flags, columns=20) as terminal:
        shown = terminal.finish()
    with Terminal(scoria, *flags, env={"TERM": "dumb"}) as terminal:
        assert CANVAS_VIEW.sub("", shown) == terminal.finish()
    *steps, erased = (view[0] for view in CANVAS_VIEW.finditer(shown))
    assert len(steps) == 3 and all("\x1b[2m" in step for step in steps)
    assert erased.endswith("\x1b[E\x1b[J\x1b[22m\x1b[?7h\x1b8")


def test_benchmark_times_a_step(scoria, on_diffusion):
    flags = ["benchmark", *on_diffusion, "-p", 10, "-g", 80, "-n", 1]
    report = scoria.json(*flags)
    assert report["denoising"]["tokens_per_step"] == 40
    assert 0 < 6 * report["denoising"]["step_ms"] < 1e3 * report["trials"][0]["total_time"]
    assert "ms a step of 40 tokens" in scoria.output(*flags)
