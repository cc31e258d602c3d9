"""./dev compare: its parts, and among the slow tests the whole of it on planted changes."""

import json
import re
from array import array

import pytest
from support import tiny_model
from support.checkout import clone_working_tree, commit, dev
from upgrades import surface, trees
from upgrades.git import ROOT, git
from upgrades.measurements import judge_logits, movement

KINDS = ["family", "back end", "command", "flag", "route", "metric", "unserved metric", "test"]


def floats(*values):
    return array("f", values).tobytes()


def having(**names):
    return {kind: set(names.get(kind.replace(" ", "_"), [])) for kind in KINDS}


@pytest.mark.parametrize(
    ("before", "after", "passed", "text"),
    [
        (floats(1, 2), floats(1, 2), True, "identical"),
        (floats(1, 2), floats(1, 2 + 2**-22), False, "DIFFERENT by up to 2.4e-07 in case"),
        (floats(0.0), floats(-0.0), False, "DIFFERENT by up to 0.0e+00 in case"),
        (floats(1), floats(float("nan")), False, "DIFFERENT by up to inf in case"),
        (floats(1, 2), floats(1), False, "DIFFERENT (case): 1 logits, not 2"),
        (floats(1), "no memory", False, "FAILS NOW (case): no memory"),
        ("unsupported", floats(1), True, "identical in the 1 cases that ran"),
    ],
)
def test_logits_are_judged_by_their_bytes(before, after, passed, text):
    verdict = judge_logits({"other": floats(7), "case": before}, {"other": floats(7), "case": after})
    assert (verdict.passed, verdict.text) == (passed, text)


def test_a_change_within_the_spread_is_marked():
    assert str(movement([100, 110, 90], [105, 112, 104])) == "~+5.0%"
    assert str(movement([100, 101, 99], [80, 81, 79])) == "-20.0%"


def test_only_what_is_gone_is_reported():
    before = having(
        command=["old", "serve"],
        flag=["old --json", "serve --port", "serve --host"],
        metric=["kept", "unwired"],
        unserved_metric=["now_served", "deleted"],
        test=["a.py::test_moved", "a.py::test_twin", "b.py::test_twin"],
    )
    after = having(
        command=["serve", "new"],
        flag=["serve --host", "new --port"],
        metric=["kept", "now_served"],
        unserved_metric=["unwired"],
        test=["c.py::test_moved", "b.py::test_twin"],
    )
    assert surface.disappeared(before, after) == {
        "command": ["old"],
        "flag": ["serve --port"],
        "metric": ["deleted", "unwired"],
        "test": ["a.py::test_twin"],
    }
    assert surface.disappeared(before, before) == {}


def test_the_survey_finds_what_this_build_offers(build, tmp_path):
    tree = trees.Tree(build.parent)
    model = tiny_model.write(tmp_path / "model", tiny_model.files())
    found = surface.survey(tree, model, surface.possible_paths(ROOT), tmp_path)
    assert {"llama", "lfm2_moe"} <= found["family"]
    assert "cpu" in found["back end"]
    assert {"generate", "rm"} <= found["command"]
    assert {"--version", "generate -m", "generate --max-tokens", "serve --no-wipe"} <= found["flag"]
    assert {"GET /", "GET /health", "POST /detokenize", "GET /v1/models/*"} <= found["route"]
    assert not {"POST /health", "GET /proc/meminfo"} & found["route"]
    assert {"scoria_steps_total", "scoria_queue_time_seconds"} <= found["metric"]
    assert "tests/base/base_test.cpp::Floats.NarrowingRoundsTiesToEven" in found["test"]
    assert "tests/maintenance/test_compare.py::test_the_survey_finds_what_this_build_offers" in found["test"]


def test_another_commit_is_checked_out_beside_this_one(tmp_path):
    manifest = "dependencies:\n  - widget=1\n"
    files = {"dev": "", ".gitignore": "/build*/\n/.env\n", "environment.yml": manifest, "kept": "", "old": ""}
    first = commit(tmp_path, files)
    second = commit(tmp_path, {"old": None, "environment.yml": manifest.replace("1", "2")})
    tree = trees.check_out(tmp_path, first).root
    assert (tree / "old").exists()
    assert (tree / ".env").resolve() != (tmp_path / ".env").resolve()
    date = (tree / "kept").stat().st_mtime_ns

    trees.check_out(tmp_path, second)
    assert not (tree / "old").exists()
    assert (tree / "kept").stat().st_mtime_ns == date
    assert (tree / ".env").resolve() == (tmp_path / ".env").resolve()
    assert git(tmp_path, "status", "--porcelain") == ""


def test_a_commit_that_is_no_ancestor_is_noticed(tmp_path):
    first, second = commit(tmp_path), commit(tmp_path, {"file": ""})
    assert trees.commits_missing_here(tmp_path, first) == 0
    git(tmp_path, "checkout", "--quiet", first)
    assert trees.commits_missing_here(tmp_path, second) == 1
    with pytest.raises(RuntimeError, match="'absent' is not a commit"):
        trees.resolve(tmp_path, "absent")


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), count=1, flags=re.DOTALL)
    assert count == 1, f"{path} no longer has {pattern}"
    path.write_text(text)


@pytest.mark.slow
def test_planted_changes_are_flagged_and_a_comment_is_not(tmp_path):
    clone = clone_working_tree(tmp_path)
    kernel = clone / "src/backend/cpu/kernels/rows.cpp"
    edit(kernel, "$", "// Only a comment.\n")
    elsewhere = git(
        clone, "-c", "user.name=test", "-c", "user.email=", "commit-tree", "HEAD^{tree}", "-m", "apart"
    )
    result = dev(clone, "compare", elsewhere, "--device", "cpu", "--timing", "tiny", "--json")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "is not an ancestor" in result.stderr
    rows = json.loads(result.stdout)["rows"]
    assert {"llama", "gemma4", "gpt_oss", "diffusion_gemma"} <= {row["family"] for row in rows}
    assert {row["logits"]["text"] for row in rows} == {"identical"}
    assert all(figure["before"] > 0 for row in rows for figure in row["moved"].values())

    # The sum of squares in the norm, from last to first.
    loop = r"for \(int i = 0; i < whole; i \+= kWidth\)( \{[^}]*squares = )"
    edit(kernel, loop, r"for (int i = whole - kWidth; i >= 0; i -= kWidth)\1")
    edit(clone / "src/server/monitoring.cpp", r'\{"scoria_steps_total".*?\},', "")
    result = dev(clone, "compare", "HEAD", "--device", "cpu", "--timing", "none")
    print(result.stdout)
    assert result.returncode == 1, result.stdout + result.stderr
    assert "is not an ancestor" not in result.stderr
    assert re.search(r"^llama +cpu .* DIFFERENT by up to", result.stdout, re.MULTILINE)
    assert re.findall("DISAPPEARED.*", result.stdout) == ["DISAPPEARED metric: scoria_steps_total"]
