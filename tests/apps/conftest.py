import pytest
from support import tiny_model
from support.program import Program


@pytest.fixture
def scoria(build, tmp_path):
    return Program(build / "bin" / "scoria", tmp_path / "home", HF_HUB_OFFLINE="1")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return tiny_model.write(tmp_path_factory.mktemp("tiny"), tiny_model.files())


@pytest.fixture
def on_tiny(tiny):
    """The flags that run the tiny model."""
    return ["--model", tiny, "--device", "cpu", "--threads", 1]


@pytest.fixture
def generate(scoria, on_tiny):
    """The JSON reply of the tiny model, of 12 tokens unless the flags say otherwise."""
    return lambda *flags, **options: scoria.json("generate", *on_tiny, "-m", 12, *flags, **options)
