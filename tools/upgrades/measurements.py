"""Logits, speed and memory of one model on one device, before and after."""

import json
import random
import subprocess
import tempfile
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from upgrades.trees import Tree

TOKENS = random.Random(0).choices(range(256), k=70)  # two pages and a part
CANVASES = [TOKENS[:40], TOKENS[30:]]  # that a diffusion model then takes
# Each role and each of these formats has kernels of its own.
CASES = {
    f"{weights} {role}": {"role": role, "chunk": chunk, "quantization": quantization}
    for weights, quantization in (("bf16", None), ("4-bit", {"bits": 4}), ("8-bit", {"bits": 8}))
    for role, chunk in (("prompt", 45), ("generated", 1))
}
FIGURES = ("prompt_tps", "generation_tps", "peak_memory_gb")

# The logits of a case, or why there are none.
Outcome = bytes | str


def logits(tree: Tree, model: Path, device: str) -> dict[str, Outcome]:
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder) / name for name in CASES}
        common: dict[str, Any] = {"model": str(model), "device": device, "tokens": TOKENS}
        if "canvas_length" in json.loads((model / "config.json").read_text()):
            common |= {"canvases": CANVASES, "temperature": 0.8}
        jobs = "".join(
            json.dumps(common | CASES[name] | {"output": str(path), "canvas_output": f"{path}.canvas"}) + "\n"
            for name, path in files.items()
        )
        run = subprocess.run([tree.model_logits], input=jobs, stdout=subprocess.PIPE, text=True)
        outcomes: dict[str, Outcome] = dict.fromkeys(
            CASES, f"model_logits ended with status {run.returncode}"
        )
        for name, line in zip(CASES, run.stdout.splitlines(), strict=False):
            outcomes[name] = "".join(json.loads(line).values()) or b"".join(
                path.read_bytes() for path in sorted(Path(folder).glob(f"{name}*"))
            )
        return outcomes


@dataclass(frozen=True)
class Verdict:
    passed: bool
    text: str


def judge_logits(before: dict[str, Outcome], after: dict[str, Outcome]) -> Verdict:
    """Cases that did not run before have nothing to be compared with."""
    changed = []
    largest = 0.0
    ran = {name: old for name, old in before.items() if isinstance(old, bytes)}
    if not ran:
        return Verdict(True, f"not compared: {next(iter(before.values()))!s}")
    for name, old in ran.items():
        new = after[name]
        if isinstance(new, str):
            return Verdict(False, f"FAILS NOW ({name}): {new}")
        if len(new) != len(old):
            return Verdict(False, f"DIFFERENT ({name}): {len(new) // 4} logits, not {len(old) // 4}")
        if new != old:
            changed.append(name)
            gaps = (abs(a - b) for a, b in zip(array("f", old), array("f", new), strict=True) if a != b)
            largest = max([largest, *(gap if gap == gap else float("inf") for gap in gaps)])
    if changed:
        cases = "every case" if len(changed) == len(before) else ", ".join(changed)
        return Verdict(False, f"DIFFERENT by up to {largest:.1e} in {cases}")
    return Verdict(
        True, "identical" + ("" if len(ran) == len(before) else f" in the {len(ran)} cases that ran")
    )


@dataclass(frozen=True)
class Movement:
    before: float
    after: float
    is_noise: bool  # the trials of the two sides overlap

    def __str__(self) -> str:
        return f"{'~' if self.is_noise else ''}{self.after / self.before - 1:+.1%}"


def movement(before: Sequence[float], after: Sequence[float]) -> Movement:
    overlap = min(before) <= max(after) and min(after) <= max(before)
    return Movement(median(before), median(after), overlap and median(before) != median(after))


def benchmark(before: Tree, after: Tree, model: Path, device: str) -> dict[str, Movement]:
    """In the order before, after, after, before, so that a machine's drift falls on both alike."""
    flags = ["--model", model, "--device", device, "--random-weights", "--q-bits", 4]
    flags += ["-p", 128, "-g", 32, "-n", 3]
    trials: dict[Tree, list[dict[str, Any]]] = {before: [], after: []}
    for tree in (before, after, after, before):
        trials[tree] += json.loads(tree.output("benchmark", *flags, "--json"))["trials"]
    return {
        figure: movement(*([trial[figure] for trial in trials[tree]] for tree in (before, after)))
        for figure in FIGURES
    }
