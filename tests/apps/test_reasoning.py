"""The tiny model never closes a block, so under a template that opens one, all that it says is reasoning."""

import pytest
from support import tiny_model
from support.program import Terminal

TEMPLATE = (
    "{% for m in messages %}{{ m.reasoning_content }}{{ m.content }}{% endfor %}{{ reasoning_effort }}"
    "{{ '<think></think>' if enable_thinking is false else '<think>' }}"
)


@pytest.fixture
def on_thinker(tmp_path):
    folder = tiny_model.write(tmp_path, tiny_model.files() | {"chat_template.jinja": TEMPLATE.encode()})
    return ["--model", folder, "--device", "cpu", "--threads", 1, "-m", 3, "--logit-bias", "90=100"]


def test_json_has_the_reasoning_apart(scoria, on_thinker):
    def parts(*flags):
        reply = scoria.json("generate", *on_thinker, "-p", "hi", *flags)
        return reply["reasoning"], reply["text"], reply["reasoning_tokens"], reply["prompt_tokens"]

    assert parts() == ("ZZZ", "", 3, len("hi<think>"))
    assert parts("--reasoning-effort", "high") == ("ZZZ", "", 3, len("hihigh<think>"))
    assert parts("--no-reasoning") == ("", "ZZZ", 0, len("hilow<think></think>"))


def test_a_pipe_gets_only_the_answer(scoria, on_thinker):
    result = scoria.run("generate", *on_thinker, "--verbose", "false")
    assert (result.stdout, result.stderr) == ("\n", "ZZZ\n")


def test_a_terminal_shows_it_dimmed(scoria, on_thinker):
    with Terminal(scoria, "generate", *on_thinker) as terminal:
        terminal.expect(r"(?:\x1b\[2mZ\x1b\[22m){3}")
        terminal.finish()


def test_chat_keeps_it_in_the_history(scoria, on_thinker):
    _, second = scoria.json("chat", *on_thinker, input=b"one\ntwo\n")
    assert second["prompt_tokens"] == len("oneZZZtwo<think>")


def test_the_flags_need_the_template(scoria, on_thinker):
    result = scoria.run("generate", *on_thinker, "--ignore-chat-template", "--reasoning-budget", 5)
    assert result.returncode == 2 and "--reasoning-budget needs the chat template" in result.stderr
