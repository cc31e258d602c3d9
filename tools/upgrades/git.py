"""Running git in a checkout."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def git(root: Path, *arguments: str, **variables: str) -> str:
    """Its output. A failure raises CalledProcessError."""
    command = ["git", "-C", str(root), *arguments]
    return subprocess.check_output(command, env=os.environ | variables, text=True).rstrip("\n")


def source_files(root: Path) -> list[str]:
    """What is tracked or could be."""
    names = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    return [name for name in names if (root / name).is_file()]
