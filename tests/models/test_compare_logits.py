"""tools/compare_logits.py, which is meant for full-size models on a GPU, works on each kind of tiny one."""

import argparse

import pytest
from compare_logits import compare, logits_program
from models.tiny_configs import CONFIGS


@pytest.mark.parametrize(
    "name", ["qwen3_moe", "qwen3_5_moe", "gemma4", "gemma4-experts", "gpt_oss", "lfm2_moe"]
)
def test_the_tool_agrees_with_the_reference_back_end(name, build, tmp_path, monkeypatch):
    # The reference is exact, so anything more would be a difference in the weights.
    for bound in ("FLOAT_BOUND", "QUANTIZED_BOUND"):
        monkeypatch.setattr(f"compare_logits.{bound}", 1e-8)
    options = argparse.Namespace(device="reference", tokens=8, few_layers=True, free_routing=True, bits=[4])
    config = CONFIGS[name].get("text_config", CONFIGS[name])
    with logits_program(build / "tests/model_logits") as program:
        assert compare(program, config, options, tmp_path)
