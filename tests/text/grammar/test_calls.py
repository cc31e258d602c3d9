"""Whole replies in each dialect: what the grammar writes, the real parsers must read."""

import json

import pytest
from text.grammar.driven import Refused, tool, validator
from text.grammar.schemas import ALL, closed, text

DIALECTS = {
    "tagged_json": "think_tags",
    "xml_parameters": "think_tags",
    "gemma": "gemma",
    "harmony": "harmony",
    "pythonic": "think_tags",
    "bare_json": "none",
}

RUN = {
    "type": "object",
    "properties": {
        "command": text(maxLength=30),
        "limit": {"type": "integer", "minimum": 1},
        "flags": {"type": "array", "items": {"enum": [True, "it's"]}, "maxItems": 2},
    },
    "required": ["command"],
}
# Values that bare text cannot tell apart, and keys that are not words.
AWKWARD = closed(
    either={
        "anyOf": [text(pattern=r"^[\[\]{}1]{1,2}$"), {"const": 7}, {"const": [0]}, closed(a={"const": 0})]
    },
    **{"a key": {"enum": ["", "\n x\n", "None", None]}, "ключ:": closed(**{"x,y": {"type": "boolean"}})},
)
SCHEMAS = {"run": RUN, "odd.one": AWKWARD, "idle": {"type": "object", "additionalProperties": False}}
TOOLS = [tool("run", RUN), tool("odd.one", AWKWARD), tool("idle", "")]

# run(limit=2, command='ls "a"\n', flags=[True]), as each family of models writes it.
ARGUMENTS = r'{"limit": 2, "command": "ls \"a\"\n", "flags": [true]}'
CALLS = {
    "tagged_json": ['<tool_call>\n{"name": "run", "arguments": ' + ARGUMENTS + "}\n</tool_call>"],
    "xml_parameters": [
        "<tool_call>\n<function=run>\n<parameter=limit>\n2\n</parameter>\n"
        '<parameter=command>\nls "a"\n\n</parameter>\n<parameter=flags>\n[true]\n</parameter>\n'
        "</function>\n</tool_call>"
    ],
    "gemma": ['<|tool_call>call:run{limit:2,command:<|"|>ls "a"\n<|"|>,flags:[true]}<tool_call|>'],
    "harmony": [
        "<|channel|>commentary to=functions.run <|constrain|>json<|message|>" + ARGUMENTS + "<|call|>",
        " to=functions.run<|channel|>commentary json<|message|>" + ARGUMENTS + "<|call|>",
    ],
    "pythonic": [
        r"""<|tool_call_start|>[run(limit=2, command='ls "a"\n', flags=[True])]<|tool_call_end|>""",
        r"""<|tool_call_start|>[run(limit=2, command="ls \"a\"\n", flags=[true])]<|tool_call_end|>""",
    ],
    "bare_json": [
        '{"name": "run", "parameters": ' + ARGUMENTS + "}",
        '<|python_tag|>{"type": "function", "name": "run", "parameters": ' + ARGUMENTS + "}",
    ],
}
THOUGHTS = {
    "none": "",
    "think_tags": "<think>\nHm.\n</think>\n\n",
    "gemma": "<|channel>thought\nHm.<channel|>",
    "harmony": "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant",
}

each_dialect = pytest.mark.parametrize("calls", DIALECTS)


def dialect(calls, start="turn"):
    return {"calls": calls, "reasoning": DIALECTS[calls], "start": start}


def replies(driver, samples=40, **options):
    ended = [
        sample for sample in driver.ask(samples=samples, checked=1, **options)["samples"] if sample["ended"]
    ]
    assert len(ended) >= samples // 2
    return ended


def names_called(reply, schemas=SCHEMAS):
    for name, arguments in reply["calls"]:
        validator(schemas[name]).validate(json.loads(arguments))
    return [name for name, _ in reply["calls"]]


@each_dialect
@pytest.mark.parametrize("start", ["turn", "reasoning", "answer"])
def test_a_required_call_parses_and_validates(driver, calls, start):
    seen = set()
    for reply in replies(driver, tools=TOOLS, choice="required", **dialect(calls, start)):
        assert reply["calls"] and not reply["text"].strip(), reply["raw"]
        assert start != "answer" or not reply["reasoning"]
        seen.update(names_called(reply))
    assert seen == set(SCHEMAS)


@each_dialect
def test_every_schema_works_as_an_argument(driver, calls):
    for name, (schema, _) in ALL.items():
        if "$schema" in schema:
            continue
        inner = json.loads(json.dumps(schema).replace('"$ref": "#', '"$ref": "#/properties/value'))
        schemas = {"f": closed(value=inner)}
        options = dialect(calls, "answer") | {"choice": "required", "several": False, "samples": 4}
        for reply in driver.ask(tools=[tool("f", schemas["f"])], **options)["samples"]:
            assert not reply["ended"] or names_called(reply, schemas) == ["f"], (name, reply["raw"])


@each_dialect
def test_a_named_call_can_be_the_only_one(driver, calls):
    for reply in replies(driver, tools=TOOLS, choice="named", name="run", several=False, **dialect(calls)):
        assert names_called(reply) == ["run"], reply["raw"]


@each_dialect
def test_native_calls_are_accepted_in_any_order(driver, calls):
    good = [thought + call for call in CALLS[calls] for thought in ["", THOUGHTS[DIALECTS[calls]]]]
    bad = [
        call.replace(*change) for call in good for change in [("run", "ran"), ("2", "0"), ("flags", "limit")]
    ]
    for choice in ["required", "automatic"]:
        for strict in [True, False]:
            tools = [tool("run", RUN, strict), tool("run_idle", "")]
            accepted = driver.accepted(good + bad, tools=tools, choice=choice, **dialect(calls))
            # Llama's call to a tool that does not exist is only text.
            assert [reply for reply in accepted if calls != "bare_json" or "ran" not in reply] == good


@pytest.mark.parametrize(("calls", "joint"), [("tagged_json", "\n"), ("xml_parameters", "\n"), ("gemma", "")])
def test_several_calls_need_permission(driver, calls, joint):
    texts = ["First. " + CALLS[calls][0], "First. " + joint.join([CALLS[calls][0]] * 2)]
    tools = [tool("run", RUN, strict=False), tool("idle", "")]
    assert driver.accepted(texts, tools=tools, **dialect(calls)) == texts
    assert driver.accepted(texts, tools=tools[:1], several=False, **dialect(calls)) == texts[:1]


@each_dialect
def test_text_is_free_until_a_strict_call_opens(driver, calls):
    sampled = replies(driver, samples=60, tools=TOOLS, **dialect(calls))
    assert {bool(names_called(reply)) for reply in sampled} == {False, True}
    prose = ("<|channel|>final<|message|>" if calls == "harmony" else "") + '{"name": "Zoë"} <b>\n'
    assert driver.accepted([prose], tools=TOOLS, **dialect(calls))


@each_dialect
def test_choosing_none_bans_calls(driver, calls):
    assert not driver.accepted(CALLS[calls], tools=TOOLS, choice="none", **dialect(calls))
    assert not any(reply["calls"] for reply in replies(driver, tools=TOOLS, choice="none", **dialect(calls)))


@each_dialect
def test_a_schema_follows_the_reasoning_and_allows_calls(driver, calls):
    schema = {"type": "array", "items": closed(answer=text()), "maxItems": 2}
    sampled = replies(driver, samples=60, schema=schema, tools=TOOLS, **dialect(calls))
    for reply in sampled:
        if not names_called(reply):
            validator(schema).validate(json.loads(reply["text"]))
    assert {bool(reply["calls"]) for reply in sampled} == {False, True}
    assert calls == "bare_json" or any(reply["reasoning"] for reply in sampled)


@each_dialect
def test_only_strict_tools_are_refused(driver, calls):
    unusual = [
        closed(a=text(pattern=r"(?<=x)(a)\1", maxLength=10**12), b={"items": text(), "uniqueItems": True}),
        closed(a={"$ref": "https://example.org/a.json"}),
        closed(a={"type": "str", "required": True}),
        closed(a={"allOf": [{"anyOf": [{}, {}]}] * 20}),
        {"type": "string"},
        False,
    ]
    options = dialect(calls, "answer") | {"choice": "required", "several": False}
    tools = [tool(f"t{i}", schema, strict=False) for i, schema in enumerate(unusual * 6)]
    for reply in replies(driver, tools=tools, **options):
        [(_, arguments)] = reply["calls"]
        assert isinstance(json.loads(arguments), dict)
    for schema in unusual:
        with pytest.raises(Refused, match="^the schema of the strict tool 't' cannot be enforced: "):
            driver.ask(tools=[tool("t", schema)], **options)


def test_what_a_dialect_cannot_spell_is_refused(driver):
    with pytest.raises(Refused, match="cannot spell 'a</parameter>'"):
        driver.ask(tools=[tool("t", closed(a={"const": "a</parameter>"}))], calls="xml_parameters")
    with pytest.raises(Refused, match="no known way to write one"):
        driver.ask(tools=TOOLS, choice="required")
