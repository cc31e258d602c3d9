"""Bad input as the command line shows it: one line that names the cause, and the right exit status."""

import re
import struct

import pytest
from support import tiny_model

COMMANDS = ["generate", "chat", "benchmark", "report", "inspect", "devices", "pull", "list", "rm"]
SHARD = "model-00002-of-00002.safetensors"
TENSOR = "model.layers.1.mlp.up_proj.weight"


def test_version_and_help(scoria):
    assert re.fullmatch(r"scoria \d+\.\d+\.\d+\n", scoria.output("--version"))
    for command in COMMANDS:
        assert command in scoria.output("--help")
        assert "--json" in scoria.output(command, "--help")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no command"),
        (["talk"], "'talk' is not a command"),
        (["generate"], "--model is required"),
        (["generate", "--model"], "--model"),
        (["generate", "--modle", "x"], "--modle"),
        (["pull"], "required"),
        (["list", "extra\x1b[2J\nline"], r"extra\x1b[2J\nline"),
    ],
)
def test_wrong_usage(scoria, arguments, cause):
    assert cause in scoria.error(*arguments, status=2)


@pytest.mark.parametrize(
    ("command", "flags", "cause"),
    [
        ("generate", ["-m", "ten"], "--max-tokens got 'ten'; expected a whole number"),
        ("generate", ["-m", "1.5"], "--max-tokens"),
        ("generate", ["-m", "9" * 30], "--max-tokens"),
        ("generate", ["--temp", "-1"], "from 0 to 100"),
        ("generate", ["--temp", "nan"], "--temp"),
        ("generate", ["--top-p", "0,9"], "--top-p"),
        ("generate", ["--verbose", "maybe"], "true or false"),
        ("generate", ["--logit-bias", "5"], "ID=BIAS"),
        ("generate", ["--logit-bias", "999=1"], "999"),
        ("generate", ["--q-bits", "7"], "7"),
        ("generate", ["--q-mode", "gguf"], "gguf"),
        ("generate", ["--device", "abacus"], "abacus"),
        ("generate", ["--max-context", "99999"], "2048"),
        ("generate", ["--chat-template-config", "{"], "JSON"),
        ("generate", ["--ignore-chat-template", "--system-prompt", "x"], "--system-prompt"),
        ("generate", ["--ignore-chat-template", "-p", ""], "empty"),
        ("benchmark", ["-n", "0"], "--num-trials"),
        ("benchmark", ["--max-context", "100"], "--max-context"),
        ("benchmark", ["-p", "2000", "-g", "100"], "2048"),
    ],
)
def test_wrong_values(scoria, on_tiny, command, flags, cause):
    assert cause in scoria.error(command, *on_tiny, *flags, status=2)


def config(**changes):
    return tiny_model.encoded(tiny_model.CONFIG | changes)


def weights(shapes):
    return {"model.safetensors": tiny_model.safetensors(shapes)}


DAMAGE = {
    "truncated shard": (2, lambda files: {SHARD: files[SHARD][:-100]}, SHARD),
    "missing shard": (2, lambda _: {SHARD: None}, SHARD),
    "lying header length": (2, lambda files: {SHARD: struct.pack("<Q", 2**60) + files[SHARD][8:]}, SHARD),
    "lying header type": (2, lambda files: {SHARD: files[SHARD].replace(b'"F32"', b'"F16"', 1)}, SHARD),
    "wrong shape": (1, lambda _: weights(tiny_model.shapes() | {TENSOR: [32, 64]}), TENSOR),
    "missing tensor": (
        1,
        lambda _: weights({k: v for k, v in tiny_model.shapes().items() if k != TENSOR}),
        TENSOR,
    ),
    "no weights": (1, lambda _: {"model.safetensors": None}, "safetensors"),
    "unknown family": (1, lambda _: {"config.json": config(model_type="abacus")}, "abacus"),
    "unknown quantization": (
        1,
        lambda _: {"config.json": config(quantization_config={"quant_method": "gptq"})},
        "gptq",
    ),
    "broken config": (1, lambda files: {"config.json": files["config.json"][:-9]}, "config.json"),
    "no config": (1, lambda _: {"config.json": None}, "config.json"),
    "no tokenizer": (1, lambda _: {"tokenizer.json": None}, "tokenizer.json"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_checkpoint(scoria, tmp_path_factory, name):
    shards, change, cause = DAMAGE[name]
    files = tiny_model.files(shards)
    damaged = {file: data for file, data in (files | change(files)).items() if data}
    folder = tiny_model.write(tmp_path_factory.mktemp("model"), damaged)
    assert cause in scoria.error("generate", "--model", folder, "--json")


def test_a_model_that_is_not_there(scoria, tmp_path):
    assert "cannot find the model" in scoria.error("generate", "--model", tmp_path / "absent")


def test_a_prompt_past_the_window(scoria, on_tiny):
    message = scoria.error("generate", *on_tiny, "--ignore-chat-template", "-p", "-", input=b"x" * 3000)
    assert "3000" in message and "2048" in message


def test_input_without_end(scoria, on_tiny):
    with open("/dev/zero", "rb") as zeros:
        assert "limit" in scoria.error("generate", *on_tiny, "-p", "-", input=None, stdin=zeros)
