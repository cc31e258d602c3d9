import pytest
from hub.mock_hub import MockHub
from support import tiny_model
from support.program import Program


@pytest.fixture(scope="session")
def published():
    return tiny_model.files()


@pytest.fixture
def hub(published):
    with MockHub() as server:
        server.publish(published)
        yield server


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "hub"


@pytest.fixture
def repository(cache):
    return cache / "models--acme--tiny"


@pytest.fixture
def scoria(build, hub, cache):
    return Program(build / "bin" / "scoria", cache.parent, HF_ENDPOINT=hub.url)
