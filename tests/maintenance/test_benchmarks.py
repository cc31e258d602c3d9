"""The manual's speeds are the recorded ones, and the matrix covers this machine."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def matrix(*arguments):
    command = [sys.executable, ROOT / "bench/matrix.py", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_the_tables_and_the_chart_follow_the_record(tmp_path):
    shutil.copy(ROOT / "docs/benchmarks.md", tmp_path)
    matrix("--draw", "--docs", tmp_path)
    for name in ("benchmarks.md", "speed.svg"):
        assert (tmp_path / name).read_text() == (ROOT / "docs" / name).read_text(), (
            "run bench/matrix.py --draw"
        )


def test_rows_can_be_chosen(build):
    rows = matrix("--list", "--scoria", build / "bin/scoria", "--only", "2 threads: Qwen3-0.6B bf16$")
    assert rows and all(row.endswith(", 2 threads: Qwen3-0.6B bf16") for row in rows.splitlines())
