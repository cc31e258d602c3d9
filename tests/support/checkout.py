"""Repositories for tests of ./dev."""

import shutil
import subprocess

from upgrades.git import ROOT, git, source_files


def commit(folder, files=None):
    """Writes or, for None, deletes `files`, commits everything and returns the commit."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / ".git").exists():
        git(folder, "init", "--quiet", "--initial-branch=main")
    for name, text in (files or {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink() if text is None else (folder / name).write_text(text)
    git(folder, "add", "--all")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    git(folder, *author, "commit", "--quiet", "--allow-empty", "--no-verify", "--message=test")
    return git(folder, "rev-parse", "HEAD")


def clone_working_tree(scratch):
    """A clone, from a local URL, of this tree as it stands. It borrows the environments and so ccache."""
    origin, clone = scratch / "origin", scratch / "clone"
    for name in source_files(ROOT):
        (origin / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, origin / name)
    commit(origin)
    git(scratch, "clone", "--quiet", origin.as_uri(), str(clone))
    (clone / ".env").symlink_to((ROOT / ".env").resolve())
    return clone


def dev(root, *arguments, **options):
    return subprocess.run([root / "dev", *arguments], capture_output=True, text=True, **options)
