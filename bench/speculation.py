"""Times speculation on the CPU with a real model: where it should gain, and where it cannot.

    ./dev exec python bench/speculation.py [--model MODEL] [--runs N] [SCORIA FLAGS]

It runs on one thread and counts the process's CPU time, so a busy machine disturbs it little.
"""

import argparse
import json
import resource
import subprocess
from typing import Any

from program import PROGRAM

FILE = '''\
import csv
from pathlib import Path


def load_items(path):
    """Read the stock list from a CSV file."""
    with Path(path).open(newline="") as source:
        return [dict(row) for row in csv.DictReader(source)]


def total_value(items):
    """Add up the price of everything in stock."""
    total = 0.0
    for item in items:
        total += float(item["price"]) * int(item["count"])
    return round(total, 2)


def running_low(items, limit=5):
    """Name the items that should be ordered again."""
    return sorted(item["name"] for item in items if int(item["count"]) < limit)


def main():
    items = load_items("stock.csv")
    print(f"The stock is worth {total_value(items)}")
    for name in running_low(items):
        print(f"Order more of {name}")
'''

TASKS = {
    "rewrite a file": f"```python\n{FILE}```\n\nRewrite this file with `load_items` renamed to `read_items`.",
    "write a story": "Write a long story about a lighthouse keeper who finds a map.",
}


def timed(flags: list[str]) -> tuple[float, Any]:
    """The CPU seconds of one `scoria generate`, and its reply."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [str(PROGRAM), "generate", "--json", "--verbose=false", "--device=cpu", "--threads=1", *flags]
    reply = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, reply


def compare(name: str, flags: list[str], drafter: list[str], runs: int) -> None:
    """Prints a row. Each time is the least of its runs, which take turns."""
    variants = {
        "load": ["--max-tokens=1", "--prompt=."],
        "prompt": ["--max-tokens=1"],
        "plain": [],
        "drafted": drafter,
    }
    variants["drafter's load"] = variants["load"] + drafter
    seconds = dict.fromkeys(variants, float("inf"))
    replies = {}
    for _ in range(runs):
        for variant, more in variants.items():
            spent, replies[variant] = timed(flags + more)
            seconds[variant] = min(seconds[variant], spent)
    reply = replies["drafted"]
    if reply["tokens"] != replies["plain"]["tokens"]:
        raise SystemExit(f"{name}: speculation changed the reply")
    plain = seconds["plain"] - seconds["load"]
    drafted = seconds["drafted"] - seconds["drafter's load"]
    prompt = seconds["prompt"] - seconds["load"]
    print(
        f"{name:<16}{reply['generation_tokens']:>7}{reply['accepted_draft_tokens']:>10}{reply['draft_tokens']:>9}"
        f"{plain:>9.2f}{drafted:>11.2f}{plain / drafted:>9.2f}{(plain - prompt) / (drafted - prompt):>10.2f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--draft-model", help="in place of prompt lookup")
    parser.add_argument("--runs", type=int, default=3)
    arguments, flags = parser.parse_known_args()
    drafter = [f"--draft-model={arguments.draft_model}"] if arguments.draft_model else ["--prompt-lookup"]
    print("task             tokens  accepted  drafted  plain s  drafted s  request  decoding")
    for name, prompt in TASKS.items():
        compare(
            name,
            [f"--model={arguments.model}", "--max-tokens=256", f"--prompt={prompt}", *flags],
            drafter,
            arguments.runs,
        )


if __name__ == "__main__":
    main()
