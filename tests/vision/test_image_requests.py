"""Images on the three APIs, where they may come from, and their receipts."""

import base64
import http.server
import json
import subprocess
import threading

import anthropic
import openai
import pytest
from support import tiny_model
from support.program import Program
from support.server import Server
from vision.tiny_towers import BEGIN, END, IMAGE, picture, saved, write_settings

CAT, DOG = saved(picture(96, 64, 1)), saved(picture(96, 64, 2))  # of 6 tokens each
CHAT = "/v1/chat/completions"
MODEL_FLAGS = ["--random-weights", "--device", "cpu", "--threads", 1]


def encoded(content):
    return base64.b64encode(content).decode()


def data_url(content):
    return "data:image/png;base64," + encoded(content)


def asking(*urls, role="user"):
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    messages = [
        {"role": role, "content": [{"type": "text", "text": "a"}, *parts, {"type": "text", "text": "b"}]}
    ]
    return {"messages": messages, "max_tokens": 8, "temperature": 0, "logprobs": True}


def scores(server, url):
    return [each["logprob"] for each in server.json(CHAT, asking(url))["choices"][0]["logprobs"]["content"]]


def refusal(server, *urls, **headers):
    return server.json(CHAT, asking(*urls), status=400, **headers)["error"]["message"]


class Host(http.server.ThreadingHTTPServer):
    """Serves CAT on the loopback address, and notes what it is asked."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests.append(self.headers)
            path, _, target = self.path.partition("?")
            if path == "/silent":
                self.server.closing.wait()
                return
            self.send_response({"/redirect": 302, "/loop": 302, "/missing": 404}.get(path, 200))
            self.send_header("Location", target or "/loop")
            self.end_headers()
            try:
                self.wfile.write(bytes(33 << 20) if path == "/huge" else CAT)
            except ConnectionError:
                pass

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.requests, self.closing = [], threading.Event()
        self.authority = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.authority}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


@pytest.fixture(scope="module")
def scoria(build, tmp_path_factory):
    return Program(
        build / "bin" / "scoria", tmp_path_factory.mktemp("home"), HF_HUB_OFFLINE="1", HF_TOKEN="hf_x"
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_settings("qwen3_5", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(scoria, model):
    with Server(scoria, "--model", model, *MODEL_FLAGS) as started:
        yield started


@pytest.fixture(scope="module")
def host():
    with Host() as started:
        yield started


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    for name in ["allowed", "allowed-not"]:
        tiny_model.write(root / name, {"a cat.png": CAT})
    (root / "allowed" / "link.png").symlink_to(root / "allowed-not" / "a cat.png")
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", root / "key"], check=True)
    subprocess.run(["openssl", "pkey", "-in", root / "key", "-pubout", "-out", root / "public"], check=True)
    return root


@pytest.fixture(scope="module")
def trusting(scoria, model, host, folder):
    flags = [
        "--allow-image-host",
        host.authority,
        "--allow-image-folder",
        folder / "allowed",
        "--image-timeout",
        300,
    ]
    with Server(scoria, "--model", model, *MODEL_FLAGS, *flags, "--receipt-key", folder / "key") as started:
        yield started


def test_an_image_stands_where_its_part_does(server):
    tokens = server.json("/tokenize", asking(data_url(CAT)))["tokens"]
    assert tokens[1:16] == [*b"user:a", BEGIN, *[IMAGE] * 6, END, *b"b"]
    assert server.json("/v1/models")["data"][0]["max_image_tokens"] == 48


def test_the_answer_depends_on_the_pixels_alone(server):
    assert scores(server, data_url(CAT)) != scores(server, data_url(DOG))
    assert scores(server, data_url(CAT)) == scores(
        server, data_url(saved(picture(96, 64, 1), "WEBP", lossless=True))
    )


def test_the_apis_agree_on_images_in_questions_and_results(server):
    """The last two requests can be read from the cache only if their images are those of the first."""
    client = openai.OpenAI(base_url=server.url + "/v1", api_key="none")
    cat, dog = ({"type": "image_url", "image_url": {"url": data_url(each)}} for each in [CAT, DOG])
    question, padding = {"type": "text", "text": "Look."}, {"type": "text", "text": "x" * 100}
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": [cat, question]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": [dog, padding]},
    ]
    usage = client.chat.completions.create(model="m", messages=messages, max_tokens=1).usage
    assert server.json("/tokenize", {"messages": messages})["tokens"].count(IMAGE) == 12
    past_the_images = usage.prompt_tokens - 100

    cat, dog = ({"type": "input_image", "image_url": data_url(each)} for each in [CAT, DOG])
    items = [
        {"role": "user", "content": [cat, question]},
        {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": [dog, padding]},
    ]
    again = client.responses.create(model="m", input=items, max_output_tokens=1).usage
    assert (
        again.input_tokens
        == usage.prompt_tokens
        == client.responses.input_tokens.count(input=items).input_tokens
    )
    assert again.input_tokens_details.cached_tokens > past_the_images

    client = anthropic.Anthropic(base_url=server.url, api_key="none")
    source = {"type": "base64", "media_type": "image/png"}
    cat, dog = ({"type": "image", "source": source | {"data": encoded(each)}} for each in [CAT, DOG])
    messages = [
        {"role": "user", "content": [cat, question]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "look", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": [dog, padding]}]},
    ]
    assert client.messages.count_tokens(model="m", messages=messages).input_tokens == usage.prompt_tokens
    again = client.messages.create(model="m", messages=messages, max_tokens=1).usage
    assert again.cache_read_input_tokens > past_the_images


def test_what_the_model_cannot_see_becomes_a_placeholder(scoria, server, model):
    def text(on, body):
        return on.json("/detokenize", {"tokens": on.json("/tokenize", body)["tokens"]})["prompt"]

    assert "a\n[image omitted: this model sees only those of users" in text(
        server, asking("?", role="system")
    )
    with Server(scoria, "--model", model, *MODEL_FLAGS, "--no-vision") as blind:
        assert "a\n[image omitted: this model reads only text]\nb" in text(blind, asking("?"))


@pytest.mark.parametrize(
    "url, cause",
    [
        (data_url(CAT[:2000]), "the PNG image is broken: it is cut short"),
        (data_url(saved(picture(8, 8), "GIF")), "image 2 of the request: the image is a GIF"),
        ("data:image/png;base64,<secret>", "image 2 of the request: its data is not base64"),
        (encoded(CAT), "no usable URL"),
        (None, "no data"),
    ],
    ids=["cut", "gif", "base64", "bare", "none"],
)
def test_a_broken_image_is_refused_with_its_cause(server, url, cause):
    message = refusal(server, data_url(DOG), url)
    assert cause in message and "secret" not in message


@pytest.mark.parametrize("stream", [False, True])
def test_the_other_apis_refuse_it_too(server, stream):
    block = {"type": "image", "source": {"type": "base64", "data": encoded(CAT[:2000])}}
    body = {"messages": [{"role": "user", "content": [block]}], "stream": stream}
    assert "cut short" in server.json("/v1/messages", body, status=400)["error"]["message"]
    part = {"type": "input_image", "image_url": data_url(CAT[:2000])}
    body = {"input": [{"role": "user", "content": [part]}], "stream": stream}
    assert "cut short" in server.json("/v1/responses", body, status=400)["error"]["message"]


def test_by_default_nothing_is_fetched_or_read(server, folder):
    with Host() as unlisted:
        assert "--allow-image-host" in refusal(server, unlisted.url + "/cat")
        assert unlisted.requests == []
    assert "--allow-image-folder" in refusal(server, (folder / "allowed" / "a cat.png").as_uri())


def test_allowed_sources(trusting, host, folder):
    expected = scores(trusting, data_url(CAT))
    for url in [host.url + "/cat", host.url + "/redirect?/cat", (folder / "allowed" / "a cat.png").as_uri()]:
        assert scores(trusting, url) == expected
    assert host.requests and not any("Authorization" in headers for headers in host.requests)


def test_other_hosts_are_never_reached(trusting, host):
    with Host() as unlisted:
        assert "is on a host that" in refusal(trusting, unlisted.url + "/cat")
        assert "redirects to a host that" in refusal(trusting, f"{host.url}/redirect?{unlisted.url}/cat")
        assert "malformed" in refusal(trusting, f"{host.url}@{unlisted.authority}/cat")
        assert unlisted.requests == []


def test_other_files_look_like_missing_ones(trusting, host, folder):
    allowed = (folder / "allowed").as_uri()
    names = [
        "/none.png",
        "/link.png",
        "/../allowed-not/a%20cat.png",
        "-not/a%20cat.png",
        "/a%20cat.png%00",
        "",
    ]
    assert len({refusal(trusting, allowed + name) for name in names}) == 1
    assert "malformed" in refusal(trusting, f"{host.url}/redirect?{allowed}/a%20cat.png")


def test_a_host_that_misbehaves(scoria, model, trusting, host):
    assert "status 404" in refusal(trusting, host.url + "/missing")
    assert "more than 3 times" in refusal(trusting, host.url + "/loop")
    assert "over the limit of 33554432 bytes" in refusal(trusting, host.url + "/huge")
    flags = ["--allow-image-host", host.authority, "--image-timeout", 1]
    with Server(scoria, "--model", model, *MODEL_FLAGS, *flags) as hasty:
        assert "took over 1000 ms" in refusal(hasty, host.url + "/silent")


def test_a_receipt_binds_the_image(scoria, trusting, model, host, folder, tmp_path):
    asks = {"Scoria-Receipt": "true"}
    assert "a receipt covers only the request's body" in refusal(trusting, host.url + "/cat", **asks)
    body, other_body = asking(data_url(CAT)), asking(data_url(DOG))
    replies = [trusting.json(CHAT, each, **asks) for each in [body, other_body]]
    honest, other = (json.loads(reply["receipt"]["statement"]) for reply in replies)
    (tmp_path / "request").write_text(json.dumps(body))

    def verify(statement, *flags):
        text = json.dumps(statement)
        reply = replies[statement["outputs"] != honest["outputs"]]
        (tmp_path / "text").write_bytes(reply["choices"][0]["message"]["content"].encode())
        (tmp_path / "message").write_text("scoria receipt\n" + text)
        signing = [
            "openssl",
            "pkeyutl",
            "-sign",
            "-rawin",
            "-inkey",
            folder / "key",
            "-in",
            tmp_path / "message",
        ]
        signature = subprocess.run(signing, check=True, capture_output=True).stdout
        (tmp_path / "receipt").write_text(json.dumps({"statement": text, "signature": signature.hex()}))
        evidence = [
            tmp_path / "receipt",
            "--public-key",
            folder / "public",
            "--request",
            tmp_path / "request",
        ]
        return ["verify", *evidence, "--text", tmp_path / "text", "--model", model, *MODEL_FLAGS, *flags]

    assert scoria.json(*verify(honest))["replay"] == "exact"
    assert scoria.json(*verify(honest | {"numerics": ""}))["difference"] < 1e-5
    # As from a server that showed the model another image.
    swapped = honest | {"outputs": other["outputs"]}
    assert "departs from the receipt" in scoria.error(*verify(swapped))
    assert "log-probabilities are" in scoria.error(*verify(swapped | {"numerics": ""}, "--tolerance", 1e-5))
    assert "--max-image-tokens" in scoria.error(*verify(honest, "--max-image-tokens", 4))
