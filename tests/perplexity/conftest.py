import pytest
from support.program import Program


@pytest.fixture
def scoria(build, tmp_path):
    return Program(build / "bin" / "scoria", tmp_path / "home", HF_HUB_OFFLINE="1")
