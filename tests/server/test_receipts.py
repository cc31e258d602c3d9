"""Receipts from every API, and what `scoria verify` makes of honest and dishonest ones."""

import hashlib
import json
import random

import pytest
from support import tiny_model
from support.fleet import serve_fleet
from support.openssl import openssl
from support.server import Server

MESSAGES = [{"role": "user", "content": "hello"}]
CHAT = {"messages": MESSAGES, "max_tokens": 40, "temperature": 1, "top_k": 8}
REQUESTS = {
    "/v1/completions": {"prompt": "hello", "max_tokens": 40, "temperature": 1, "top_k": 8, "stop": "q"},
    "/v1/chat/completions": CHAT,
    "/v1/responses": {"input": "hello", "max_output_tokens": 40, "temperature": 1, "top_k": 8},
    "/v1/messages": CHAT,
}
TEXT_OF = {
    "/v1/completions": lambda reply: reply["choices"][0]["text"],
    "/v1/chat/completions": lambda reply: reply["choices"][0]["message"]["content"],
    "/v1/responses": lambda reply: reply["output"][0]["content"][0]["text"],
    "/v1/messages": lambda reply: reply["content"][0]["text"],
}
ASKING = {"Scoria-Receipt": "true"}


def make_keys(folder):
    openssl("genpkey", "-algorithm", "ed25519", "-out", folder / "private.pem")
    openssl("pkey", "-in", folder / "private.pem", "-pubout", "-out", folder / "public.pem")
    return folder


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return make_keys(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def signer(through_gateway, scoria, tiny, keys, tmp_path_factory):
    signing = ["--receipt-key", keys / "private.pem"]
    if through_gateway:
        server = serve_fleet(scoria, tmp_path_factory.mktemp("fleet"), tiny, *signing)
    else:
        server = Server(scoria, "--model", tiny, "--device", "cpu", *signing)
    with server:
        yield server


class Evidence:
    """What a customer keeps of one request."""

    def __init__(self, server, keys, folder, body=CHAT, path="/v1/chat/completions"):
        self.keys, self.folder, self.body = keys, folder, body
        with server.send(path, body, **ASKING) as response:
            self.response = response.read().decode()
        assert response.status == 200, self.response
        if body.get("stream"):
            receipt = json.loads(self.response.split("\n: receipt ")[1].splitlines()[0])
        else:
            receipt = json.loads(self.response)["receipt"]
        self.statement = json.loads(receipt["statement"])
        self.texts = [output["text"] for output in self.statement["outputs"]]

    def sign_again(self, **changes):
        """As a server that holds the key and lies would."""
        statement = json.dumps(self.statement | changes)
        (self.folder / "message").write_text("scoria receipt\n" + statement)
        signing = ["-sign", "-rawin", "-inkey", self.keys / "private.pem", "-in", self.folder / "message"]
        self.response = json.dumps({"statement": statement, "signature": openssl("pkeyutl", *signing).hex()})
        return self

    def command(self, model=None):
        (self.folder / "response").write_text(self.response)
        (self.folder / "request").write_text(json.dumps(self.body))
        flags = ["--public-key", self.keys / "public.pem", "--request", self.folder / "request"]
        for i, text in enumerate(self.texts):
            (self.folder / f"text{i}").write_text(text)
            flags += ["--text", self.folder / f"text{i}"]
        if model:
            flags += ["--model", model, "--device", "cpu"]
        return ["verify", self.folder / "response", *flags]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", REQUESTS)
def test_every_api_gives_a_receipt_that_replays_exactly(scoria, signer, tiny, keys, tmp_path, path, stream):
    evidence = Evidence(signer, keys, tmp_path, REQUESTS[path] | {"stream": stream}, path)
    if not stream:
        assert evidence.texts == [TEXT_OF[path](json.loads(evidence.response))]
    body = json.dumps(evidence.body).encode()
    assert evidence.statement["request_sha256"] == hashlib.sha256(body).hexdigest()
    assert scoria.json(*evidence.command(tiny), "--exact")["replay"] == "exact"


def test_asking_changes_nothing_else(scoria, signer, tiny, keys, tmp_path):
    body = CHAT | {"seed": 7, "n": 3}
    evidence = Evidence(signer, keys, tmp_path, body)
    plain = signer.json("/v1/chat/completions", body)
    assert "receipt" not in plain and plain["choices"] == json.loads(evidence.response)["choices"]
    assert evidence.statement["model_hash"] in scoria.output("hash", tiny)
    assert "all 120 tokens" in scoria.output(*evidence.command(tiny))


def test_a_server_without_a_key_refuses(serve, tiny):
    with serve("--model", tiny) as server:
        refusal = server.json("/v1/chat/completions", CHAT, status=400, **ASKING)
    assert "--receipt-key" in refusal["error"]["message"]


def test_whatever_is_altered_fails(scoria, signer, keys, tmp_path):
    def fault(**changes):
        evidence = Evidence(signer, keys, tmp_path, CHAT | {"seed": 1})
        vars(evidence).update(changes)
        return scoria.error(*evidence.command())

    honest = Evidence(signer, keys, tmp_path, CHAT | {"seed": 1})
    assert scoria.json(*honest.command())["replay"] == "none"
    text = honest.texts[0]
    altered = text[:9] + "!" + text[10:]
    assert "signed text after 9 bytes" in fault(texts=[altered])
    assert "signature" in fault(texts=[altered], response=honest.response.replace(text, altered))
    assert "not the signed request" in fault(body=CHAT | {"seed": 2})
    assert "signature" in fault(keys=make_keys(tmp_path))


def test_replay_exposes_a_lower_bit_copy(scoria, serve, signer, tiny, keys, tmp_path):
    honest = Evidence(signer, keys, tmp_path)
    claims = {name: honest.statement[name] for name in ("model_hash", "weight_format", "numerics")}
    with serve("--model", tiny, "--q-bits", 4, "--receipt-key", keys / "private.pem") as cheat:
        cheap = Evidence(cheat, keys, tmp_path)
    assert "weights in 'affine4" in scoria.error(*cheap.command(tiny))
    assert scoria.json(*cheap.command(tiny), "--q-bits", 4)["replay"] == "exact"

    assert scoria.json(*cheap.sign_again(**claims).command())["replay"] == "none"  # the signature is good
    assert "departs from the receipt" in scoria.error(*cheap.command(tiny))
    claims["numerics"] = "of another device"
    assert "0.01 is allowed" in scoria.error(*cheap.sign_again(**claims).command(tiny))
    assert scoria.json(*honest.sign_again(**claims).command(tiny))["replay"] == "tolerance"
    assert "exact replay needs" in scoria.error(*honest.command(tiny), "--exact")


@pytest.mark.parametrize("numerics", [{}, {"numerics": "of another device"}])
def test_replay_exposes_other_lies(scoria, signer, tiny, keys, tmp_path, numerics):
    evidence = Evidence(signer, keys, tmp_path, CHAT | {"seed": 1})
    output = evidence.statement["outputs"][0]
    short = {name: output[name][:20] for name in ("text", "tokens", "logprobs")}
    for lie, cause in [
        ({"text": "words"}, "signed tokens spell"),
        (short, "does not end"),
        ({"seed": "2"}, "seed"),
        ({"prompt_sha256": "0" * 64}, "prompt"),
    ]:
        evidence.texts = [(output | lie)["text"]]
        assert cause in scoria.error(*evidence.sign_again(outputs=[output | lie], **numerics).command(tiny))
    other = tiny_model.write(tmp_path / "other", tiny_model.files(seed=1))
    assert "model with hash" in scoria.error(*evidence.command(other))


def test_any_signed_statement_passes_or_fails_cleanly(scoria, signer, tiny, keys, tmp_path):
    evidence = Evidence(signer, keys, tmp_path, CHAT | {"seed": 1})
    output = evidence.statement["outputs"][0]
    values = [None, -1, 2**63, "", "/tokenize", [], {}, [None] * 40, [-5] * 40, [10**6] * 40, [1e99] * 40]
    generator = random.Random(0)
    for _ in range(60):
        name = generator.choice([*evidence.statement, *output, "tokens", "logprobs"])
        change = {name: generator.choice(values)}
        changes = generator.choice([{}, {"numerics": ""}])
        changes |= {"outputs": [output | change]} if name in output else change
        result = scoria.run(*evidence.sign_again(**changes).command(tiny))
        assert result.returncode in (0, 1, 2) and result.stderr.count("\n") == bool(result.returncode), (
            changes
        )
        assert result.returncode != 0 or name not in ("tokens", "logprobs", "text", "model_hash"), changes


def test_the_prompt_is_dated_as_it_was(scoria, serve, keys, tmp_path):
    template = "{{ strftime_now('%Y') }}" + tiny_model.TEMPLATE
    model = tiny_model.write(
        tmp_path / "dated", tiny_model.files() | {"chat_template.jinja": template.encode()}
    )
    with serve("--model", model, "--receipt-key", keys / "private.pem") as server:
        evidence = Evidence(server, keys, tmp_path)
    assert scoria.json(*evidence.command(model))["replay"] == "exact"
    assert "prompt" in scoria.error(*evidence.sign_again(issued=10**9).command(model))


@pytest.mark.slow
def test_tolerance_tells_a_real_model_from_its_copies(scoria, serve, real_model, keys, tmp_path):
    story = [{"role": "user", "content": "Tell me a story."}]
    body = {"messages": story, "max_tokens": 64, "temperature": 1, "seed": 1}
    small = ["--max-context", 256, "--threads", 1]
    for bits in [None, 8, 4]:
        flags = ["--q-bits", bits] if bits else []
        with serve("--model", real_model, "--receipt-key", keys / "private.pem", *small, *flags) as server:
            evidence = Evidence(server, keys, tmp_path, body)
        command = evidence.sign_again(weight_format="bf16", numerics="of another device").command(real_model)
        difference = scoria.json(*command, *small, "--tolerance", 100)["difference"]
        print(f"{bits or 16} bits: {difference:.4f}")
        assert (difference > 0.01) == bool(bits)
