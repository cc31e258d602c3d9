"""Times masks and compiling with a vocabulary as large as Qwen3's. See docs/structured-output.md."""

import json
import statistics

from text.grammar.driven import Driver, tool
from text.grammar.schemas import Meeting, Person, closed, text
from text.tokenizer.benchmark import BUILD, LIBRARY, trained
from text.tokenizer.families import qwen

ROUNDS = 5
PROSE = (LIBRARY / "pydoc_data" / "topics.py").read_text()[3000:]
WORDS = " ".join(PROSE.split())
CODE = (LIBRARY / "heapq.py").read_text()[6000:12000]


def many_tools(strict):
    """About 100 kB, with a different bound or list wherever there is one, so that little is shared."""
    tools = []
    while sum(len(one["parameters"]) for one in tools) < 100_000:
        i = len(tools)
        schema = closed(
            path=text(maxLength=4096 + i, description=WORDS[100 * i : 100 * i + 200]),
            content=text(description=WORDS[:150]),
            line={"type": "integer", "minimum": 1, "maximum": 1000 + i},
            ratio={"type": "number", "minimum": 0, "maximum": 1 + i},
            mode={"enum": [f"mode_{i}_{k}" for k in range(5)]},
            ticket=text(pattern=f"^T{i}-[0-9a-f]{{4,12}}$"),
            edits={"type": "array", "items": closed(old=text(), new=text(), at=text(format="date-time"))},
        )
        tools.append(tool(f"tool_{i}", schema | {"required": ["content"]}, strict))
    return tools


def workloads():
    def array(schema, values):
        return {
            "schema": closed(items={"type": "array", "items": schema}) | {"$defs": schema.pop("$defs", {})}
        }, json.dumps({"items": values}, indent=2)

    home = {"street": "221 Baker Street", "postcode": "12345-6789"}
    people = [{"name": WORDS[9 * i : 9 * i + 14], "age": i, "home": home, "colour": "red"} for i in range(20)]
    meeting = {"day": "2024-02-29", "start": "2024-12-31T23:59:59Z", "length": "PT1H30M"}
    parameter = f"<parameter=content>\n{CODE}\n</parameter>\n"
    call = f"<tool_call>\n<function=tool_7>\n{parameter}</function>\n</tool_call>"
    return {
        "any object": ({"schema": {"type": "object"}}, json.dumps({"people": people}, indent=2)),
        "one record": ({"schema": Person.model_json_schema()}, json.dumps(people[1], indent=2)),
        "20 records": array(Person.model_json_schema(), people),
        "dates and times": array(Meeting.model_json_schema(), [meeting] * 10),
        "long string": ({"schema": text(maxLength=100_000)}, json.dumps(PROSE[:6000])),
        "short strings": array(text(maxLength=80), [WORDS[70 * i : 70 * i + 70] for i in range(40)]),
        "counted pattern": (
            {"schema": text(pattern="^[a-zA-Z ]+$", maxLength=200)},
            json.dumps("the quick brown fox " * 9),
        ),
        "repeats in a pattern": (
            {"schema": text(pattern="^[a-z]+( [a-z]+){0,50}$")},
            json.dumps("the quick brown fox " * 9 + "jumps"),
        ),
        "text, then a call": ({"tools": many_tools(True), "calls": "xml_parameters"}, WORDS[:2000] + call),
    }


def main():
    with Driver(BUILD, trained(qwen, 151_643), "<|endoftext|>") as driver:
        print(f"index: {driver.ask({})['index_us'] / 1000:.0f} ms")
        for name, (options, reply) in workloads().items():
            result = driver.ask(texts=[reply] * ROUNDS, **options)
            assert all(result["accepted"]), name
            # Each round starts with nothing kept.
            times = [statistics.median(rounds) for rounds in zip(*result["token_us"], strict=True)]
            print(
                f"{name}: {len(times)} tokens; median {statistics.median(times):.1f} us, "
                f"mean {statistics.mean(times):.1f} us, slowest {max(times):.0f} us"
            )
        for strict in [True, False]:
            for calls in ["tagged_json", "xml_parameters", "pythonic"]:
                options = {"tools": many_tools(strict), "calls": calls, "choice": "required", "texts": [""]}
                results = [driver.ask(**options) for _ in range(ROUNDS)]
                time = statistics.median(
                    result["compile_us"] + result["token_us"][0][0] for result in results
                )
                print(f"100 kB of tools, strict={strict}, {calls}: {time / 1000:.0f} ms to the first mask")


if __name__ == "__main__":
    main()
