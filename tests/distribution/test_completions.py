"""The scripts of `scoria completions`, in the shells themselves."""

import shlex
import shutil

import pytest
from support import tiny_model
from support.program import Program, Terminal

BASH = """
compopt() { :; }
source ./script
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
_scoria scoria "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
printf '%s\\n' "${COMPREPLY[@]}"
"""

# What is typed, and the only word that completes it.
CASES = [
    ("gen", "generate"),
    ("generate --system", "--system-prompt"),
    ("serve --no-wi", "--no-wipe"),
    ("chat --device cp", "cpu"),
    ("chat --model acm", "acme/tiny"),
    ("rm acm", "acme/tiny"),
    ("completions fi", "fish"),
]


@pytest.fixture
def shell(build, tmp_path):
    """A shell that finds the program and one downloaded model. Its script is in the working folder."""
    repository = tmp_path / "home/hub/models--acme--tiny"
    tiny_model.write(repository / "snapshots" / ("a" * 40), tiny_model.files())
    tiny_model.write(repository / "refs", {"main": b"a" * 40})

    def start(name):
        if not shutil.which(name):
            pytest.skip(f"{name} is not installed")
        script = Program(build / "bin/scoria", tmp_path / "home").output("completions", name)
        (tmp_path / "script").write_text(script)
        path = f"{build}/bin:/usr/bin:/bin"
        return Program(
            shutil.which(name), tmp_path / "home", PATH=path, HOME=tmp_path, XDG_CONFIG_HOME=tmp_path
        )

    return start


def test_bash(shell, tmp_path):
    bash = shell("bash")
    for typed, word in CASES:
        assert bash.output("-c", BASH, "-", "scoria", *typed.split(), cwd=tmp_path).split() == [word]


def test_fish(shell, tmp_path):
    fish = shell("fish")
    for typed, word in CASES:
        offers = fish.output(
            "--no-config", "-c", f"source script; complete -C 'scoria {typed}'", cwd=tmp_path
        )
        assert offers.split()[0] == word


def test_zsh(shell, tmp_path):
    zsh = shell("zsh")
    (tmp_path / "script").rename(tmp_path / "_scoria")
    # Ctrl-T prints the line as it stands.
    (tmp_path / ".zshrc").write_text(
        f"fpath=({shlex.quote(str(tmp_path))} $fpath); autoload compinit; compinit -uD; PS1='>> '\n"
        'show() { print "<line $BUFFER>"; BUFFER= }; zle -N show; bindkey "^T" show\n'
    )
    with Terminal(zsh, "--no-globalrcs", env={"ZDOTDIR": tmp_path}) as terminal:
        terminal.await_prompt()
        for typed, word in CASES:
            terminal.type(f"scoria {typed}\t\x14")
            assert terminal.expect("<line (.*?)>")[0].split()[-1].removesuffix("=") == word


def test_another_shell_is_refused(build, tmp_path):
    error = Program(build / "bin/scoria", tmp_path).error("completions", "csh", status=2)
    assert "'csh'; expected bash, zsh or fish" in error
