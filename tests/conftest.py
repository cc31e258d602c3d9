"""Fixtures that the Python tests share. Run them through `./dev test` or `./dev exec pytest`."""

import functools
import os
from pathlib import Path

import pytest
from support import tiny_model
from support.program import Program

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def build():
    """The build folder: programs are in bin/, test helpers in tests/."""
    return Path(os.environ.get("SCORIA_BUILD_DIR", Path(__file__).parent.parent / "build"))


@pytest.fixture(scope="session")
def scoria(build, tmp_path_factory):
    return Program(build / "bin" / "scoria", tmp_path_factory.mktemp("home"), HF_HUB_OFFLINE="1")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return tiny_model.write(tmp_path_factory.mktemp("tiny"), tiny_model.files())


@pytest.fixture(scope="session")
def real_model():
    """The folder of a small published chat model."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "*.safetensors"]))
    except OSError as error:
        pytest.skip(f"{REAL_MODEL} cannot be downloaded: {error}")


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    """From a name in models/tiny_configs.py to the folder of a seeded checkpoint, with a byte tokenizer."""
    from models.tiny_checkpoints import write_checkpoint  # imports transformers, which takes seconds

    return functools.cache(lambda name: write_checkpoint(name, tmp_path_factory.mktemp(name)))
