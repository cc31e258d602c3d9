"""A call, its result and the answer, through the official SDKs and each family's published template."""

import pytest
from support.conversations import APIS, RUN_TERMINAL, Turn
from support.dialects import PUBLISHED

# The keys are not in alphabetical order, and the string is one that careless parsers change.
CALL = ("run_terminal", {"command": "  grep -c '\\d \"é\"' <a> [b] {c}\n", "attempts": 2})


@pytest.fixture(scope="module", params=PUBLISHED, ids=lambda dialect: dialect.template)
def server(request, serve_published):
    with serve_published(request.param) as server:
        yield server


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", APIS)
def test_a_tool_loop(server, api, stream):
    server.forget()
    conversation = api(server, stream, system="Be brief.", tools=[RUN_TERMINAL])
    options = api.options(think=True)
    thought = "I should count them." if server.dialect.reasoning else ""

    server.will_say(call=CALL, reasoning=thought)
    first = conversation.ask("How many lines match?", **options)
    assert first == Turn("", thought, [CALL], api.CALLED)
    assert list(first.calls[0][1]) == list(CALL[1])
    for shown in ["Be brief.", "How many lines match?", "run_terminal", "Runs a shell command.", "attempts"]:
        assert shown in server.prompts[0]

    def answer(prompt):  # after a result, some templates have opened the reasoning already
        reply = server.dialect.reply("There are 17.", reasoning=thought)
        opener = (server.dialect.reasoning or "").partition("{}")[0]
        return reply.removeprefix(opener) if prompt.endswith(opener) else reply

    server.replies.append(answer)
    second = conversation.give_results("count: 17", **options)
    assert second == Turn("There are 17.", thought, [], api.END)
    assert 0 < server.prompts[1].index("grep -c") < server.prompts[1].index("count: 17")
    assert thought in server.prompts[1]
    assert second.cached_tokens > first.prompt_tokens - 64

    server.will_say("You are welcome.", reasoning=thought)
    assert conversation.ask("Thank you.", **options).text == "You are welcome."
    assert server.prompts[2].index("count: 17") < server.prompts[2].index("There are 17.")
