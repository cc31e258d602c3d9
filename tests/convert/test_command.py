"""What `scoria convert` leaves on the disk, whatever happens, and the memory that it takes."""

import json
import math
import os
import resource
import signal
import struct
import time

import pytest
from support import tiny_model
from support.program import TIMEOUT


@pytest.fixture
def tiny(tmp_path):
    return tiny_model.write(tmp_path / "tiny", tiny_model.files(shards=2))


@pytest.fixture
def target(tmp_path):
    (tmp_path / "résultats").mkdir()
    return tmp_path / "résultats" / "model"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def zeros(folder, vocabulary):
    """A checkpoint with two large matrices, which takes no room on the disk."""
    header, end = {}, 0
    for name, shape in tiny_model.shapes().items():
        shape = [vocabulary if size == tiny_model.VOCABULARY else size for size in shape]
        header[name] = {
            "dtype": "F32",
            "shape": shape,
            "data_offsets": [end, end := end + 4 * math.prod(shape)],
        }
    text = json.dumps(header).encode()
    weights = struct.pack("<Q", len(text)) + text
    tiny_model.write(folder, tiny_model.files(vocab_size=vocabulary) | {"model.safetensors": weights})
    os.truncate(folder / "model.safetensors", len(weights) + end)
    return folder


def test_shards_companions_and_the_summary(scoria, tiny, target):
    companions = {"chat_template.jinja": b"{{ 1 }}", "LICENSE": b"Terms", "preprocessor_config.json": b"{}"}
    tiny_model.write(tiny, companions | {"pytorch_model.bin": b"", "modeling.py": b""})
    (tiny / "generation_config.json").write_bytes(b"\xef\xbb\xbf{}\r\n")
    tiny_model.write(tiny / "additional_chat_templates", {"tool_use.jinja": b"{{ 2 }}"})
    flags = ["convert", "--hf-path", tiny, "--q-bits", 8, "--dtype", "float16", "--max-shard-size", "30kB"]
    summary = scoria.json(*flags, "--mlx-path", f"{target}/", "--threads", 1)

    files = contents(target)
    index = json.loads(files.pop("model.safetensors.index.json"))
    config = json.loads(files.pop("config.json"))
    shards = [files.pop(name) for name in set(index["weight_map"].values())]
    assert files == companions | tiny_model.tokenizer_files() | {
        "generation_config.json": b"{}\r\n",
        "additional_chat_templates/tool_use.jinja": b"{{ 2 }}",
    }
    quantization = {"bits": 8, "group_size": 64, "mode": "affine"}
    assert config == tiny_model.CONFIG | {
        "torch_dtype": "float16",
        "quantization": quantization,
        "quantization_config": quantization,
    }
    sizes = [len(shard) - 8 - struct.unpack_from("<Q", shard)[0] for shard in shards]
    assert len(sizes) == summary["shards"] > 3 and max(sizes) <= 30_000
    assert sum(sizes) == summary["bytes"] == index["metadata"]["total_size"]
    assert summary["parameters"] == sum(map(math.prod, tiny_model.shapes().values()))
    assert os.listdir(target.parent) == ["model"]

    again = target.parent / "new" / "parents"
    assert "bits a weight" in scoria.output(*flags, "--mlx-path", again, "--threads", 3)
    assert contents(again) == contents(target)


def test_a_quantized_source_only_ever_loses_bits(scoria, tiny, target):
    def convert(source, bits):
        result = scoria.run("convert", "--model", source, "--mlx-path", f"{source}-{bits}", "--q-bits", bits)
        config = json.loads(source.with_name(f"{source.name}-{bits}").joinpath("config.json").read_text())
        return config["quantization"]["bits"], result.stderr

    assert convert(tiny, 6) == (6, "")
    bits, warning = convert(tiny.with_name("tiny-6"), 4)
    assert bits == 4 and "a second time" in warning
    bits, warning = convert(tiny.with_name("tiny-6"), 8)
    assert bits == 6 and "stay as they are" in warning


def test_memory_is_a_small_part_of_one_tensor(scoria, tmp_path, target):
    source = zeros(tmp_path / "large", vocabulary=1 << 20)  # 268 MB in each matrix
    summary = scoria.json("convert", "--hf-path", source, "--mlx-path", target, "--q-bits", 2, "--threads", 2)
    assert summary["peak_memory_bytes"] < 40e6


@pytest.mark.parametrize("kind", ["folder", "file", "link"])
def test_an_existing_target_is_left_alone(kind, scoria, tiny, target):
    {"folder": target.mkdir, "file": target.touch, "link": lambda: target.symlink_to("nowhere")}[kind]()
    before = target.lstat()
    assert "exists already" in scoria.error("convert", "--hf-path", tiny, "--mlx-path", target)
    assert os.listdir(target.parent) == ["model"] and target.lstat().st_ctime_ns == before.st_ctime_ns


def test_a_write_that_fails_leaves_nothing(scoria, tiny, target):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    error = scoria.error("convert", "--hf-path", tiny, "--mlx-path", target, preexec_fn=limit)
    assert "model.safetensors" in error and "File too large" in error
    assert os.listdir(target.parent) == []


@pytest.mark.parametrize(
    ("value", "flags", "cause"),
    [(math.nan, ["-q"], "a NaN"), (1e6, ["--dtype", "float16"], "range of float16")],
)
def test_a_value_that_cannot_be_converted_leaves_nothing(value, flags, cause, scoria, tmp_path, target):
    files = tiny_model.files()
    weights = bytearray(files["model.safetensors"])
    struct.pack_into("<f", weights, 8 + struct.unpack_from("<Q", weights)[0], value)
    source = tiny_model.write(tmp_path / "source", files | {"model.safetensors": weights})
    error = scoria.error("convert", "--hf-path", source, "--mlx-path", target, *flags)
    assert "embed_tokens" in error and cause in error
    assert os.listdir(target.parent) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["interrupt", "kill"])
def test_a_signal_leaves_no_checkpoint(number, scoria, tiny, tmp_path, target):
    staging = target.with_name("model.scoria-partial")
    source = zeros(tmp_path / "large", vocabulary=1 << 22)
    flags = ["convert", "--hf-path", source, "--mlx-path", target, "--q-bits", 2, "--threads", 1]
    with scoria.start(*flags, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        deadline = time.monotonic() + TIMEOUT
        while not (staging / "model.safetensors").exists() and process.poll() is None:
            assert time.monotonic() < deadline
            time.sleep(0.001)
        process.send_signal(signal.SIGSTOP)
        if (
            not (staging / "model.safetensors").exists()
            or (staging / "model.safetensors.index.json").exists()
        ):
            process.kill()
            pytest.skip("the conversion of 2 GB finished before it could be stopped")
        assert "another process is writing" in scoria.error(*flags)
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        assert process.wait(TIMEOUT) == -number
    assert os.listdir(target.parent) == ([staging.name] if number == signal.SIGKILL else [])
    assert not (staging / "config.json").exists()

    scoria.output("convert", "--hf-path", tiny, "--mlx-path", target)
    assert os.listdir(target.parent) == ["model"]
    assert (target / "model.safetensors").stat().st_size < 1e6


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-q", "-d"], "choose one"),
        (["--q-bits", 7], "7 bits"),
        (["--quant-predicate", "mixed"], "mixed_4_6"),
        (["--quant-predicate", "mixed_4_6", "--q-mode", "mxfp4"], "is affine"),
        (["--dtype", "int8"], "bfloat16"),
        (["--mlx-path", ""], "empty"),
    ],
)
def test_wrong_usage_is_refused_before_any_download(flags, cause, scoria, target):
    assert cause in scoria.error("convert", "--hf-path", "owner/name", "--mlx-path", target, *flags, status=2)
