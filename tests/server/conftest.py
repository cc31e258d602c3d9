import os
from pathlib import Path

import pytest
from support import dialects, tiny_model
from support.fleet import serve_fleet
from support.scripted_server import ScriptedFleet, ScriptedServer
from support.server import Server


@pytest.fixture(scope="session")
def slow_model(tmp_path_factory):
    """Flags for a model so slow that a long request outlasts any pause of the test that started it."""
    widths = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
    files = tiny_model.tokenizer_files() | {"config.json": tiny_model.encoded(tiny_model.CONFIG | widths)}
    return ["--model", tiny_model.write(tmp_path_factory.mktemp("slow"), files), "--random-weights"]


@pytest.fixture
def serve(scoria):
    return lambda *flags: Server(scoria, "--device", "cpu", "--threads", 1, *flags)


@pytest.fixture(scope="session", params=[False, True], ids=["direct", "gateway"])
def through_gateway(request):
    """Each test that takes one of the servers below runs twice: against `serve`, and against a fleet."""
    return request.param


@pytest.fixture
def serve_tiny(through_gateway, scoria, serve, tiny, tmp_path):
    """Takes the flags that `serve` and `gateway` share, and a key that may read the metrics."""

    def start(*flags, key):
        if through_gateway:
            return serve_fleet(scoria, tmp_path / "fleet", tiny, *flags, key=key)
        return serve("--model", tiny, *flags)

    return start


@pytest.fixture(scope="session")
def real_server(through_gateway, scoria, real_model, tmp_path_factory):
    window, key = ["--max-context", 1024], ["--api-key", "secret"]
    if through_gateway:
        folder = tmp_path_factory.mktemp("fleet")
        server = serve_fleet(scoria, folder, real_model, *key, name="smol", worker_flags=window, key="secret")
    else:
        server = Server(scoria, "--model", real_model, "--device", "cpu", "--alias", "smol", *window, *key)
    with server:
        yield server


@pytest.fixture(scope="session")
def start_scripted(through_gateway, build, tmp_path_factory):
    kind = ScriptedFleet if through_gateway else ScriptedServer
    return lambda *arguments, **options: kind(build, tmp_path_factory.mktemp("model"), *arguments, **options)


@pytest.fixture(scope="session")
def plain_server(start_scripted):
    with start_scripted(dialects.QWEN3, dialects.PLAIN_TEMPLATE) as server:
        yield server


@pytest.fixture
def scripted(plain_server):
    """A server whose template shows all that it is given, with no replies or prompts yet."""
    plain_server.forget()
    return plain_server


@pytest.fixture(scope="session")
def serve_published(start_scripted):
    """Starts a scripted server on a dialect's published template."""
    if not (templates := os.environ.get("SCORIA_TEST_TEMPLATES")):
        pytest.skip("SCORIA_TEST_TEMPLATES is not set")

    def start(dialect, **options):
        template = Path(templates, dialect.template + ".jinja").read_text()
        return start_scripted(dialect, template, **options)

    return start
