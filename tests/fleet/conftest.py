import subprocess

import pytest
from support import tiny_model
from support.fleet import Fleet, model_hash
from support.program import Program


@pytest.fixture(scope="session")
def scoria(build, tmp_path_factory):
    return Program(build / "bin" / "scoria", tmp_path_factory.mktemp("home"), HF_HUB_OFFLINE="1")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return tiny_model.write(tmp_path_factory.mktemp("tiny"), tiny_model.files())


@pytest.fixture(scope="session")
def allowed(scoria, tiny):
    """A gateway's flags for that model."""
    return ["--model", f"tiny={model_hash(scoria, tiny)}"]


@pytest.fixture
def fleet(scoria, tmp_path):
    with Fleet(scoria, tmp_path / "fleet") as fleet:
        yield fleet


@pytest.fixture
def start_paced(build, fleet, tiny, tmp_path):
    """Starts a worker that says it has the tiny model, and takes as many steps as its input allows."""
    program = Program(build / "tests" / "paced_worker", tmp_path)

    def start(name, model=tiny):
        arguments = [fleet.url, fleet.credentials(name), model, tiny]
        return fleet.start(program, *arguments, stdin=subprocess.PIPE, stderr=None, bufsize=0)

    return start
