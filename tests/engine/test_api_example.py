"""The example of docs/api.md, on a real model."""

import subprocess


def test_the_example_answers(build, real_model):
    run = subprocess.run(
        [build / "tests/api_example", real_model], capture_output=True, text=True, timeout=300
    )
    assert run.returncode == 0, run.stderr
    assert "Paris" in run.stdout
    assert "<|im_end|>" not in run.stdout


def test_the_example_reports_a_missing_model(build, tmp_path):
    run = subprocess.run([build / "tests/api_example", tmp_path / "absent"], capture_output=True, text=True)
    assert run.returncode == 1
    assert "absent" in run.stderr
    assert run.stderr.count("\n") == 1
