"""The language, feature by feature and at random, against jinja2 as transformers sets it up."""

import random
from pathlib import Path

import pytest
from support.templates import compare

VARIABLES = {
    "text": "héllo wörld 🎉",
    "numbers": [3, 1, 2, 1],
    "user": {"name": "Ada", "age": 36},
    "people": [
        {"name": "bo", "age": 41, "pet": {"kind": "cat"}},
        {"name": "Cy", "age": 7},
        {"name": "Al", "age": 41},
    ],
    "nested": {"z": [1, 2.5, None, {"é": True}], "items": [], "update": {}},
}


def compare_sources(build, sources, variables=VARIABLES):
    return compare(build, [{"source": source, "variables": variables} for source in sources])


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_listed_cases(build):
    lines = (Path(__file__).parent / "language_cases.txt").read_text().split("\n")
    cases = [line.replace("⏎", "\n") for line in lines if line and not line.startswith("#")]
    assert compare_sources(build, cases) > len(cases) / 2


def test_whitespace_control(build):
    rng = random.Random(1)

    def space():
        return "".join(
            rng.choices([" ", "  ", "\t", "\n", "\n", "\r\n", "\r", "\u00a0", "a"], k=rng.randint(0, 3))
        )

    def tag(body, brace="%"):
        left, right = rng.choices(["", "", "-", "+"], k=2)
        return f"{space()}{{{brace}{left} {body} {right}{brace}}}{space()}"

    def piece():
        return rng.choice(
            [
                lambda: tag("comment", "#"),
                lambda: tag("set x = 1"),
                lambda: f"{space()}{{{{{rng.choice(['', '-', '+'])} 1 {rng.choice(['', '-'])}}}}}{space()}",
                lambda: tag("if true") + piece() + tag("endif"),
                lambda: f"{{% raw {rng.choice(['', '-'])}%}}{space()}{{{{ x }}}}" + tag("endraw"),
            ]
        )()

    sources = ["".join(piece() for _ in range(3)) for _ in range(1000)]
    assert compare_sources(build, sources) == len(sources)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_random_expressions(build):
    rng = random.Random(1)
    # No literals: jinja2 folds constant expressions by laxer rules than it runs the others by.
    variables = VARIABLES | dict(zip("abcdefghij", [None, True, 0, 1, 2, -3, 2.5, "", "l", []], strict=True))
    atoms = [*variables, "missing", "(text, d)"]
    operators = "+ - * / // ~ == != < >= in and or".split() + ["not in"]
    suffixes = """
        |length |string |trim |upper |title |list |first |last |join |join(',') |sort |int |float |abs
        |tojson |default(1) |min |sum |dictsort |items|list |reverse|list |unique|list |select|list
        |indent |round [0] [-1] [1:] [::-1] .name ['age'] .split() .strip() .get('name') .count(1)
    """.split()
    tests = "defined none string mapping iterable sequence number odd".split()

    def expression(depth):
        if depth == 0:
            return rng.choice(atoms)
        a, b, c = (expression(rng.randrange(depth)) for _ in range(3))
        return rng.choice(
            [
                f"{a} {rng.choice(operators)} {b}",
                f"({a} {rng.choice(operators)} {b})",
                f"({a}){rng.choice(suffixes)}",
                f"({a}){rng.choice(suffixes)}",
                f"({a} is {rng.choice(tests)})",
                f"(not {a})",
                f"({a} if {b} else {c})",
                f"[{a}, {b}]",
                f"({a})[{b}]",
            ]
        )

    sources = [f"{{{{ {expression(rng.randint(1, 4))} }}}}" for _ in range(4000)]
    assert compare_sources(build, sources, variables) > len(sources) / 3
