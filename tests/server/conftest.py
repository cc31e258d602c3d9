import pytest
from support import tiny_model
from support.program import Program
from support.server import Server


@pytest.fixture(scope="session")
def scoria(build, tmp_path_factory):
    return Program(build / "bin" / "scoria", tmp_path_factory.mktemp("home"), HF_HUB_OFFLINE="1")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return tiny_model.write(tmp_path_factory.mktemp("tiny"), tiny_model.files())


@pytest.fixture
def serve(scoria):
    return lambda *flags: Server(scoria, "--device", "cpu", "--threads", 1, *flags)


@pytest.fixture(scope="session")
def real_server(scoria, real_model):
    flags = ["--device", "cpu", "--max-context", 1024, "--alias", "smol", "--api-key", "secret"]
    with Server(scoria, "--model", real_model, *flags) as server:
        yield server
