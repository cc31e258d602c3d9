import json

import pytest
from support import tiny_model
from support.program import Terminal

STATISTICS = r"\[Prompt: (\d+) tokens(?: \((\d+) cached\))?[^\]]*reply: (\d+) tokens[^\]]*\]"
EMPTY_PROMPT = len("user:assistant:") + 3


@pytest.fixture
def chat(on_tiny):
    return ["chat", *on_tiny, "-m", 12]


def say(terminal, keys):
    """Types a message and returns the number of tokens in the prompt that it made."""
    terminal.await_prompt()
    terminal.type(keys + "\r")
    return int(terminal.expect(STATISTICS)[0])


def test_the_real_model_remembers(scoria, real_model):
    script = b"What is the capital of France?\nAnd of Italy?\n"
    replies = scoria.json("chat", "--model", real_model, "--device", "cpu", "-m", 20, input=script)
    assert "Paris" in replies[0]["text"] and "Rome" in replies[1]["text"]


def test_a_later_turn_matches_a_cold_run_without_recomputing(scoria, chat, generate):
    opening = "words " * 100
    first, second = scoria.json(*chat, "--system-prompt", "be", input=f"{opening}\n\nmore".encode())
    cold = generate(
        "--ignore-chat-template", "-p", tiny_model.rendered(opening, first["text"], "more", system="be")
    )
    assert (second["prompt_tokens"], second["tokens"]) == (cold["prompt_tokens"], cold["tokens"])
    assert second["cached_tokens"] > first["prompt_tokens"] - 64


def test_piped_input_gives_only_the_replies(scoria, chat, generate):
    reply = generate("-p", "hi")["text"]
    assert (
        scoria.output(*chat, input=b"\xef\xbb\xbfhi\r\nh\r\nr\r\nhi\r\nq\r\nunread\r\n")
        == f"{reply}\n{reply}\n"
    )
    assert scoria.output(*chat, "-p", "hi") == f"{reply}\n"
    assert scoria.json(*chat) == []


def test_without_the_template_the_transcript_is_plain_text(scoria, chat, generate):
    first, second = scoria.json(*chat, "--ignore-chat-template", input=b"one\ntwo\n")
    assert second["tokens"] == generate("--ignore-chat-template", "-p", f"one{first['text']}\ntwo")["tokens"]


def test_a_full_window_ends_a_script_and_keeps_its_replies(scoria, chat):
    result = scoria.run(*chat, "--max-context", 64, "--json", input=b"hi\n" + b"x" * 64 + b"\nhi\n")
    assert result.returncode == 1 and len(json.loads(result.stdout)) == 1
    assert "window holds 64" in result.stderr.splitlines()[-1]


def test_a_full_window_lets_a_person_go_on(scoria, chat):
    with Terminal(scoria, *chat, "--max-context", 64) as terminal:
        terminal.await_prompt()
        terminal.type("x" * 64 + "\r")
        terminal.expect("window holds 64.*Type r to start over")
        assert say(terminal, "hi") == EMPTY_PROMPT + 2


def test_editing_history_and_pasting(scoria, chat):
    with Terminal(scoria, *chat, env={"LC_ALL": "C"}) as terminal:
        for keys, message in [
            ("bcX\x7f\x01é", "ébc"),  # Backspace, Ctrl-A
            ("\x1b[A\x1b[A", "ébc"),  # Up, past the "r" below
            ("\x1b[200~one\r\ntwo\rq\x1b[201~!", "one\ntwo\nq!"),
            ("one\x1b\rtwo", "one\ntwo"),
        ]:
            assert say(terminal, keys) == EMPTY_PROMPT + len(message.encode())
            terminal.await_prompt()
            terminal.type("r\r")
            terminal.expect("starts over")
        terminal.await_prompt()
        terminal.type("\x04")
        terminal.finish()


def test_ctrl_c_at_the_prompt_drops_the_line(scoria, chat):
    with Terminal(scoria, *chat) as terminal:
        terminal.await_prompt()
        terminal.type("dropped")
        terminal.expect("dropped")
        terminal.await_keys()
        terminal.type("\x03")
        assert say(terminal, "hi") == EMPTY_PROMPT + 2


def test_ctrl_c_stops_a_reply_and_keeps_the_conversation(scoria, tmp_path):
    model = tiny_model.write(tmp_path, tiny_model.files(max_position_embeddings=100_000))
    endless = ["--model", model, "--device", "cpu", "--threads", 1, "-m", -1, "--logit-bias", "90=100"]
    with Terminal(scoria, "chat", *endless) as terminal:
        turns = []
        for _ in range(2):
            terminal.await_prompt()
            terminal.type("hi\r")
            terminal.expect("ZZZ")
            terminal.type("\x03")
            turns.append(terminal.expect(STATISTICS))
        terminal.await_prompt()
        terminal.type("\x04")
        terminal.finish()
    (first_prompt, _, first_reply), (second_prompt, _, _) = turns
    assert int(second_prompt) == 2 * int(first_prompt) + int(first_reply) + 1
