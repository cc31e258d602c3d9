"""What a schema's grammar writes, accepts and refuses, against `jsonschema` and `re`."""

import collections
import itertools
import json
import random
import re

import pytest
from support.program import Program
from support.server import Server
from text.grammar.driven import Refused, validator
from text.grammar.schemas import ALL, closed, text

SAMPLES = 20


def test_sampled_outputs_validate_and_finish(driver):
    assert len(ALL) * SAMPLES >= 1000
    finished = 0
    for seed, (schema, _) in enumerate(ALL.values()):
        for sample in driver.ask(schema, samples=SAMPLES, checked=2, seed=seed, max_tokens=500)["samples"]:
            if sample["ended"]:
                validator(schema).validate(json.loads(sample["text"]))
                finished += 1
    print(f"{finished} of {len(ALL) * SAMPLES} finished")
    assert finished >= 0.9 * len(ALL) * SAMPLES


@pytest.mark.parametrize("name", ALL)
def test_valid_values_are_accepted(driver, name):
    schema, values = ALL[name]
    styles = [{}, {"indent": 4}, {"separators": (",", ":")}]
    for value in values:
        validator(schema).validate(value)
    texts = [json.dumps(value, ensure_ascii=False, **style) for value in values for style in styles]
    assert driver.accepted(texts, schema) == texts


def test_escapes_count_as_one_character(driver):
    good = [r'"\u0041\/"', r'"\ud83d\uDE00\t"', '"é😀"']
    bad = [r'"\ud83dx"', r'"\ude00x"', '"a\n"', r'"\x41a"', '"é"', r'"\u0041bc"']
    assert driver.accepted(good + bad, text(minLength=2, maxLength=2)) == good


def test_whitespace_and_digits_are_bounded(driver):
    good = ["[\n" + " " * 40 + "1]", "[" + "9" * 19 + "." + "9" * 20 + "]"]
    bad = [
        "[\n" + " " * 41 + "1]",
        "[\n\n\n1]",
        "[1] ",
        "[" + "9" * 20 + "]",
        "[0." + "9" * 21 + "]",
        "[1e100]",
    ]
    assert driver.accepted(good + bad, {"items": {"type": "number"}}) == good


def test_a_limit_is_kept_after_a_long_stretch(driver):
    texts = [json.dumps("x" * length) for length in [999, 1000, 1001]]
    assert driver.accepted(texts, text(maxLength=1000)) == texts[:2]


def test_deep_ambiguity_is_not_exponential(driver):
    branches = [closed(inner={"$ref": "#"}, **{key: {"const": 0}}) for key in "abc"]
    value = None
    for depth in range(100):
        value = {"inner": value, "abc"[depth % 3]: 0}
    assert driver.accepted([json.dumps(value)], {"anyOf": [*branches, {"type": "null"}]})


def test_numbers_agree_with_jsonschema(driver):
    rng = random.Random(0)
    points = [-100, -12.5, -10, -1, -0.25, 0, 0.05, 0.5, 1, 9, 10, 10.75, 99, 101]
    numbers = sorted({round(point + step, 4) for point in points for step in [0, 1, -1, 0.25, 0.001, -0.001]})
    for _ in range(150):
        schema = {"type": rng.choice(["integer", "number"])}
        for keyword in rng.sample(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], 2):
            schema[keyword] = rng.choice(points)
        if rng.random() < 0.3:
            schema["multipleOf"] = rng.choice([2, 3, 10, 0.5, 0.25])
        texts = [json.dumps(int(number) if number == int(number) else number) for number in numbers]
        expected = [number for number in texts if validator(schema).is_valid(json.loads(number))]
        try:
            assert driver.accepted(texts, schema) == expected, schema
        except Refused:
            assert not expected, schema
            continue
        for sample in driver.ask(schema, samples=5)["samples"]:
            validator(schema).validate(json.loads(sample["text"]))


def random_pattern(rng, depth):
    if depth == 0:
        return rng.choice(["a", "b", "c", ".", "[ab]", "[^a]", "(?:^)", "(?:$)", "(?:)"])
    first, second = random_pattern(rng, depth - 1), random_pattern(rng, rng.randrange(depth))
    repeat = rng.choice(["*", "+", "?", "{2}", "{1,2}", "{2,}", "*?"])
    forms = [first + second] * 3 + [f"({first}){repeat}"] * 2
    return rng.choice([*forms, f"({first}|{second})", f"(?={second}){first}", f"(?!{second}){first}"])


def test_patterns_agree_with_re(driver):
    rng = random.Random(0)
    words = ["".join(word) for length in range(5) for word in itertools.product("abc", repeat=length)]
    compared = 0
    for _ in range(500):
        pattern = rng.choice(["{}", "^{}$"]).format(random_pattern(rng, 3))
        shortest, longest = rng.choice([(0, 9), (2, 3), (4, 4)])
        expected = [json.dumps(w) for w in words if re.search(pattern, w) and shortest <= len(w) <= longest]
        schema = text(pattern=pattern, minLength=shortest, maxLength=longest)
        try:
            assert driver.accepted([json.dumps(word) for word in words], schema) == expected, pattern
            compared += 1
        except Refused as error:
            assert "nest deeper" in str(error) or not expected, pattern
    assert compared > 200


@pytest.mark.parametrize(
    "pattern", ["^[ab]{2,3}$", "^a{2,}$", "^a|b{2}$", "^(ab){2}$", "^ab{2}$", r"^a\}$", r"^\{{2}$"]
)
def test_counts_in_patterns(driver, pattern):
    words = ["".join(word) for length in range(5) for word in itertools.product("ab{}", repeat=length)]
    expected = [json.dumps(word) for word in words if re.search(pattern, word)]
    assert driver.accepted([json.dumps(word) for word in words], text(pattern=pattern)) == expected


def test_unicode_categories(driver):
    texts = ['"Éß"', '"A日"', '"éß"', '"A1"']
    assert driver.accepted(texts, text(pattern=r"^\p{Lu}\p{L}$")) == texts[:2]


def doubling(levels):
    definitions = {f"d{i}": {"allOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 2} for i in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{levels}": {}}}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (closed(a={"items": {"if": {}}}), "'if' at '#/properties/a/items': this keyword is not supported"),
        (closed(a={"not": text()}), "'not' at '#/properties/a'"),
        ({"dependentRequired": {}}, "'dependentRequired' at '#'"),
        ({"items": text(), "uniqueItems": True}, "'uniqueItems' at '#': it needs items from an enum"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "'oneOf' at '#': a value may fit two"),
        ({"oneOf": [closed(a=text()), {"type": "object"}]}, "'oneOf' at '#'"),
        ({"type": "object", "minProperties": 2}, "'minProperties'"),
        ({"multipleOf": 1001}, "'multipleOf' at '#': expected at most 1000"),
        (text(format="regex"), "'format' at '#': 'regex' is not supported"),
        (closed(a=text(pattern=r"(a)\1")), "'pattern' at '#/properties/a': it has \\1, a backreference"),
        (text(pattern="(?<=a)b"), "a lookbehind"),
        (text(pattern=r"\bword"), "a word boundary"),
        (text(pattern="[a"), "unfinished"),
        (text(pattern="(" * 100), "nested deeper than 64"),
        (text(pattern="^[ab]*a[ab]{30}$"), "'pattern' at '#': "),
        (text(pattern="((a{999}){999}){999}"), "more than the limit"),
        ({"$ref": "other.json"}, "'$ref' at '#': 'other.json' is not a path"),
        ({"anyOf": [{"$ref": "#"}]}, "form a loop"),
        (
            {"anyOf": [closed(a=text(maxLength=length)) for length in range(17)]},
            "17 kinds of string for the value at '#/a'; the limit is 16",
        ),
        ({"items": {"anyOf": [closed(a={"const": i}) for i in range(257)]}}, "257 alternatives"),
        (doubling(30), "more than the limit"),
        ({"allOf": [{"anyOf": [{}, {}]}] * 20}, "'anyOf' at '#/allOf/14': it makes more than the limit"),
        ({"type": "text"}, "'type' at '#': 'text' is not a type"),
        ({"required": True}, "'required' at '#': expected a list of names"),
        (closed(again={"$ref": "#"}), "no value fits it"),
        (text(pattern="^(ab)*$", minLength=3, maxLength=3), "no value fits it"),
        ({"type": "integer", "enum": ["a"]}, "no value fits it"),
        ("[]", "it is a JSON array"),
        ("{", "it is not valid JSON"),
        ("[" * 200, "nests deeper"),
        (text(description="x" * 2**20), "the limit is 1048576"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_refusals_name_their_cause(driver, schema, message):
    with pytest.raises(Refused, match="^json_schema cannot be enforced: .*" + re.escape(message)):
        driver.ask(schema)


def prompt_for(schema):
    return f"Write one short JSON value that fits this schema: {json.dumps(schema)[:400]}"


def generate(build, tmp_path, model, schema, *others):
    arguments = ["--model", model, "--device", "cpu", "-p", prompt_for(schema), *others]
    return Program(build / "bin/scoria", tmp_path).json("generate", *arguments)


def test_the_command_line_takes_a_schema(build, tmp_path, real_model):
    schema = closed(city=text(maxLength=12), size={"enum": ["small", "large"]})
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    reply = generate(build, tmp_path, real_model, schema, "--json-schema", f"@{tmp_path}/schema.json")
    validator(schema).validate(json.loads(reply["text"]))
    program = Program(build / "bin/scoria", tmp_path)
    assert "'if' at '#'" in program.error(
        "generate", "--model", real_model, "--json-schema", '{"if": {}}', status=2
    )


@pytest.mark.slow
def test_a_real_model_keeps_to_the_schemas(build, tmp_path, real_model):
    unfinished = collections.Counter()
    flags = ["--model", real_model, "--device", "cpu", "--max-context", 1024]
    with Server(Program(build / "bin/scoria", tmp_path), *flags) as server:
        for name, (schema, _) in ALL.items():
            request = {
                "messages": [{"role": "user", "content": prompt_for(schema)}],
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "value", "schema": schema},
                },
                "max_tokens": 300,
                "temperature": 0.7,
                "seed": 0,
                "n": SAMPLES,
            }
            for choice in server.json("/v1/chat/completions", request)["choices"]:
                if choice["finish_reason"] == "length":
                    unfinished[name] += 1
                else:
                    validator(schema).validate(json.loads(choice["message"]["content"]))
    print(f"{unfinished.total()} of {len(ALL) * SAMPLES} did not finish: {unfinished}")
    assert unfinished.total() <= 0.1 * len(ALL) * SAMPLES
