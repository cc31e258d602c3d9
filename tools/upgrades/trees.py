"""The two sides of a comparison: the working tree, and another commit built beside it."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from upgrades.git import git
from upgrades.pins import Pin, read_pins


@dataclass(frozen=True)
class Tree:
    root: Path

    @property
    def scoria(self) -> Path:
        return self.root / "build/bin/scoria"

    @property
    def model_logits(self) -> Path:
        return self.root / "build/tests/model_logits"

    def build(self) -> None:
        """With its own ./dev, since the compiler's flags are part of what is compared."""
        subprocess.run([self.root / "dev", "build", "scoria", "model_logits"], check=True)

    def run(self, *arguments: object) -> "subprocess.CompletedProcess[str]":
        command = [str(self.scoria), *map(str, arguments)]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def output(self, *arguments: object) -> str:
        result = self.run(*arguments)
        if result.returncode != 0:
            raise RuntimeError(result.stderr.strip() or f"scoria ended with status {result.returncode}")
        return result.stdout


def resolve(root: Path, ref: str) -> str:
    try:
        return git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    except subprocess.CalledProcessError:
        raise RuntimeError(f"{ref!r} is not a commit of this repository") from None


def commits_missing_here(root: Path, commit: str) -> int:
    """Zero if `commit` is an ancestor of HEAD."""
    return int(git(root, "rev-list", "--count", f"HEAD..{commit}"))


def check_out(root: Path, commit: str) -> Tree:
    """Into build-compare/tree. Unchanged files keep their dates, so the next build is incremental."""
    folder = root / "build-compare"
    tree = folder / "tree"
    tree.mkdir(parents=True, exist_ok=True)
    variables = {"GIT_INDEX_FILE": str(folder / "index"), "GIT_WORK_TREE": str(tree)}
    git(root, "read-tree", "--reset", "-u", commit, **variables)
    if not (tree / "dev").exists():
        raise RuntimeError(f"{commit[:12]} has no ./dev to build it with")

    link_environments(root, tree)
    return Tree(tree)


def toolchain_pins(manifest: Path) -> list[Pin]:
    return read_pins(manifest.read_text()) if manifest.exists() else []


def link_environments(root: Path, tree: Path) -> None:
    """With our pins, the tree shares our toolchain and ccache. With others it installs its own."""
    manifest = tree / "environment.yml"
    pins = toolchain_pins(manifest)
    environments = root / ".env" if pins == toolchain_pins(root / "environment.yml") else tree.parent / "env"
    environments.mkdir(exist_ok=True)
    installed = environments / "toolchain/manifest.yml"
    is_installed = toolchain_pins(installed) == pins
    if is_installed and installed.read_bytes() != manifest.read_bytes():
        shutil.copyfile(installed, manifest)  # an older ./dev would reinstall for a mere comment
    link = tree / ".env"
    if not is_installed or link.resolve() != environments.resolve():
        shutil.rmtree(tree / "build", ignore_errors=True)
        link.unlink(missing_ok=True)
        link.symlink_to(environments)
