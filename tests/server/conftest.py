import os
from pathlib import Path

import pytest
from support import dialects, tiny_model
from support.program import Program
from support.scripted_server import ScriptedServer
from support.server import Server


@pytest.fixture(scope="session")
def scoria(build, tmp_path_factory):
    return Program(build / "bin" / "scoria", tmp_path_factory.mktemp("home"), HF_HUB_OFFLINE="1")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return tiny_model.write(tmp_path_factory.mktemp("tiny"), tiny_model.files())


@pytest.fixture(scope="session")
def slow_model(tmp_path_factory):
    """Flags for a model so slow that a long request outlasts any pause of the test that started it."""
    widths = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
    files = tiny_model.tokenizer_files() | {"config.json": tiny_model.encoded(tiny_model.CONFIG | widths)}
    return ["--model", tiny_model.write(tmp_path_factory.mktemp("slow"), files), "--random-weights"]


@pytest.fixture
def serve(scoria):
    return lambda *flags: Server(scoria, "--device", "cpu", "--threads", 1, *flags)


@pytest.fixture(scope="session")
def real_server(scoria, real_model):
    flags = ["--device", "cpu", "--max-context", 1024, "--alias", "smol", "--api-key", "secret"]
    with Server(scoria, "--model", real_model, *flags) as server:
        yield server


@pytest.fixture(scope="session")
def plain_server(build, tmp_path_factory):
    with ScriptedServer(
        build, tmp_path_factory.mktemp("plain"), dialects.QWEN3, dialects.PLAIN_TEMPLATE
    ) as server:
        yield server


@pytest.fixture
def scripted(plain_server):
    """A server whose template shows all that it is given, with no replies or prompts yet."""
    plain_server.forget()
    return plain_server


@pytest.fixture(scope="session")
def serve_published(build, tmp_path_factory):
    """Starts a scripted server on a dialect's published template."""
    if not (templates := os.environ.get("SCORIA_TEST_TEMPLATES")):
        pytest.skip("SCORIA_TEST_TEMPLATES is not set")

    def start(dialect, **options):
        template = Path(templates, dialect.template + ".jinja").read_text()
        return ScriptedServer(build, tmp_path_factory.mktemp("published"), dialect, template, **options)

    return start
