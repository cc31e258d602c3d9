"""The runner of tools/check_gpu.py on small scripts, and its checks on small models."""

import json
import os
import sys
from fractions import Fraction

import pytest
from check_gpu import run_checks
from gpu_checks import Check, Setup, Verdict, all_checks, some_tests_ran
from support import tiny_model

FOREVER = float("inf")


def script(name, source, share=Fraction(1, 4), judge=lambda output: Verdict(True, output.strip())):
    return Check(name, [sys.executable, "-c", source], judge, share)


def verdicts(checks, jobs=4, seconds_each=FOREVER, seconds=FOREVER):
    return {
        outcome.check.name: outcome.verdict for outcome in run_checks(checks, jobs, seconds_each, seconds)
    }


def test_a_failure_names_its_cause_and_stops_no_other_check():
    assert verdicts(
        [
            script("status", "raise SystemExit(3)"),
            Check("missing", ["no-such-program"], some_tests_ran, Fraction(1)),
            script("garbled", "print('{}')", judge=lambda output: json.loads(output)["speed"]),
            script("skipped", "print('[  PASSED  ] 0 tests.\\n[  SKIPPED ] 7 tests.')", judge=some_tests_ran),
            script("good", "print('[  PASSED  ] 1 test.')", judge=some_tests_ran),
        ]
    ) == {
        "status": (False, "exit status 3"),
        "missing": (False, "no-such-program: No such file or directory"),
        "garbled": (False, "unexpected output: KeyError('speed')"),
        "skipped": (False, "0 passed, 7 skipped"),
        "good": (True, "1 passed, 0 skipped"),
    }


def test_checks_run_together_unless_one_needs_the_whole_card(tmp_path):
    pipe, done = tmp_path / "pipe", tmp_path / "done"
    os.mkfifo(pipe)  # neither end opens without the other
    checks = [
        script("reader", f"import time; open('{pipe}').read(); time.sleep(0.3); open('{done}', 'w')"),
        script("writer", f"open('{pipe}', 'w')"),
        script("alone", f"import os; print(os.path.exists('{done}'))", Fraction(1)),
    ]
    assert verdicts(checks, seconds_each=120)["alone"] == (True, "True")


def test_a_check_that_hangs_is_ended():
    hang = "import signal; signal.pause()"
    checks = [script("first", hang), script("second", hang)]
    out_of_time = (False, "out of time")
    assert verdicts(checks, jobs=1, seconds_each=0.1) == {"first": out_of_time, "second": out_of_time}
    assert verdicts(checks, jobs=1, seconds=1) == {"first": out_of_time, "second": (False, "not begun")}


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("full size: qwen3-0.6b 8-bit", "GB"),
        ("time: forced acceptance of 70%", "times plain decoding"),
        ("time: a step of 4 tokens", "plain steps"),
    ],
)
def test_the_program_takes_the_flags_and_gives_the_figures(build, tmp_path, name, figures):
    config = tiny_model.CONFIG | {"max_position_embeddings": 8192}
    for model in ("qwen3-0.6b", "qwen3-8b"):
        (tmp_path / f"{model}.json").write_text(json.dumps(config))
    (check,) = (check for check in all_checks(Setup("cpu", build, tmp_path)) if check.name == name)
    assert verdicts([check])[name].figures.endswith(figures)
