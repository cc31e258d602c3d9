"""Fixtures that the Python tests share. Run them through `./dev test` or `./dev exec pytest`."""

import os
from pathlib import Path

import pytest

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def build():
    """The build folder: programs are in bin/, test helpers in tests/."""
    return Path(os.environ.get("SCORIA_BUILD_DIR", Path(__file__).parent.parent / "build"))


@pytest.fixture(scope="session")
def real_model():
    """The folder of a small published chat model."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "*.safetensors"]))
    except OSError as error:
        pytest.skip(f"{REAL_MODEL} cannot be downloaded: {error}")
