"""The flags, files and signals of `scoria serve`, and `scoria benchmark --url`."""

import json
import re
import signal

import pytest
from support import tiny_model
from support.program import TIMEOUT

SHORT = {"prompt": "private words", "max_tokens": 8}
LONG = {"prompt": "a", "n": 32, "max_tokens": 1000, "ignore_eos": True, "stream": True}


def test_a_reply_is_that_of_generate(scoria, serve, tiny):
    sampling = ["--temp", 1, "--top-k", 9, "--top-p", 0.9, "--seed", 5, "--repetition-penalty", 1.5]
    expected = scoria.json("generate", "--model", tiny, "--device", "cpu", "-p", "hi", "-m", 30, *sampling)
    request = {
        "temperature": 1,
        "top_k": 9,
        "top_p": 0.9,
        "seed": 5,
        "repetition_penalty": 1.5,
        "max_tokens": 30,
    }
    with serve("--model", tiny) as server:
        reply = server.json(
            "/v1/chat/completions", request | {"messages": [{"role": "user", "content": "hi"}]}
        )
    assert reply["choices"][0]["message"]["content"] == expected["text"]


def test_sigterm_lets_streams_finish_and_closes_the_trace(serve, tiny, tmp_path):
    with serve("--model", tiny, "--trace", tmp_path / "trace.json", "--drain-timeout", TIMEOUT) as server:
        server.json("/v1/completions", SHORT)
        with server.send("/v1/completions", LONG) as stream:
            server.process.send_signal(signal.SIGTERM)
            text = stream.read().decode()
        assert text.count('"finish_reason":"length"') == 32 and text.endswith("data: [DONE]\n\n")
        assert server.process.wait(TIMEOUT) == 0
        assert "private" not in server.log + server.process.stderr.read().decode()
    trace = (tmp_path / "trace.json").read_text()
    assert "private" not in trace
    events = json.loads(trace)
    requests = [event["args"] for event in events if event["name"] == "request" and event["ph"] == "b"]
    assert [request["generated_tokens"] for request in requests] == [8] + [1000] * 32
    assert sum(event["args"]["generated_rows"] for event in events if event["name"] == "step") == 7 + 32 * 999


def test_streams_that_outlast_the_drain_get_an_error(serve, slow_model):
    with serve(*slow_model, "--drain-timeout", 0, "--max-batch", 1) as server:
        with server.send("/v1/completions", LONG | {"n": 128, "max_tokens": 2000}) as stream:
            server.process.send_signal(signal.SIGTERM)
            assert '"code":"shutting_down"' in stream.read().decode()
        assert server.process.wait(TIMEOUT) == 0


def test_a_config_file_lists_models_with_their_own_settings(serve, tiny, tmp_path):
    tiny_model.write(tmp_path / "beside", tiny_model.files(seed=1))
    models = [
        {"model": "beside", "aliases": ["b", "c"], "max_context": 64, "prefix_cache": False, "memory": "9MB"}
    ]
    (tmp_path / "models.json").write_text(json.dumps({"version": 1, "models": models}))
    with serve("--model", tiny, "--alias", "a", "--config", tmp_path / "models.json") as server:
        listed = [(model["id"], model["max_model_len"]) for model in server.json("/v1/models")["data"]]
        assert listed == [("a", tiny_model.WINDOW), ("b", 64), ("c", 64)]
        a, b, c = (server.json("/v1/completions", SHORT | {"model": name})["choices"] for name in "abc")
        assert a != b == c
        unlisted = server.json("/v1/completions", SHORT | {"model": str(tiny)}, status=404)
        assert unlisted["error"]["code"] == "model_not_found"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"models": [{"model": "m"}]}, "version is missing; expected 1"),
        ({"version": 2, "models": [{"model": "m"}]}, "version is 2; expected 1"),
        ({"version": 1, "models": []}, "at least one model"),
        ({"version": 1, "models": [{"model": "m", "max_contxt": 5}]}, "max_contxt"),
        ({"version": 1, "models": [{"model": "m", "max_batch": 0}]}, "from 1 to 1024"),
    ],
)
def test_a_wrong_config_file_is_refused(scoria, tmp_path, config, cause):
    (tmp_path / "models.json").write_text(json.dumps(config))
    assert cause in scoria.error("serve", "--config", tmp_path / "models.json", status=2)


def test_what_cannot_start_says_why(scoria, serve, tiny, tmp_path):
    flags = ["serve", "--model", tiny, "--device", "cpu", "--port", 0]
    assert "--model is required" in scoria.error("serve", status=2)
    assert "used twice" in scoria.error(*flags, "--model", tiny, status=2)
    assert "a size such as" in scoria.error(*flags, "--memory", "lots", status=2)
    assert "may use 0.1 MB" in scoria.error(*flags, "--memory", "100kB")
    (tmp_path / "keys").write_text("# none yet\n\n")
    assert "holds no API key" in scoria.error(*flags, "--api-key-file", tmp_path / "keys", status=2)
    with serve("--model", tiny) as server:
        assert "cannot listen" in scoria.error(*flags, "--port", server.port)


def test_keys_come_from_a_file(serve, tiny, tmp_path):
    (tmp_path / "keys").write_bytes(b"# team\r\n one \r\ntwo")
    with serve("--model", tiny, "--api-key-file", tmp_path / "keys") as server:
        for key, status in [("one", 200), ("two", 200), ("# team", 401), ("", 401)]:
            server.json("/v1/models", status=status, Authorization=f"Bearer {key}")


def test_benchmark_drives_a_server_without_a_tokenizer(scoria, serve, tiny):
    with serve("--model", tiny / "config.json", "--random-weights") as server:
        flags = ["benchmark", "--url", server.url, "-p", 40, "-g", 300, "-n", 2]
        report = scoria.json(*flags, "-b", 3)
        metrics = server.metrics()
        lines = scoria.output(*flags).splitlines()
        assert "maximum context length" in scoria.run(*flags, "-p", 5000).stderr
        assert server.stop() == 0
        assert "check that the server is running" in scoria.error(*flags)
    counts = [metrics[f"scoria_{kind}_tokens_total"] for kind in ("prompt", "generated", "cached")]
    assert counts == [9 * 40, 9 * 300, 0]
    for trial in report["trials"]:
        tokens = trial["generation_tps"] * (trial["total_time"] - 3 * 40 / trial["prompt_tps"])
        assert tokens == pytest.approx(round(tokens), abs=0.01) and tokens < 3 * 299.01
    for name in ("time_to_first_token_ms", "time_between_tokens_ms", "request_time_ms"):
        assert 0 <= report[name]["median"] <= report[name]["p99"]
    assert re.fullmatch(r"Averages: prompt_tps=\d+\.\d{3}, generation_tps=\d+\.\d{3}", lines[2])
    assert "expected http://" in scoria.error("benchmark", "--url", "localhost:1", status=2)
