import pytest
from compare_logits import NoDevice, logits_program


@pytest.fixture(scope="module")
def scoria_logits(build):
    """LogitsProgram.logits, which skips the test where the device is absent."""
    with logits_program(build / "tests/model_logits") as program:

        def logits(model, tokens, **options):
            try:
                return program.logits(model, tokens, **options)
            except NoDevice as error:
                pytest.skip(str(error))

        yield logits
