"""Each version is written once. The packages here are made up, or this file would hold second copies."""

import pytest
from support.checkout import commit
from upgrades.git import ROOT
from upgrades.pins import problems

TOOLCHAIN = """name: tools
channels:
  - conda-forge
dependencies:
  # a comment
  - libwidget-headers=4.12.0
  - gizmo-tools=22.1
  - gizmo-22  # its headers
"""
REFERENCES = """dependencies:
  - pip
  - pip:
      - sprocket[cpu]==0.32.5
"""


@pytest.fixture
def check(tmp_path):
    def run(files):
        commit(tmp_path, {"environment.yml": TOOLCHAIN, "tests/environment.yml": REFERENCES} | files)
        return problems(tmp_path)

    return run


def test_this_tree_has_no_second_copy():
    assert problems(ROOT) == []


@pytest.mark.parametrize(
    ("line", "package"),
    [
        ('SPROCKET_VERSION = "0.32.5"', "sprocket"),
        ("Tested with version 4.12.0 of Widget.", "libwidget-headers"),
        ("url = widget-4.12.0.tar.gz", "libwidget-headers"),
        ("pip install sprocket[cpu]==0.31.0", "sprocket"),
        ('dependencies = ["sprocket >= 0.30"]', "sprocket"),
        ("conda install gizmo-tools=21.0", "gizmo-tools"),
        ("find_package(Widget 4 REQUIRED)", "libwidget-headers"),
    ],
)
def test_a_second_version_is_found_wherever_it_is(check, line, package):
    [problem] = check({"any/file": f"first line\n{line}\n"})
    assert problem.startswith(f"any/file:2: a second version of {package};")


def test_other_numbers_pass(check):
    lines = ["22.1 tokens a second", "gizmo took 122.1 s and 22.15 s", "find_package(Widget REQUIRED)"]
    assert check({"notes.md": "\n".join(lines)}) == []


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("=4.12.0", "", "libwidget-headers has no exact version"),
        ("=4.12.0", ">=4.12.0", "libwidget-headers has no exact version"),
        ("=4.12.0", "=4.*", "libwidget-headers has no exact version"),
        ("=22.1", "=23.0", "gizmo-22 has no exact version"),
        ("# a comment", "- sprocket=1.0", "sprocket is listed 2 times in the manifests"),
    ],
)
def test_a_manifest_pins_exactly_and_once(check, old, new, problem):
    assert check({"environment.yml": TOOLCHAIN.replace(old, new)}) == [problem]
