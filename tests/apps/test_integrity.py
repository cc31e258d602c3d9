"""`scoria hash` and `--expect-hash`, against docs/integrity.md."""

import hashlib
import json
import shutil
import struct

import pytest
from support import tiny_model
from support.server import Server

CHUNK = 16384


def documented_hash(files):
    def field(text):
        return struct.pack("<Q", len(text)) + text.encode()

    stream = field("scoria model hash 1")
    for name, data in sorted(files.items()):
        chunks = b"".join(hashlib.sha256(data[at : at + CHUNK]).digest() for at in range(0, len(data), CHUNK))
        stream += field(name) + struct.pack("<Q", len(data)) + hashlib.sha256(chunks).digest()
    return hashlib.sha256(stream).hexdigest()


@pytest.fixture(scope="module")
def files():
    return tiny_model.files(shards=2) | {
        "generation_config.json": b'{"top_k": 5}',
        "preprocessor_config.json": b"{}",
        "processor_config.json": b"{}",
        "special_tokens_map.json": b"{}",
        "chat_template.jinja": tiny_model.TEMPLATE.encode(),
        "chat_template.json": b"{}",
        "additional_chat_templates/tool_use.jinja": b"tools",
    }


@pytest.fixture
def model(files, tmp_path):
    (tmp_path / "model" / "additional_chat_templates").mkdir(parents=True)
    return tiny_model.write(tmp_path / "model", files | {"README.md": b"not covered"})


def generating(model, expected):
    return ["generate", "--model", model, "--device", "cpu", "-p", "hi", "-m", 8, "--expect-hash", expected]


def test_the_hash_is_the_documented_one(scoria, model, files):
    assert scoria.output("hash", "--model", model).split()[0] == documented_hash(files)
    assert scoria.json("hash", model)["files"] == sorted(files)
    extra = {"model-empty.safetensors": b"", "model-large.safetensors": bytes(range(251)) * 9001}
    tiny_model.write(model, extra)
    assert scoria.json("hash", model)["hash"] == documented_hash(files | extra)
    assert "config.json" in scoria.error("hash", model.parent)


def test_the_right_hash_changes_no_answer(scoria, model, files):
    checked = generating(model, documented_hash(files).upper())
    assert scoria.json(*checked)["tokens"] == scoria.json(*checked[:-2])["tokens"]
    assert "has the hash" in scoria.error(*checked, "--random-weights")


def test_a_flipped_bit_or_a_removed_file_is_refused(scoria, model, files):
    expected = documented_hash(files)
    for name, data in files.items():
        for at in [0, len(data) - 1]:
            (model / name).write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
            message = scoria.error(*generating(model, expected))
            assert expected in message or "index" in name, name  # the index may be refused as JSON first
        (model / name).unlink()
        assert expected in scoria.error(*generating(model, expected)) or name == "config.json", name
        (model / name).write_bytes(data)


def test_an_added_file_is_refused(scoria, tmp_path):
    files = tiny_model.files()
    for name in ["chat_template.jinja", "generation_config.json", "model-2.safetensors"]:
        model = tiny_model.write(tmp_path / name, files | {name: b"{}"})
        assert "has the hash" in scoria.error(*generating(model, documented_hash(files)))


@pytest.mark.parametrize("text", ["", "abc", "g" * 64, "0" * 63, "0" * 66])
def test_what_is_not_a_hash_is_refused(scoria, model, text):
    assert "64 hexadecimal digits" in scoria.error(*generating(model, text), status=2)


def test_each_served_model_has_its_own_hash(scoria, model, files, tmp_path):
    def config(expected):
        path = tmp_path / "models.json"
        path.write_text(json.dumps({"version": 1, "models": [{"model": "model", "expect_hash": expected}]}))
        return ["--config", path, "--device", "cpu"]

    with Server(scoria, *config(documented_hash(files))) as server:
        assert (
            server.json("/v1/completions", {"prompt": "a", "max_tokens": 2})["usage"]["completion_tokens"]
            == 2
        )
    wrong = scoria.run("serve", "--port", 0, *config("0" * 64))
    assert wrong.returncode == 1 and "has the hash" in wrong.stderr
    for missing in ["", None]:
        assert "64 hexadecimal digits" in scoria.error("serve", "--port", 0, *config(missing), status=2)


def test_a_table_that_is_read_while_the_model_runs_is_checked_too(scoria, tiny_checkpoint, tmp_path):
    model = shutil.copytree(tiny_checkpoint("gemma4"), tmp_path / "model")
    weights = model / "model.safetensors"
    data = weights.read_bytes()
    header_end = 8 + struct.unpack_from("<Q", data)[0]
    [table] = [v for name, v in json.loads(data[8:header_end]).items() if "embed_tokens_per_layer" in name]
    row_bytes = (table["data_offsets"][1] - table["data_offsets"][0]) // table["shape"][0]
    at = header_end + table["data_offsets"][0] + 7 * row_bytes

    request = {"prompt": [7], "max_tokens": 1}
    expected = scoria.json("hash", model)["hash"]
    with Server(scoria, "--model", model, "--device", "cpu", "--expect-hash", expected) as server:
        server.json("/v1/completions", request)
        with weights.open("r+b") as file:
            file.seek(at)
            file.write(bytes([data[at] ^ 1]))
        with server.send("/v1/completions", request) as refusal:
            assert refusal.status >= 500 and b"has changed since it was hashed" in refusal.read()
