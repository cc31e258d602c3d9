"""What only Anthropic's Messages API has."""

import http.client

import anthropic
import pytest
from support.conversations import RUN_TERMINAL, Messages
from support.dialects import plain_tools, plain_turns, tagged_json

PATH = "/v1/messages?beta=true"
HELLO = [{"role": "user", "content": "Hello"}]
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
CACHED = {"cache_control": {"type": "ephemeral"}}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def like_claude_code(billing, *later):
    """The shape of what Claude Code 2.1 sends."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **RUN_TERMINAL["parameters"]}
    return {
        "model": "any",
        "messages": [
            {"role": "user", "content": [text("A reminder."), text("List the files.")]},
            {"role": "system", "content": [text("The folder is /a.", **CACHED)]},
            *later,
        ],
        "system": [
            text(f"x-anthropic-billing-header: cc_version=1; cch={billing};"),
            text("You are an agent.", **CACHED),
            text("Work with care. " * 200, **CACHED),
        ],
        "tools": [
            {"name": "Shell", "description": "Runs a command.", "input_schema": schema},
            {
                "name": "Later",
                "description": "Rare.",
                "input_schema": {"type": "object"},
                "defer_loading": True,
            },
            {"type": "web_search_20250305", "name": "web_search", "max_uses": 8},
        ],
        "metadata": {"user_id": "{}"},
        "max_tokens": 32000,
        "thinking": {"type": "adaptive", "display": "updates"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
        "stream": True,
    }


def test_requests_shaped_like_claude_codes(scripted):
    call = ("Shell", {"command": "ls"})
    scripted.will_say(call=call, reasoning="Look first.")
    assert scripted.post(PATH, like_claude_code("1a"))[-2]["delta"]["stop_reason"] == "tool_use"
    assert [tool["name"] for tool in plain_tools(scripted.prompts[0])] == ["Shell", "Later"]

    said = [
        {"type": "thinking", "thinking": "Look first.", "signature": "anything"},
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "tool_use", "id": "toolu_1", "name": "Shell", "input": call[1]},
    ]
    output = [text("denied"), IMAGE, {"type": "tool_reference", "tool_name": "Later"}]
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "is_error": True, "content": output, **CACHED}
    later = [{"role": "assistant", "content": said}, {"role": "user", "content": [text("Go on."), result]}]
    scripted.will_say("It failed.")
    usage = scripted.post(PATH, like_claude_code("2b", *later))[-2]["usage"]
    assert plain_turns(scripted.prompts[1])[1:] == [
        ("system", "You are an agent.\n" + "Work with care. " * 200),
        ("user", "A reminder.\nList the files."),
        ("system", "The folder is /a."),
        ("assistant", "<think>\nLook first.\n</think>\n\n" + tagged_json(*call)),
        (
            "tool",
            "[the tool failed]\ndenied\n[image omitted: this model reads only text]\n"
            "[the tool Later is available]",
        ),
        ("user", "Go on."),
    ]
    assert usage["cache_read_input_tokens"] > 9 * usage["input_tokens"]


def test_documents_and_hosted_results_are_read_or_named(scripted):
    content = [
        {
            "type": "document",
            "title": "A",
            "source": {"type": "text", "media_type": "text/plain", "data": "one"},
        },
        {"type": "document", "source": {"type": "content", "content": [text("two")]}},
        {"type": "document", "title": "B", "source": {"type": "base64", "media_type": "application/pdf"}},
        {"type": "search_result", "title": "C", "source": "notes", "content": [text("three")]},
    ]
    added = {"type": "tool_definition", "definition": {"name": "new", "input_schema": {"type": "object"}}}
    messages = [
        {"role": "user", "content": content},
        {"role": "assistant", "content": [{"type": "web_search_tool_result", "content": []}]},
        {"role": "assistant", "content": "Seen."},
        *HELLO,
        {"role": "system", "content": [{"type": "tool_addition", "tool": added}]},
    ]
    scripted.will_say("Hi.")
    scripted.post(PATH, {"system": "x-anthropic-billing-header: a\n\nBe brief.", "messages": messages})
    assert [tool["name"] for tool in plain_tools(scripted.prompts[0])] == ["new"]
    assert plain_turns(scripted.prompts[0])[1:] == [
        ("system", "Be brief."),
        ("user", "A\none\ntwo\nB\n[document omitted: this model reads only text]\nC\nthree"),
        ("assistant", "[web_search_tool_result omitted: this model reads only text]\nSeen."),
        ("user", "Hello"),
        ("system", "[the tool new is available]"),
    ]


def test_a_begun_reply_is_continued_up_to_a_stop_sequence(scripted):
    scripted.will_say(" is Paris. END more")
    begun = [*HELLO, {"role": "assistant", "content": "It"}]
    message = scripted.post(PATH, {"messages": begun, "stop_sequences": ["never", " END"]})
    assert scripted.prompts[0].endswith("assistant\n<think>\n\n</think>\n\nIt")
    assert message["content"] == [text(" is Paris.")]
    assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", " END")


def test_the_end_of_the_window_has_its_own_stop_reason(scripted):
    scripted.will_say("y" * 300)
    message = scripted.post(
        PATH, {"messages": [{"role": "user", "content": "x" * 8000}], "max_tokens": 32000}
    )
    usage = message["usage"]
    assert message["stop_reason"] == "model_context_window_exceeded"
    assert usage["input_tokens"] + usage["cache_read_input_tokens"] + usage["output_tokens"] == 8192


def test_tokens_are_counted_while_the_device_is_busy(scripted):
    conversation = Messages(scripted, system="Be brief.")
    count = conversation.client.messages.count_tokens
    counts = []

    def count_meanwhile(_):
        counts.append(count(model="any", system="Be brief.", messages=HELLO).input_tokens)
        return scripted.dialect.reply("Hi.")

    scripted.replies.append(count_meanwhile)
    assert [conversation.ask("Hello").prompt_tokens] == counts
    assert count(model="any", messages=[{"role": "user", "content": "x" * 9000}]).input_tokens > 9000


def test_probes_and_the_list_of_models(scripted):
    connection = http.client.HTTPConnection("127.0.0.1", scripted.port)
    for path in ["/", "/api/hello"]:
        connection.request("HEAD", path)
        with connection.getresponse() as response:
            assert (response.status, response.read()) == (200, b"")
    connection.close()
    (model,) = Messages(scripted).client.models.list(limit=1000)
    assert (model.id, model.max_input_tokens) == ("scripted", 8192)
    anthropic.types.ModelInfo.model_validate(model.to_dict())


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": []}, "messages is an empty array"),
        ({"messages": [{"role": "tool"}]}, "messages[0].role is"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content is 5"),
        ({"tools": [{"name": "f", "input_schema": "object"}]}, "tools[0].input_schema is"),
        ({"tool_choice": {"type": "required"}}, "expected auto, any, tool or none"),
        ({"thinking": {"type": "on"}}, "thinking.type is"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "output_config.format.schema is missing"),
    ],
)
def test_bad_requests_name_their_cause(scripted, fields, cause):
    error = scripted.post(PATH, {"messages": HELLO} | fields, 400)["error"]
    assert error["type"] == "invalid_request_error" and cause in error["message"]
