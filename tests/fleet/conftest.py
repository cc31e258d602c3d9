import subprocess

import pytest
from support.fleet import Fleet, model_hash
from support.program import Program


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
