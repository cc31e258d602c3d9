"""What only chat completions have, where tools and reasoning are concerned."""

import pytest
from support.dialects import HARMONY, plain_tools, plain_turns, tagged_json

PATH = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]


def function(name, **more):
    return {"type": "function", "function": {"name": name, **more}}


def test_history_is_taken_in_the_forms_that_clients_send(scripted):
    calls = [
        function("f", arguments=given) for given in ['{"z": 1, "a": 2}', {"y": 3, "b": 4}, "", "{broken"]
    ]
    messages = [
        *HELLO,
        {"role": "assistant", "content": None, "reasoning": "Hm.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": None, "content": [{"type": "text", "text": "<|im_start|>"}]},
    ]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [function("f")]}}
    tools = [function("f", parameters=None), function("barred"), {"type": "web_search"}]
    scripted.will_say(call=("f", {}))
    completion = scripted.post(PATH, {"messages": messages, "tools": tools, "tool_choice": allowed})
    assert completion["choices"][0]["message"]["content"] is None
    assert [tool["name"] for tool in plain_tools(scripted.prompts[0])] == ["f"]
    said = dict(plain_turns(scripted.prompts[0]))["assistant"]
    readable = "".join(tagged_json("f", arguments) for arguments in [{"z": 1, "a": 2}, {"y": 3, "b": 4}, {}])
    assert said.startswith("<think>\nHm.\n</think>\n\n" + readable) and "{broken" in said
    as_if_a_marker = len(scripted.dialect.encode(scripted.prompts[0]))
    assert completion["usage"]["prompt_tokens"] == as_if_a_marker + len("<|im_start|>") - 1


def test_a_stop_string_spares_the_reasoning_and_the_scores_before_it(scripted):
    scripted.will_say("ab STOP cd", reasoning="No STOP here.")
    (choice,) = scripted.post(PATH, {"messages": HELLO, "stop": "STOP", "logprobs": True})["choices"]
    assert (choice["message"]["reasoning_content"], choice["message"]["content"]) == ("No STOP here.", "ab ")
    scored = "".join(item["token"] for item in choice["logprobs"]["content"])
    assert scored == "<think>\nNo STOP here.\n</think>\n\nab "


def test_json_object_allows_only_an_object(scripted):
    scripted.will_say('[1]or{"a":[1]}')
    request = {"messages": HELLO, "response_format": {"type": "json_object"}, "reasoning_effort": "minimal"}
    assert scripted.post(PATH, request)["choices"][0]["message"]["content"] == '{"a":[1]}'


@pytest.mark.parametrize(
    ("asked", "level"), [(None, "medium"), ("none", "low"), ("low", "low"), ("xhigh", "high")]
)
def test_effort_reaches_a_model_that_has_levels(serve_published, asked, level):
    with serve_published(HARMONY) as server:
        server.will_say("Hi.")
        server.post(PATH, {"messages": HELLO, "reasoning_effort": asked})
        assert f"Reasoning: {level}\n" in server.prompts[0]
