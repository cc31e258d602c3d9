"""Files as editors and other systems save them work as clean ones do. Their folder has accents."""

import json
import subprocess

import pytest
from hub.mock_hub import MockHub
from support import tiny_model
from support.server import Server

TEMPLATE = (
    "{% for message in messages %}\n<s>{{ message.role }}:\n{{ message.content }}</s>\n{% endfor %}\n<s>\n"
)
SCHEMA = {"type": "string", "enum": ["été", "hiver"]}


def reverse_keys(content):
    if not content.startswith(b'{"') and not content.startswith(b"{\n"):
        return content
    value = json.loads(content, object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    return json.dumps(value, indent="\t", ensure_ascii=False).encode()


FORMS = {
    "bom": lambda content: b"\xef\xbb\xbf" + content,
    "crlf": lambda content: content.replace(b"\n", b"\r\n"),
    "key-order": reverse_keys,
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "modèles ü 模型").mkdir()
    return tmp_path / "modèles ü 模型"


@pytest.fixture(params=FORMS)
def save(request, folder):
    def write(name, content):
        (folder / name).write_bytes(
            content if name.endswith(".safetensors") else FORMS[request.param](content)
        )
        return folder / name

    return write


def test_a_checkpoint_and_its_template(scoria, save, folder, tmp_path):
    files = tiny_model.files(shards=2) | {
        "chat_template.jinja": TEMPLATE.encode(),
        "generation_config.json": tiny_model.encoded({"eos_token_id": [257, ord("q")], "top_k": 3}),
    }
    for name, content in files.items():
        save(name, content)

    def reply(model):
        result = scoria.json("generate", "--model", model, "--device", "cpu", "-m", 12)
        return result["prompt_tokens"], result["tokens"], result["finish_reason"]

    assert reply(folder) == reply(tiny_model.write(tmp_path / "clean", files))


def test_a_schema(generate, save):
    path = save("schéma.json", tiny_model.encoded(SCHEMA))
    assert json.loads(generate("--json-schema", f"@{path}", "-m", 200)["text"]) in SCHEMA["enum"]


def test_a_servers_config_and_keys(scoria, save, folder):
    tiny_model.write(folder / "léger", tiny_model.files())
    config = {"version": 1, "models": [{"model": "léger", "device": "cpu", "max_context": 96}]}
    tenant_key = scoria.output("key", "--tenants", folder / "tenants.json", "--tenant", "ada").strip()
    pem = subprocess.check_output(["openssl", "genpkey", "-algorithm", "ed25519"])
    flags = {
        "--config": save("config.json", tiny_model.encoded(config)),
        "--api-key-file": save("clés.txt", b"first-key\nsecond-key\n"),
        "--tenants": save("tenants.json", (folder / "tenants.json").read_bytes()),
        "--receipt-key": save("reçu.pem", pem),
    }
    with Server(scoria, *(word for pair in flags.items() for word in pair)) as server:
        assert "a window of 96 tokens" in server.log
        for key in ("first-key", "second-key", tenant_key):
            assert server.json("/v1/models", Authorization=f"Bearer {key}")["data"][0]["id"] == "léger"
        server.json("/v1/models", status=401, Authorization="Bearer another")


def test_the_hubs_token(scoria, save):
    with MockHub() as hub:
        hub.publish(tiny_model.files())
        hub.token = "hf_secret"
        variables = {
            "HF_ENDPOINT": hub.url,
            "HF_HUB_OFFLINE": 0,
            "HF_TOKEN_PATH": save("jeton", b"hf_secret\n"),
        }
        assert "snapshots" in scoria.output("pull", "acme/tiny", env=variables)


@pytest.mark.parametrize("name", ["config.json", "chat_template.jinja"])
def test_utf16_is_refused_by_name(scoria, folder, name):
    files = tiny_model.files() | {"chat_template.jinja": TEMPLATE.encode()}
    tiny_model.write(folder, files | {name: files[name].decode().encode("utf-16")})
    assert "is UTF-16; expected UTF-8" in scoria.error("generate", "--model", folder)
