import pytest
from text.grammar.driven import Driver


@pytest.fixture
def driver(build):
    with Driver(build) as running:
        yield running
