#!/usr/bin/env python3
"""Runs the checks of one GPU back end side by side, for a machine that is rented by the minute.

Prints a line as each check ends, and exits with 1 unless all passed. It needs no toolchain and no network.
The comparisons of logits need torch and transformers.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_checks import Check, Setup, Verdict, all_checks

ROOT = Path(__file__).resolve().parent.parent
POLL_SECONDS = 0.05


class Outcome(NamedTuple):
    check: Check
    verdict: Verdict
    seconds: float = 0
    output: str = ""


class Run:
    """A check's process, in a group of its own so that its children end with it."""

    def __init__(self, check: Check) -> None:
        self.check = check
        self.started = time.monotonic()
        self._stdout, self._stderr = (tempfile.TemporaryFile("w+", errors="replace") for _ in range(2))
        self._process = subprocess.Popen(
            check.command,
            env={**os.environ, **check.variables},
            stdin=subprocess.DEVNULL,
            stdout=self._stdout,
            stderr=self._stderr,
            process_group=0,
        )

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def finish(self) -> Outcome:
        """Kills what still runs."""
        status = self._process.poll()
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        with self._stdout, self._stderr:
            self._stdout.seek(0)
            self._stderr.seek(0)
            stdout, stderr = self._stdout.read(), self._stderr.read()
        verdict = self._verdict(status, stdout)
        return Outcome(self.check, verdict, time.monotonic() - self.started, stdout + stderr)

    def _verdict(self, status: int | None, stdout: str) -> Verdict:
        if status != 0:
            return Verdict(False, "out of time" if status is None else f"exit status {status}")
        try:
            return self.check.judge(stdout)
        except (LookupError, TypeError, ValueError) as error:
            return Verdict(False, f"unexpected output: {error!r}")


def run_checks(checks: Sequence[Check], jobs: int, seconds_each: float, seconds: float) -> Iterator[Outcome]:
    """Starts them in order, as their shares of the card allow."""
    deadline = time.monotonic() + seconds
    waiting = deque(checks)
    running: list[Run] = []
    try:
        while running or (waiting and time.monotonic() < deadline):
            now = time.monotonic()
            for run in running.copy():
                if run.has_ended() or now > min(run.started + seconds_each, deadline):
                    running.remove(run)
                    yield run.finish()
            free = 1 - sum(run.check.share for run in running)
            if waiting and now < deadline and len(running) < jobs and waiting[0].share <= free:
                check = waiting.popleft()
                try:
                    running.append(Run(check))
                except OSError as error:
                    yield Outcome(check, Verdict(False, f"{check.command[0]}: {error.strerror}"))
            else:
                time.sleep(POLL_SECONDS)
    finally:
        for run in running:
            run.finish()
    for check in waiting:
        yield Outcome(check, Verdict(False, "not begun"))


def device_name(setup: Setup) -> str:
    try:
        listed = subprocess.run([setup.program, "devices", "--json"], check=True, stdout=subprocess.PIPE)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"cannot list the devices: {error}") from None
    for device in json.loads(listed.stdout):
        if device["id"].startswith(setup.device):
            return str(device["name"])
    raise SystemExit(f"there is no {setup.device} device; `{setup.program} devices` says why")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cuda", "vulkan"])
    parser.add_argument(
        "--only", type=re.compile, default="", metavar="REGEX", help="the checks that it is found in"
    )
    parser.add_argument("--list", action="store_true", help="print the checks, and run none")
    parser.add_argument("--programs", type=Path, default=ROOT / "build", help="a build folder or a bundle")
    parser.add_argument("--configs", type=Path, default=ROOT / "bench/configs", metavar="FOLDER")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="default: the cores")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="for all checks together")
    parser.add_argument("--seconds-each", type=float, default=600, help="default: %(default)s")
    parser.add_argument("--log", type=Path, default=ROOT / "build/gpu_checks.log", help="gets all output")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    return options


def main() -> int:
    options = parse_options()
    setup = Setup(options.device, options.programs, options.configs)
    checks = [check for check in all_checks(setup) if options.only.search(check.name)]
    if not checks:
        raise SystemExit(f"no check has '{options.only.pattern}' in its name; --list shows them")
    if options.list:
        print(*(check.name for check in checks), sep="\n")
        return 0
    print(device_name(setup), flush=True)
    passed = 0
    options.log.parent.mkdir(parents=True, exist_ok=True)
    with options.log.open("w") as log:
        for check, verdict, seconds, output in run_checks(
            checks, options.jobs, options.seconds_each, options.seconds
        ):
            passed += verdict.passed
            line = (
                f"{'ok' if verdict.passed else 'FAILED':6} {seconds:4.0f} s  {check.name}: {verdict.figures}"
            )
            print(line, flush=True)
            print(line, " ".join(check.command), output, sep="\n", file=log, flush=True)
    print(f"{passed} of {len(checks)} passed; their output is in {options.log}")
    return 0 if passed == len(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
