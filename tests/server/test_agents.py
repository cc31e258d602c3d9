"""The real Codex CLI and Claude agent. Each knows only of a server on loopback, and has a home of its own."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from codex_cli_bin import bundled_codex_path
from support.dialects import QWEN3_5
from support.program import TIMEOUT
from support.scripted_server import KEY

CODEX_CONFIG = """
model = "local"
model_provider = "scoria"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = {{ exporter = "none", trace_exporter = "none", metrics_exporter = "none" }}

[model_providers.scoria]
name = "Scoria"
base_url = "{url}/v1"
env_key = "SCORIA_API_KEY"
request_max_retries = 0
stream_max_retries = 0

[features]
api_key_model_discovery = false
apps = false
daemon_auto_start = false
in_app_updates = false
plugins = false
remote_plugin = false
unbounded_connection_retries = false
"""
# Its output is not part of its text.
ECHO = "echo one    two"


@pytest.fixture
def server(serve_published):
    with serve_published(QWEN3_5, window=1 << 17) as server:
        yield server


def run(command, home, **variables):
    """The lines of JSON that it prints."""
    (home / "work").mkdir(exist_ok=True)
    environment = {"HOME": str(home), "PATH": "/usr/bin:/bin", **variables}
    done = subprocess.run(
        command,
        cwd=home / "work",
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=TIMEOUT,
    )
    assert done.returncode == 0, done.stdout.decode() + done.stderr.decode()
    return [json.loads(line) for line in done.stdout.splitlines()]


def script_two_turns(server, call):
    def call_slowly(_):
        time.sleep(0.3)  # so that the agent gets keep-alives too
        return server.dialect.reply(call=call, reasoning="I will run it.")

    server.replies.append(call_slowly)
    server.will_say("It ran.", reasoning="That worked.")
    server.will_say("You are welcome.", reasoning="Nothing to do.")


def check_two_turns(server, cached, total):
    """The counts are those that the agent reports for its second turn."""
    _, after_call, second_turn = server.prompts
    assert "I will run it." in after_call and ECHO in after_call
    assert "one two" in after_call.rpartition("<tool_response>")[2], after_call[-1000:]
    assert second_turn.index("It ran.") < second_turn.index("Thank you.")
    print(f"{cached} of {total} tokens were cached")
    assert total == len(server.dialect.encode(second_turn)) and cached >= 0.9 * total


def test_codex(server, tmp_path):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text(CODEX_CONFIG.format(url=server.url))
    codex = [bundled_codex_path(), "exec", "--strict-config", "--skip-git-repo-check", "--json"]
    script_two_turns(server, ("exec_command", {"cmd": ECHO}))
    turns = [
        run([*codex, *arguments], tmp_path, SCORIA_API_KEY=KEY)
        for arguments in [["Print two words."], ["resume", "--last", "Thank you."]]
    ]
    for events, answer in zip(turns, ["It ran.", "You are welcome."], strict=True):
        assert "error" not in [event["type"] for event in events]
        assert (events[-2]["item"]["text"], events[-1]["type"]) == (answer, "turn.completed")
    before, after = (events[-1]["usage"] for events in turns)  # totals of the session
    check_two_turns(server, *(after[key] - before[key] for key in ["cached_input_tokens", "input_tokens"]))


def test_claude_agent(server, tmp_path):
    script_two_turns(server, ("Bash", {"command": ECHO}))
    quiet = [
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
        "DISABLE_TELEMETRY",
        "DISABLE_ERROR_REPORTING",
        "DISABLE_AUTOUPDATER",
    ]
    first, second = run(
        [
            sys.executable,
            "-P",
            Path(__file__).parent.parent / "support/claude_agent.py",
            "Print two words.",
            "Thank you.",
        ],
        tmp_path,
        ANTHROPIC_BASE_URL=server.url,
        ANTHROPIC_API_KEY=KEY,
        CLAUDE_CODE_MAX_RETRIES="0",
        **dict.fromkeys(quiet, "1"),
    )
    assert [(turn["failed"], turn["text"]) for turn in (first, second)] == [
        (False, "It ran."),
        (False, "You are welcome."),
    ]
    cached, fresh = (second["usage"][key] for key in ["cache_read_input_tokens", "input_tokens"])
    check_two_turns(server, cached, cached + fresh)
