"""What ./dev renews after a change of pins, with stand-ins for the package manager and CMake."""

import os
import shutil

import pytest
from support.checkout import dev
from upgrades.git import ROOT

MANIFEST = "dependencies:\n  - binutils=1\n  - libwidget=1\n"
MANAGER = """#!/bin/sh
echo "install $(basename "$6")" >>"$LOG"
mkdir -p "$6"
"""
CMAKE = """#!/bin/sh
[ "$1" = --fresh ] || exit 0
echo configure >>"$LOG"
mkdir -p "$5" && touch "$5/build.ninja"
"""


@pytest.fixture
def root(tmp_path):
    return tmp_path / "a checkout"


@pytest.fixture
def run(root, tmp_path):
    """What a command does after a manifest has been written, in a checkout that was built before."""
    (root / "tests").mkdir(parents=True)
    shutil.copy(ROOT / "dev", root)
    for name, script in {"micromamba": MANAGER, "cmake": CMAKE}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    log = tmp_path / "log"

    def run(manifest, text, *command):
        (root / manifest).write_text(text)
        log.write_text("")
        result = dev(root, *command, env={"PATH": f"{tmp_path}:/usr/bin:/bin", "LOG": str(log)})
        assert result.returncode == 0, result.stderr
        return log.read_text().splitlines()

    assert run("environment.yml", MANIFEST, "build") == ["install toolchain", "configure"]
    assert run("tests/environment.yml", MANIFEST, "exec", "true") == ["install oracles"]
    # The test is quicker than a tick of the file system's clock.
    os.utime(root / ".env/toolchain/manifest.yml", (1, 1))
    os.utime(root / "build/build.ninja", (2, 2))
    (root / "build/old.o").touch()
    (root / ".env/ccache").mkdir()
    return run


def test_a_comment_makes_nothing_stale(run, root):
    assert run("environment.yml", "# why\n" + MANIFEST.replace("=1\n", "=1  # so\n"), "build") == []
    assert (root / "build/old.o").exists()


def test_a_library_makes_every_object_stale(run, root):
    changed = MANIFEST.replace("libwidget=1", "libwidget=2")
    assert run("environment.yml", changed, "build") == ["install toolchain", "configure"]
    assert not (root / "build/old.o").exists()
    assert (root / ".env/ccache").exists()


def test_the_assembler_makes_ccache_stale_too(run, root):
    run("environment.yml", MANIFEST.replace("binutils=1", "binutils=2"), "build")
    assert not (root / ".env/ccache").exists()


def test_a_reference_leaves_the_build_alone(run, root):
    changed = MANIFEST + "  - pip:\n      - sprocket==2\n"
    assert run("tests/environment.yml", changed, "exec", "true") == ["install oracles"]
    assert run("environment.yml", MANIFEST, "build") == []


@pytest.mark.parametrize("arguments", [[], ["install"], ["install", "--help"], ["test", "--gpus"]])
def test_wrong_usage_does_nothing(run, root, arguments):
    result = dev(root, *arguments)
    assert (result.returncode, result.stderr.splitlines()[0]) == (2, "usage: ./dev COMMAND")
