"""What only OpenAI's Responses API has."""

import pytest
from support.conversations import RUN_TERMINAL, Responses
from support.dialects import plain_tools, plain_turns, tagged_json

PATH = "/v1/responses"
PATCH = '*** Begin\n+  "a\\b"\n*** End\n'


def message(role, *texts):
    kind = "output_text" if role == "assistant" else "input_text"
    return {
        "type": "message",
        "id": "msg_1",
        "role": role,
        "content": [{"type": kind, "text": t} for t in texts],
    }


def like_codex(*later):
    """The shape of what the Codex CLI 0.169 sends."""
    function = {"type": "function", "strict": False, **RUN_TERMINAL}
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    return {
        "model": "any",
        "stream": True,
        "input": [
            message("developer", "Work with care. " * 250),
            message("developer", "Skills.", "Permissions."),
            message("user", "The folder is /a."),
            message("user", "Mend it."),
            *later,
        ],
        "tools": [
            function,
            {"type": "custom", "name": "patch", "description": "Edits files.", "format": grammar},
            {"type": "namespace", "name": "remote", "description": "Far away.", "tools": [function]},
            {"type": "web_search", "external_web_access": False},
        ],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "0",
        "client_metadata": {"turn_id": "0"},
    }


def test_requests_shaped_like_codexs(scripted):
    calls = tagged_json("patch", {"input": PATCH}) + tagged_json("remote__run_terminal", {"command": "ls"})
    scripted.will_say("On it." + calls, reasoning="Two steps.")
    output = scripted.post(PATH, like_codex())[-1]["response"]["output"]
    assert [(tool["name"], tool["description"]) for tool in plain_tools(scripted.prompts[0])] == [
        ("run_terminal", "Runs a shell command."),
        ("patch", "Edits files.\nThe input must follow this lark grammar:\nstart: /.+/"),
        ("remote__run_terminal", "Runs a shell command.\nAbout the remote tools: Far away."),
    ]
    assert [item["type"] for item in output] == ["reasoning", "message", "custom_tool_call", "function_call"]
    custom, spaced = output[2:]
    assert (custom["name"], custom["input"]) == ("patch", PATCH)
    assert (spaced["namespace"], spaced["name"]) == ("remote", "run_terminal")

    parts = [{"type": "input_text", "text": "a.png"}, {"type": "input_image", "image_url": "data:,"}]
    later = [
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "opaque"},
        *output,
        {"type": "web_search_call", "id": "ws_1", "status": "completed"},
        {"type": "custom_tool_call_output", "call_id": custom["call_id"], "output": "Patched."},
        {"type": "function_call_output", "call_id": spaced["call_id"], "output": parts},
        message("developer", "Time is short."),
    ]
    scripted.will_say("Done.")
    usage = scripted.post(PATH, like_codex(*later))[-1]["response"]["usage"]
    assert plain_turns(scripted.prompts[1])[1:] == [
        ("system", "Work with care. " * 250 + "\n\nSkills.\nPermissions."),
        ("user", "The folder is /a.\nMend it."),
        ("assistant", "<think>\nTwo steps.\n</think>\n\nOn it." + calls),
        ("tool", "Patched."),
        ("tool", "a.png\n[image omitted: this model reads only text]"),
        ("system", "Time is short."),
    ]
    assert usage["input_tokens_details"]["cached_tokens"] > 0.9 * usage["input_tokens"]


def test_items_can_add_tools_and_change_the_effort(scripted):
    items = [
        {"role": "user", "content": "Hello"},
        {"type": "additional_tools", "role": "developer", "tools": [{"type": "custom", "name": "note"}]},
        {"type": "configuration_update", "reasoning": {"effort": "none"}},
    ]
    tools = [{"type": "function", "name": name} for name in ["note", "barred"]]
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "custom", "name": "note"}]}
    scripted.will_say(call=("note", {"text": "misnamed"}))
    (call,) = scripted.post(PATH, {"input": items, "tools": tools, "tool_choice": allowed})["output"]
    assert (call["type"], call["input"]) == ("custom_tool_call", "misnamed")
    assert [tool["name"] for tool in plain_tools(scripted.prompts[0])] == ["note"]
    assert scripted.prompts[0].endswith("</think>\n\n")


def test_a_cut_reply_is_incomplete_and_its_input_can_be_counted(scripted):
    scripted.will_say("A long answer")
    response = scripted.post(PATH, {"input": "Hello", "instructions": "Be brief.", "max_output_tokens": 6})
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert [(item["status"], item["content"][0]["text"]) for item in response["output"]] == [
        ("incomplete", "A long")
    ]
    counted = Responses(scripted).client.responses.input_tokens.count(input="Hello", instructions="Be brief.")
    assert counted.to_dict() == {
        "object": "response.input_tokens",
        "input_tokens": response["usage"]["input_tokens"],
    }


CLASHING = [
    {"type": "function", "name": "a__b"},
    {"type": "namespace", "name": "a", "tools": [{"type": "function", "name": "b"}]},
]


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "send the whole conversation"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0]", "set store to false"),
        ({"background": True}, "background", "stores nothing"),
        ({"include": ["message.output_text.logprobs"]}, "include[0]", "use /v1/chat/completions"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice", "runs no tools"),
        ({"tools": CLASHING}, "tools[1].tools[0].name", "no other tool's"),
        ({"input": None}, "input", "is missing"),
    ],
)
def test_refusals_come_before_any_stream(scripted, fields, param, cause):
    error = scripted.post(PATH, {"input": "Hello", "stream": True} | fields, 400)["error"]
    assert error["param"] == param and cause in error["message"]
