"""Checks each response against the official SDKs' types, and each stream against its protocol's order."""

import json
import re
from functools import cache

from anthropic import types as anthropic_types
from openai.types import chat, responses
from pydantic import BaseModel, TypeAdapter

# What Scoria adds to the SDKs' types.
EXTENSIONS = {"reasoning_content"}

adapter_of = cache(TypeAdapter)


def unknown_members(value):
    if isinstance(value, list):
        return {name for item in value for name in unknown_members(item)}
    if not isinstance(value, BaseModel):
        return set()
    return set(value.model_extra or ()) | unknown_members([member for _, member in value])


def validate(kind, value):
    """The SDKs themselves take anything: they validate nothing, and keep members that they do not know."""
    unknown = unknown_members(adapter_of(kind).validate_json(json.dumps(value), strict=True))
    assert unknown <= EXTENSIONS, unknown


def events_of(text):
    assert text.endswith("\n\n")
    events = []
    for block in text[:-2].split("\n\n"):
        if block.startswith(":") or block == "data: [DONE]":
            continue
        name, data = re.fullmatch(r"(?:event: (.*)\n)?data: (.*)", block).groups()
        events.append(json.loads(data))
        assert name == events[-1].get("type")
    return events


def check_chunks(chunks):
    calls = []
    for chunk in chunks:
        if "error" in chunk:
            assert chunk is chunks[-1]
            return
        validate(chat.ChatCompletionChunk, chunk)
        calls += [call for choice in chunk["choices"] for call in choice["delta"].get("tool_calls", [])]
    assert len({chunk["id"] for chunk in chunks}) == 1
    assert [call["index"] for call in calls] == list(range(len({call["id"] for call in calls})))
    assert all(call["type"] == "function" and call["function"]["name"] for call in calls)


def check_message_events(events):
    events = [event for event in events if event != {"type": "ping"}]
    block = "content_block_start( content_block_delta)+ content_block_stop "
    cut = "(content_block_start( content_block_delta)+ )?error"
    order = " ".join(event["type"] for event in events)
    assert re.fullmatch(f"message_start ({block})*(message_delta message_stop|{cut})", order)
    index = -1
    for event in events:
        failed = event["type"] == "error"
        validate(anthropic_types.ErrorResponse if failed else anthropic_types.RawMessageStreamEvent, event)
        index += event["type"] == "content_block_start"
        assert event.get("index", index) == index


def text_of(item):
    return item.get("arguments", item.get("input", "".join(part["text"] for part in item.get("content", []))))


def check_response_events(events):
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    assert events[-1]["type"] == "response." + events[-1]["response"]["status"] != "response.in_progress"
    ids, texts, done = [], [], []
    for event in events:
        if event["type"] == "response.output_item.added":
            assert len(done) == len(ids)
            ids.append(event["item"]["id"])
            texts.append(text_of(event["item"]))
        elif event["type"] == "response.output_item.done":
            done.append(event["item"])
        elif event["type"].endswith(".delta"):
            texts[-1] += event["delta"]
        if "response" in event:
            response = event["response"]
            assert response["id"] == events[0]["response"]["id"]
            assert [(item["id"], text_of(item)) for item in response["output"]] == list(
                zip(ids, texts, strict=True)
            )
            assert response["output"][: len(done)] == done
            # OpenAI sends this code too, although its SDK does not list it.
            if (response["error"] or {}).get("code") == "context_length_exceeded":
                continue
        else:
            assert event["output_index"] == len(ids) - 1
            assert (event["item_id"] if "item_id" in event else event["item"]["id"]) == ids[-1]
        validate(responses.ResponseStreamEvent, event)
    assert len(done) == len(ids) or events[-1]["type"] == "response.failed"


ROUTES = {
    "/v1/chat/completions": (chat.ChatCompletion, check_chunks),
    "/v1/messages": (anthropic_types.Message, check_message_events),
    "/v1/responses": (responses.Response, check_response_events),
}


def check(path, status, content_type, text):
    """Gives the body's value, or the list of a stream's events."""
    if content_type == "text/event-stream":
        ROUTES[path][1](events := events_of(text))
        return events
    body = json.loads(text)
    if status == 200 and path in ROUTES:
        validate(ROUTES[path][0], body)
    elif status != 200 and path.startswith("/v1/messages"):
        validate(anthropic_types.ErrorResponse, body)
    return body
