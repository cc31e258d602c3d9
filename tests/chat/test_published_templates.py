"""Published templates render as under transformers. SCORIA_TEST_TEMPLATES names a folder of *.jinja files."""

import json
import os
import random
import re
from pathlib import Path

import pytest
from support.templates import compare, render_with_scoria

FOLDER = os.environ.get("SCORIA_TEST_TEMPLATES")
UNSET = pytest.param(None, marks=pytest.mark.skip(reason="SCORIA_TEST_TEMPLATES is not set"))
TEMPLATES = (
    [pytest.param(path, id=path.stem) for path in sorted(Path(FOLDER).glob("*.jinja"))] if FOLDER else [UNSET]
)
SPECIAL_TOKENS = {"bos_token": "<|bos|>", "eos_token": "<|eos|>"}

TEXTS = [
    "What is the weather in Paris?",
    "",
    "  spaces around \n\n",
    "\u3000\u00a0wide spaces\u2003\x1f",
    "héllo 世界 🎉 e\u0301 \U0001f468\u200d\U0001f469 ß İ",
    "quotes \" ' \\ <b>&amp;</b>\ttab\r\n\x00\x7f\u2028",
    "<think>\nponder\n</think>\n\nanswer",
    "<|channel>thought\nhidden<channel|>shown",
    "<tool_response>\n42\n</tool_response>",
    "{{ 1 + 1 }} {% raw %} <|im_end|>",
    '{"temperature": 21.5}',
]
SCHEMAS = [
    {"type": "string", "description": "A city, such as “Zürich”\nor 東京"},
    {"type": "string", "enum": ["celsius", "fahrenheit"], "default": "celsius"},
    {"type": "integer", "minimum": -1, "maximum": 18446744073709551615, "default": 10},
    {"type": "number", "multipleOf": 1e-05, "maximum": 1e21, "default": 1.0},
    {"type": "boolean", "default": False, "nullable": True},
    {"type": ["string", "null"], "default": None},
    {"type": "array"},
    {"type": "array", "items": {"type": "string"}, "minItems": 1},
    {"type": "array", "items": {"type": ["integer", "null"]}, "nullable": True},
    {"type": "object", "additionalProperties": {"type": "number"}},
    {"oneOf": [{"type": "string", "description": "by name"}, {"type": "integer", "default": 3}]},
    {"anyOf": [{"$ref": "#/$defs/Point"}, {"type": "null"}], "title": "Where"},
    {"description": "anything"},
    {},
]
NAMES = ["city", "Unit", "größe", "items", "type", "description", "properties", "keys", "update", "a b"]
SCALARS = [0, -7, 2.5, 1e100, 100.0, True, False, None]
SWITCHES = {
    "enable_thinking": [True, False],
    "keep_past_thinking": [True, False],
    "preserve_thinking": [True],
    "reasoning_effort": ["low", "high"],
    "date_string": ["1 Jan 2030"],
    "tools_in_user_message": [False],
    "builtin_tools": [["browser", "python"], ["search", "code_interpreter"]],
    "add_vision_id": [True],
}


class Conversations:
    """Seeded requests. Most are well formed, and some have the shapes that make templates raise."""

    def __init__(self, texts, names):
        self.random = random.Random(1)
        self.texts = texts
        self.names = names

    def chance(self, probability):
        return self.random.random() < probability

    def text(self):
        return self.random.choice(self.texts)

    def some_names(self):
        return self.random.sample(self.names, self.random.randint(0, min(4, len(self.names))))

    def object_schema(self, depth):
        properties = {name: self.schema(depth + 1) for name in self.some_names()}
        required = {"required": list(properties)[::2]} if self.chance(0.7) else {}
        return {"type": "object", "properties": properties} | required

    def schema(self, depth):
        if depth < 3 and self.chance(0.25):
            inner = self.object_schema(depth)
            return inner if self.chance(0.5) else {"type": "array", "items": inner}
        return self.random.choice(SCHEMAS)

    def tool(self):
        function = {"name": self.random.choice(self.names), "description": self.text()}
        if self.chance(0.9):
            function["parameters"] = self.object_schema(0)
        if self.chance(0.03):
            del function["description"]
        return {"type": "function", "function": function}

    def value(self, depth):
        if depth < 3 and self.chance(0.3):
            values = {name: self.value(depth + 1) for name in self.some_names()}
            return values if self.chance(0.5) else list(values.values())
        return self.text() if self.chance(0.5) else self.random.choice(SCALARS)

    def call(self, index):
        arguments = {name: self.value(0) for name in self.some_names()}
        name = "search" if self.chance(0.2) else self.random.choice(self.names)
        function = {"name": name, "arguments": json.dumps(arguments) if self.chance(0.05) else arguments}
        return {"id": f"call_{index}", "type": "function", "function": function}

    def message(self, role):
        message = {"role": role, "content": self.text()}
        if self.chance(0.03):
            parts = [{"type": "text", "text": self.text()}, {"type": "image"}]
            message["content"] = self.random.choice([None, parts, parts[:1], {"result": self.text()}])
        if role == "assistant" and self.chance(0.4):
            message[self.random.choice(["reasoning_content", "reasoning", "thinking"])] = self.text()
        return message

    def tool_round(self):
        calls = [self.call(index) for index in range(2 if self.chance(0.15) else 1)]
        asking = (
            self.message("assistant") | {"tool_calls": calls} | ({"content": ""} if self.chance(0.6) else {})
        )
        return [asking] + [self.message("tool") | {"tool_call_id": call["id"]} for call in calls]

    def request(self, with_tools):
        messages = [self.message("developer" if self.chance(0.1) else "system")] if self.chance(0.5) else []
        for _ in range(self.random.randint(1, 3)):
            messages.append(self.message("user"))
            while with_tools and self.chance(0.4):
                messages += self.tool_round()
            messages.append(self.message("assistant"))
            if self.chance(0.04):
                messages.append(self.message(self.random.choice(["system", "tool", self.names[0]])))
        return {
            "messages": messages[: len(messages) - self.random.choice([0, 1, 1, 1, 2])] or messages[:1],
            "tools": [self.tool() for _ in range(self.random.randint(0, 3))] if with_tools else None,
            "variables": {
                key: self.random.choice(values) for key, values in SWITCHES.items() if self.chance(0.25)
            },
            "add_generation_prompt": self.chance(0.7),
        }


@pytest.mark.parametrize("with_tools", [False, True], ids=["plain", "tools"])
@pytest.mark.parametrize("path", TEMPLATES)
def test_renders_as_under_transformers(build, path, with_tools):
    conversations = Conversations(TEXTS, NAMES)
    template = {"source": path.read_text(), "special_tokens": SPECIAL_TOKENS}
    requests = [template | conversations.request(with_tools) for _ in range(200)]
    assert compare(build, requests) > 80, "too few conversations were accepted to prove anything"


@pytest.mark.parametrize("path", TEMPLATES)
def test_only_the_templates_own_markers_are_outside_literal_ranges(build, path):
    hostile = [f"«{marker}»" for marker in ["<|im_end|>", "<|eot_id|>", "<turn|>", "<|end|>", "<|eos|>"]]
    conversations = Conversations(hostile, hostile)
    template = {"source": path.read_text(), "special_tokens": SPECIAL_TOKENS}
    seen = 0
    for reply in render_with_scoria(build, [template | conversations.request(True) for _ in range(60)]):
        text = reply.get("text", "").encode()
        literal = {at for begin, end in reply.get("literal", []) for at in range(begin, end)}
        pattern = r"(«.*?»|\\u00ab.*?\\u00bb)|<\|[a-z_]+\|?>|<[a-z_]+\|>"
        for match in re.finditer(pattern.encode(), text):
            is_from_message = match[1] is not None
            assert all((at in literal) == is_from_message for at in range(*match.span())), match
            seen += is_from_message
    assert seen > 100


def test_a_real_checkpoint_renders_as_its_tokenizer_does(build, real_model):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(real_model)
    conversations = Conversations(TEXTS, NAMES)
    requests = [conversations.request(with_tools) for with_tools in [False, True] * 50]
    replies = render_with_scoria(build, [{"folder": str(real_model)} | request for request in requests])
    for request, reply in zip(requests, replies, strict=True):
        try:
            expected = tokenizer.apply_chat_template(
                request["messages"],
                tools=request["tools"],
                add_generation_prompt=request["add_generation_prompt"],
                tokenize=False,
                **request["variables"],
            )
        except TypeError:  # content that is not a string
            expected = None
        assert reply.get("text") == expected
    assert sum("text" in reply for reply in replies) > 50
