import json
import os

import pytest
from support import tiny_model
from support.program import Program, Terminal

QUESTION = "What is the capital of France?"


def test_the_real_model_answers_on_the_cpu(scoria, real_model):
    reply = scoria.json("generate", "--model", real_model, "--device", "cpu", "-p", QUESTION)
    assert "Paris" in reply["text"] and "<|" not in reply["text"]
    assert (reply["finish_reason"], reply["device"]) == ("stop", "cpu")


def test_the_real_model_answers_on_lavapipe(build, tmp_path, real_model):
    wrapper = Program(build / "bin" / "scoria-lavapipe", tmp_path, HF_HUB_OFFLINE="1")
    devices = [device for device in wrapper.json("devices") if "llvmpipe" in device["name"]]
    if not devices:
        pytest.skip("`devices` lists no lavapipe")
    assert not devices[0]["automatic"]
    reply = wrapper.json(
        "generate", "--model", real_model, "--device", devices[0]["id"], "-p", QUESTION, "-m", 10
    )
    assert "Paris" in reply["text"] and reply["device"] == devices[0]["id"]


def test_text_goes_to_standard_output_and_statistics_to_standard_error(scoria, on_tiny, generate):
    reply = generate()
    assert reply["tokens"] == list(reply["text"].encode()) and len(reply["tokens"]) == 12
    assert reply["finish_reason"] == "length"
    result = scoria.run("generate", *on_tiny, "-m", 12)
    assert result.stdout == reply["text"] + "\n"
    assert all(part in result.stderr for part in ("12 tokens", "tokens/s", "on cpu", "--max-tokens"))
    assert scoria.run("generate", *on_tiny, "--verbose", "False").stderr == ""


def test_defaults_are_those_of_mlx_lm(scoria, tmp_path, generate):
    sampling = {"do_sample": True, "temperature": 5.0, "repetition_penalty": 2.0}
    folder = tiny_model.write(
        tmp_path, tiny_model.files() | {"generation_config.json": tiny_model.encoded(sampling)}
    )
    reply = scoria.json("generate", "--model", folder, "--device", "cpu")
    assert reply["tokens"] == generate("-p", "hello", "-m", 100, "--temp", 0)["tokens"]


def test_the_template_gets_the_system_prompt_and_its_variables(generate):
    def same(first, second):
        return (first["prompt_tokens"], first["tokens"]) == (second["prompt_tokens"], second["tokens"])

    def raw(text):
        return generate("--ignore-chat-template", "-p", text)

    assert same(generate("-p", "hi", "--system-prompt", "be"), raw(tiny_model.rendered("hi", system="be")))
    assert same(generate("-p", "hi", "--chat-template-config", '{"opening": "x"}'), raw("<s>user:hi</s><s>x"))
    assert same(generate("-p", "hi", "--chat-template-config", "{}"), raw(tiny_model.rendered("hi")))


@pytest.mark.parametrize("prompt", ["", "</s>", "[a,b]", "{}", "--json", "-5", r"C:\new", " é🙂 "])
def test_a_prompt_arrives_as_written(generate, prompt):
    overhead = len("user:assistant:") + 3
    assert generate("-p", prompt)["prompt_tokens"] == overhead + len(prompt.encode())


def test_an_empty_value_after_an_equals_sign(generate):
    assert generate("--prompt=")["tokens"] == generate("-p", "")["tokens"]


@pytest.mark.parametrize("content", [b"a\nb\n", b"\xef\xbb\xbfa\nb\n", b"a\r\nb\r\n"])
def test_a_prompt_on_standard_input(generate, content):
    piped, given = generate("-p", "-", input=content), generate("-p", "a\nb\n")
    assert (piped["prompt_tokens"], piped["tokens"]) == (given["prompt_tokens"], given["tokens"])


def test_broken_utf8_is_repaired_and_utf16_is_named(scoria, on_tiny, generate):
    assert generate("-p", "-", input=b"caf\xe9")["tokens"] == generate("-p", "caf\ufffd")["tokens"]
    assert "UTF-16" in scoria.error("generate", *on_tiny, "-p", "-", input="hi".encode("utf-16"))


def test_a_seed_repeats_a_draw_and_no_seed_does_not(generate):
    def draw(*flags):
        return generate("--temp", 2, "-m", 40, "--logit-bias", f"{tiny_model.END}=-inf", *flags)["tokens"]

    assert draw("--seed", 7) == draw("--seed", 7) != draw("--seed", 8)
    assert draw() != draw()


@pytest.mark.parametrize("flag", [("--top-k", 1), ("--top-p", 1e-6), ("--min-p", 1)])
def test_each_filter_can_leave_one_token(generate, flag):
    assert generate("--temp", 2, *flag)["tokens"] == generate()["tokens"]


def test_penalties(generate):
    def zeros(*flags):
        return generate("--logit-bias", "48=50", *flags)["text"].count("0")

    assert zeros() == zeros("--presence-penalty", 20) == 12
    assert zeros("--presence-penalty", 60) == 1
    assert zeros("--frequency-penalty", 20) == 3
    assert len(set(generate("--repetition-penalty", 100)["tokens"])) > len(set(generate()["tokens"]))


def test_logit_bias_bans_and_forces(generate):
    first = generate()["tokens"][0]
    assert first not in generate("--logit-bias", f"{first}=-inf")["tokens"]
    reply = generate("--logit-bias", "65=50", "--logit-bias", f"{tiny_model.END}=100")
    assert (reply["text"], reply["finish_reason"]) == ("", "stop")


def test_stop_strings(generate):
    text = generate()["text"]
    reply = generate("--stop", "[never, seen]", "--stop", text[6:9])
    assert (reply["text"], reply["finish_reason"]) == (text[: text.index(text[6:9])], "stop")


def test_no_limit_runs_to_the_end_of_the_window(scoria, on_tiny):
    result = scoria.run("generate", *on_tiny, "-m", -1, "--max-context", 200, "--json")
    reply = json.loads(result.stdout)
    assert reply["prompt_tokens"] + len(reply["tokens"]) == 200
    assert "window of 200 tokens is full" in result.stderr


def test_a_model_without_a_template_continues_the_prompt(scoria, tmp_path):
    model = ["--model", tiny_model.write(tmp_path, tiny_model.files() | {"tokenizer_config.json": b"{}"})]
    assert scoria.json("generate", *model, "-p", "abc", "-m", 1)["prompt_tokens"] == 3
    assert "has none" in scoria.error("generate", *model, "--system-prompt", "x", status=2)
    assert "no chat template" in scoria.error("chat", *model)


def test_control_characters_reach_a_pipe_but_not_a_terminal(scoria, on_tiny):
    escapes = ["generate", *on_tiny, "-m", 2, "--logit-bias", "27=100"]
    assert scoria.output(*escapes) == "\x1b\x1b\n"
    with Terminal(scoria, *escapes) as terminal:
        assert terminal.finish().startswith("\\u001b\\u001b\r\n")

    csi = [
        "generate",
        *on_tiny,
        "-m",
        2,
        "--logit-bias",
        "194=100",
        "--logit-bias",
        "155=90",
        "--verbose",
        "F",
    ]
    with Terminal(scoria, *csi, "--presence-penalty", 50, "--json") as terminal:
        shown = terminal.finish()
    assert "\x9b" not in shown and json.loads(shown)["text"] == "\x9b"


def test_a_closed_pipe_ends_quietly(scoria, on_tiny):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed:
        result = scoria.run("generate", *on_tiny, stdout=closed)
    assert (result.returncode, result.stderr) == (0, "")


def test_output_to_a_full_disk_is_an_error(scoria, on_tiny):
    with open("/dev/full", "wb") as full:
        assert "No space left" in scoria.error("generate", *on_tiny, stdout=full)
