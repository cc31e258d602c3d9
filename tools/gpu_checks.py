"""What a GPU must pass beyond the speed matrix: the tests, full-size models, and the limits on time."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple


class Verdict(NamedTuple):
    passed: bool
    figures: str


@dataclass(frozen=True)
class Check:
    name: str
    command: list[str]
    judge: Callable[[str], Verdict]  # reads the standard output of a command that succeeded
    share: Fraction  # of a card of 80 GB; 1 runs alone
    variables: Mapping[str, str] = field(default_factory=dict)


class Setup(NamedTuple):
    device: str  # cuda or vulkan
    programs: Path  # a build folder or a bundle
    configs: Path

    def test_program(self, name: str) -> str:
        return str(self.programs / "tests" / name)

    def config(self, model: str) -> str:
        return str(self.configs / f"{model}.json")

    @property
    def program(self) -> str:
        return str(self.programs / "bin/scoria")

    def scoria(self, command: str, *flags: str) -> list[str]:
        return [self.program, command, f"--device={self.device}", "--random-weights", "--json", *flags]


SMALL, MEDIUM, LARGE, ALONE = Fraction(1, 12), Fraction(1, 4), Fraction(1, 2), Fraction(1)

# A fault in a kernel fails all later tests of its process, so several processes also tell more.
KERNEL_SHARDS = 6
# racecheck logs every access to the host, and runs out of memory on the tests that replay whole models.
RACECHECK_SHARDS = 32
OPERATION_SUITES = (
    "Attention Canvas Elementwise Experts Images Linear QuantizedKv Recurrent Sampler Windows".split()
)
SUITES = ["engine", "speculation", "images", "diffusion", "server"]

FAMILIES = [
    "llama-3.2-1b",
    "qwen3-30b-a3b",
    "lfm2-8b-a1b",
    "gpt-oss-20b",
    "qwen3.6-35b-a3b",
    "gemma-4-e2b",
    "gemma-4-26b-a4b",
]

# A config, its bits (None leaves the config's own formats), and its share.
SHAPES = [
    ("qwen3-0.6b", None, SMALL),
    ("qwen3-0.6b", 8, SMALL),
    ("lfm2.5-1.2b", 8, SMALL),
    ("qwen3.5-2b", None, SMALL),
    ("gemma-4-e2b", None, MEDIUM),
    ("gemma-4-e4b", 4, MEDIUM),
    ("gpt-oss-20b", 8, MEDIUM),
    ("gemma-4-26b-a4b", 4, MEDIUM),
    ("gemma-4-26b-a4b-mixed", None, MEDIUM),
    ("gemma-4-26b-a4b", 8, LARGE),
    ("qwen3.6-27b", 8, LARGE),
    ("qwen3.6-35b-a3b", 8, ALONE),
]

MAX_STEPS_FOR_FOUR_TOKENS = 1.3
MAX_USELESS_DRAFTER_COST = 0.05
MAX_PASS_SECONDS = 0.5  # drivers reset a device that is busy for about two
MAX_DENOISING_MS = {"cuda": 40, "vulkan": 80}


def some_tests_ran(output: str) -> Verdict:
    """A test program succeeds even if every test skips."""
    counts = dict(re.findall(r"^\[ +(PASSED|SKIPPED) +\] (\d+) test", output, re.MULTILINE))
    passed, skipped = (int(counts.get(outcome, 0)) for outcome in ("PASSED", "SKIPPED"))
    return Verdict(passed > 0, f"{passed} passed, {skipped} skipped")


def shards(name: str, command: list[str], count: int = KERNEL_SHARDS) -> Iterator[Check]:
    for shard in range(count):
        variables = {"GTEST_TOTAL_SHARDS": str(count), "GTEST_SHARD_INDEX": str(shard)}
        yield Check(
            f"{name} {shard + 1}/{count}", command, some_tests_ran, min(SMALL, Fraction(1, count)), variables
        )


def tests(setup: Setup) -> Iterator[Check]:
    kernels = [setup.test_program(f"{setup.device}_test"), "--gtest_brief=1"]
    # Vulkan's validation layer belongs to the toolchain.
    yield from shards("tests: kernels", ["env", "SCORIA_TEST_LARGE=1", "SCORIA_VULKAN=validate=0", *kernels])
    for suite in SUITES:
        command = [setup.test_program(f"{suite}_test"), "--gtest_brief=1", f"--gtest_filter=*{setup.device}*"]
        yield Check(f"tests: {suite}", command, some_tests_ran, SMALL)
    if setup.device == "cuda":
        # One test runs out of memory on purpose, which the driver reports as an error.
        sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
        yield from shards("memcheck", [*sanitizer, "--tool=memcheck", *kernels])
        operations = ":".join(f"Cuda/{suite}.*" for suite in OPERATION_SUITES)
        racecheck = [*sanitizer, "--tool=racecheck", *kernels, f"--gtest_filter={operations}-*ChangeNoBits*"]
        yield from shards("racecheck", racecheck, RACECHECK_SHARDS)


def worst_divergence(output: str) -> Verdict:
    rows = [line.split() for line in output.splitlines() if line.endswith("  ok")]
    return Verdict(True, f"mean KL at most {max(float(row[2]) for row in rows):.1e}")


def comparisons(setup: Setup) -> Iterator[Check]:
    tool = [sys.executable, str(Path(__file__).with_name("compare_logits.py"))]
    tool += [f"--device={setup.device}", f"--program={setup.test_program('model_logits')}"]
    yield Check("logits: qwen3-0.6b", [*tool, setup.config("qwen3-0.6b")], worst_divergence, MEDIUM)
    for model in FAMILIES:
        command = [*tool, "--few-layers", "--tokens=1280", setup.config(model)]  # past the longest window
        yield Check(f"logits: {model}, few layers", command, worst_divergence, MEDIUM)


def reported_memory(output: str) -> Verdict:
    (report,) = json.loads(output)
    return Verdict(report["output_was_coherent"], f"{report['peak_mem_gb']:.2f} GB")


def full_sizes(setup: Setup) -> Iterator[Check]:
    for model, bits, share in SHAPES:
        flags = ["--no-compare", "--prompt-tokens=4096", "--max-tokens=128"]
        flags += [f"--q-bits={bits}"] if bits else []
        command = setup.scoria("report", *flags, "--models", setup.config(model))
        yield Check(f"full size: {model}" + (f" {bits}-bit" if bits else ""), command, reported_memory, share)


def speedup(output: str) -> float:
    report = json.loads(output)
    return float(report["generation_tps"] / report["speculation"]["plain_generation_tps"])


def gains(output: str) -> Verdict:
    return Verdict(speedup(output) > 1, f"{speedup(output):.2f} times plain decoding")


def costs_little(output: str) -> Verdict:
    cost = 1 - speedup(output)
    return Verdict(cost < MAX_USELESS_DRAFTER_COST, f"{cost:.1%} slower")


def verifies_cheaply(output: str) -> Verdict:
    steps = json.loads(output)["speculation"]["step_cost"]
    return Verdict(steps <= MAX_STEPS_FOR_FOUR_TOKENS, f"{steps:.2f} plain steps")


def has_short_passes(output: str) -> Verdict:
    report = json.loads(output)
    seconds = report["longest_pass_seconds"]
    figures = (
        f"{seconds:.3f} s at most, {report['prompt_tps']:,.0f} tokens/s, {report['peak_memory_gb']:.2f} GB"
    )
    return Verdict(seconds <= MAX_PASS_SECONDS, figures)


def timings(setup: Setup) -> Iterator[Check]:
    def timed(name: str, model: str, flags: str, judge: Callable[[str], Verdict]) -> Check:
        command = setup.scoria("benchmark", f"--model={setup.config(model)}", *flags.split())
        return Check(f"time: {name}", command, judge, ALONE)

    def denoises_quickly(output: str) -> Verdict:
        milliseconds = json.loads(output)["denoising"]["step_ms"]
        return Verdict(milliseconds < MAX_DENOISING_MS[setup.device], f"{milliseconds:.1f} ms")

    forced = "--q-bits 4 -p 512 -g 256 -n 2 --forced-acceptance"
    yield timed("forced acceptance of 70%", "qwen3-8b", f"{forced} 0.7", gains)
    yield timed("a useless drafter", "qwen3-8b", f"{forced} 0", costs_little)
    yield timed(
        "a step of 4 tokens",
        "qwen3-8b",
        f"{forced} 0 --fixed-draft-length --num-draft-tokens 3",
        verifies_cheaply,
    )
    yield timed(
        "a denoising step",
        "diffusiongemma-26b-a4b",
        "-p 512 -g 256 -n 2 --max-denoising-steps 8",
        denoises_quickly,
    )
    yield timed("passes of a long prompt", "gpt-oss-20b", "--q-bits 8 -p 128000 -g 8 -n 1", has_short_passes)


def all_checks(setup: Setup) -> list[Check]:
    return [*tests(setup), *comparisons(setup), *full_sizes(setup), *timings(setup)]
