"""A turn ends on its family's own tokens, though the checkpoint's configs leave them out."""

import pytest
from models.tiny_configs import FAMILIES
from support import tiny_model
from support.program import Program
from support.server import Server

MARKER = 258


@pytest.mark.parametrize(
    ("family", "marker", "ends"),
    [
        ("gpt_oss", "<|call|>", True),
        ("gpt_oss", "<|end|>", False),
        ("gemma4", "<|tool_response>", True),
        ("qwen3_5", "<|im_end|>", True),
    ],
)
def test_a_marker_ends_the_reply(family, marker, ends, build, tmp_path):
    tokenizer = tiny_model.tokenizer()
    tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | {"id": MARKER, "content": marker})
    files = {"config.json": FAMILIES[family], "tokenizer.json": tokenizer}
    folder = tiny_model.write(tmp_path / family, {name: tiny_model.encoded(files[name]) for name in files})
    scoria = Program(build / "bin/scoria", tmp_path, HF_HUB_OFFLINE="1")
    with Server(scoria, "--model", folder, "--random-weights", "--device", "reference") as server:
        reply = server.json("/v1/completions", {"prompt": "a", "max_tokens": 2, "logit_bias": {MARKER: 100}})
    assert reply["choices"][0]["finish_reason"] == ("stop" if ends else "length")
