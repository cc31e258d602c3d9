"""What chat completions, Messages and Responses all do, each in its own words."""

import json
import threading

import pytest
from support import wire
from support.conversations import APIS, ERRORS, RUN_TERMINAL, Chat, Messages, Responses, Turn
from support.dialects import tagged_json
from support.scripted_server import KEY, NOT_FINITE

LIST, COUNT = ("run_terminal", {"command": "ls"}), ("run_terminal", {"command": "wc"})
CLOCK = {
    "name": "clock",
    "description": "Tells the time.",
    "parameters": {"type": "object", "properties": {}},
}
END = "<|im_end|>"


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def conversation(request, scripted, api):
    return api(scripted, request.param, system="Be brief.", tools=[RUN_TERMINAL, CLOCK])


def test_a_reply_goes_back_to_the_model_as_it_was_written(scripted, api, conversation):
    reply = f"<think>\nTwo steps.\n</think>\n\nOn it.{tagged_json(*LIST)}{tagged_json(*COUNT)}{END}"
    scripted.replies.append(reply)
    first = conversation.ask("Count é😀", **api.options(think=True))
    assert first == Turn("On it.", "Two steps.", [LIST, COUNT], api.CALLED)
    assert len(set(conversation.open_calls)) == 2
    tools = "".join(json.dumps(tool) + "\n" for tool in conversation.tools)
    assert scripted.prompts[0] == (
        f"<|im_start|>tools\n{tools}{END}\n<|im_start|>system\nBe brief.{END}\n"
        f"<|im_start|>user\nCount é😀{END}\n<|im_start|>assistant\n"
    )
    encode = scripted.dialect.encode
    assert (first.prompt_tokens, first.output_tokens) == (
        len(encode(scripted.prompts[0])),
        len(encode(reply)),
    )
    assert first.reasoning_tokens == len(encode("<think>\nTwo steps.\n</think>"))

    scripted.will_say("Done.")
    second = conversation.give_results("a b", "2", **api.options(think=True))
    results = f"\n<|im_start|>tool\na b{END}\n<|im_start|>tool\n2{END}\n<|im_start|>assistant\n"
    assert scripted.prompts[1] == scripted.prompts[0] + reply + results
    assert second.prompt_tokens == len(encode(scripted.prompts[1]))
    assert second.cached_tokens >= (first.prompt_tokens + first.output_tokens - 1) // 32 * 32


def test_reasoning_can_be_switched_off_or_given_a_budget(scripted, api, conversation):
    scripted.will_say("Yes.")
    assert conversation.ask("Well?", **api.options(think=False)) == Turn("Yes.", "", [], api.END)
    assert scripted.prompts[0].endswith("<think>\n\n</think>\n\n")
    scripted.will_say("No.", reasoning="m" * 200)
    turn = conversation.ask("Sure?", **api.options(think=True, budget=20))
    assert turn.text == "No." and 10 < len(turn.reasoning) <= 20


def test_a_cap_leaves_reasoning_as_reasoning_and_makes_up_no_call(scripted, api, conversation):
    scripted.will_say("Never said.", reasoning="Let me see")
    assert conversation.ask("a", **api.options(think=True, cap=8)) == Turn("", "Let me", [], api.CUT)
    scripted.will_say(call=LIST)
    turn = conversation.ask("b", **api.options(cap=40))
    assert (turn.calls, turn.stop, turn.output_tokens) == ([], api.CUT, 40)
    scripted.will_say("Short.")
    assert conversation.ask("c", **api.options(cap=10**12)).text == "Short."


def test_the_choice_of_tool_is_enforced(scripted, api, conversation):
    both = tagged_json(*LIST) + tagged_json("clock", {}) + END
    scripted.replies += ["Sure" + both, both, both, "Sure" + tagged_json("clock", {}) + END]
    assert conversation.ask("a", **api.options(choice="none")).calls == []
    assert conversation.ask("b", **api.options(several=False)).calls == [LIST]
    assert {name for name, _ in conversation.give_results("x", **api.options(choice="clock")).calls} == {
        "clock"
    }
    conversation.history.clear()
    assert conversation.ask("c", **api.options(choice="required")) == Turn(
        "", "", [("clock", {})], api.CALLED
    )
    with pytest.raises(ERRORS, match="400.*absent"):
        conversation.ask("d", **api.options(choice="absent"))


def test_a_schema_is_enforced_after_the_reasoning(scripted, api, conversation):
    properties = {"z": {"type": "integer"}, "a": {"type": "boolean"}}
    schema = {
        "type": "object",
        "properties": properties,
        "required": ["z", "a"],
        "additionalProperties": False,
    }
    conversation.tools = []
    scripted.will_say('Sure:{"z":1x,"a":true}Bye', reasoning="Easy.")
    turn = conversation.ask("a", **api.options(think=True, schema=schema))
    assert turn == Turn('{"z":1,"a":true}', "Easy.", [], api.END)
    with pytest.raises(ERRORS, match="400.*unevaluatedItems"):
        conversation.ask("b", **api.options(schema={"type": "array", "unevaluatedItems": {"type": "null"}}))


def test_a_strict_tool_gets_arguments_that_fit(scripted, api):
    strict = RUN_TERMINAL | {"strict": True}
    strict["parameters"] = strict["parameters"] | {"additionalProperties": False}
    scripted.replies.append(
        tagged_json("run_terminal", {"command": "ls", "attempts": 2}).replace("2", "x2") + END
    )
    assert api(scripted, tools=[strict]).ask("a").calls == [
        ("run_terminal", {"command": "ls", "attempts": 2})
    ]


def test_an_overflow_is_worded_as_clients_expect(scripted, api, conversation):
    wording = "maximum context length is 8192 tokens. However, your prompt has 9[0-9]{3}"
    if api is Messages:
        wording = "prompt is too long: 9[0-9]{3} tokens > 8192 maximum"
    with pytest.raises(ERRORS, match=wording):
        conversation.ask("x" * 9000)
    if api is Responses and conversation.stream:
        assert conversation.received[-1]["response"]["error"]["code"] == "context_length_exceeded"
    elif api is not Messages:
        assert conversation.received["error"]["code"] == "context_length_exceeded"


def test_a_failure_in_mid_reply_is_an_error(scripted, conversation):
    scripted.replies.append([*b"So far", NOT_FINITE])
    with pytest.raises(ERRORS, match="finite"):
        conversation.ask("a")
    assert isinstance(conversation.received, list) == conversation.stream


def test_a_wrong_key_is_refused(scripted, api):
    conversation = api(scripted)
    conversation.client = conversation.client.with_options(api_key="wrong")
    with pytest.raises(ERRORS, match="401"):
        conversation.ask("a")
    assert conversation.received["error"]["type"] == "authentication_error"


def test_silence_is_broken_by_the_protocols_own_keep_alive(scripted, api):
    path, sign = {
        Chat: ("/v1/chat/completions", ": keep-alive\n"),
        Messages: ("/v1/messages", "event: ping\n"),
        Responses: ("/v1/responses", "event: response.in_progress\n"),
    }[api]
    heard = threading.Event()
    scripted.replies.append(lambda _: heard.wait(60) and "At last." + END)
    body = {"stream": True, "input": "a", "messages": [{"role": "user", "content": "a"}]}
    with scripted.send(path, body, **{"x-api-key": KEY}) as response:
        text = ""
        while text.count(sign) < 3:
            text += response.readline().decode() or pytest.fail(text)
        heard.set()
        wire.check(path, response.status, response.headers["content-type"], text + response.read().decode())
