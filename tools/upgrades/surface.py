"""What a tree offers: its commands, flags, routes, metrics, families, back ends and tests.

The built program is asked wherever it can answer, so code that is no longer wired in counts as gone.
"""

import http.client
import json
import re
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from upgrades.trees import Tree

TIMEOUT = 300

# From a kind, such as "flag", to the names of that kind.
Surface = dict[str, set[str]]


def commands_in(help_text: str) -> set[str]:
    return set(re.findall(r"^  ([a-z][\w-]*)", help_text.partition("SUBCOMMANDS:")[2], re.MULTILINE))


def flags_in(help_text: str) -> set[str]:
    """Those that begin an entry, and not those that a description mentions."""
    entries = re.findall(r"^ {1,20}((?:--?[a-zA-Z][\w-]*(?:\{\w*\})?(?:, +)?)+)", help_text, re.MULTILINE)
    return {name for entry in entries for name in re.findall(r"--?[\w-]+", entry)}


def command_line(tree: Tree) -> Surface:
    overview = tree.output("--help")
    commands = commands_in(overview)
    flags = {f"{name} {flag}" for name in commands for flag in flags_in(tree.output(name, "--help"))}
    return {"command": commands, "flag": flags | flags_in(overview)}


def families(tree: Tree, scratch: Path) -> set[str]:
    """The program lists them when it refuses another."""
    config = scratch / "unknown.json"
    config.write_text('{"model_type": "?"}')
    error = tree.run("inspect", "--model", config, "--device", "cpu").stderr
    if not (listed := re.search(r"supported family: ((?:\w+, )*\w+)", error)):
        raise RuntimeError(f"{tree.scoria} did not list its families: {error.strip()}")
    return set(listed[1].split(", "))


def devices(tree: Tree) -> dict[str, bool]:
    """Whether each is real hardware."""
    return {device["id"]: device["automatic"] for device in json.loads(tree.output("devices", "--json"))}


def literals(root: Path, pattern: str) -> set[str]:
    """The string literals in the program's source that match."""
    sources = (
        path
        for top in ("apps", "src")
        for suffix in ("cpp", "h")
        for path in root.glob(f"{top}/**/*.{suffix}")
    )
    return {text for path in sources for text in re.findall(f'"({pattern})"', path.read_text())}


def possible_paths(root: Path) -> set[str]:
    return literals(root, r"/[\w./*-]*")


@contextmanager
def serving(tree: Tree, model: Path) -> Iterator[int]:
    """Gives the port."""
    command = [str(tree.scoria), "serve", "--model", str(model), "--device", "cpu", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            line = ""
            for line in server.stderr:
                if listening := re.search(r"Listening on \S+:(\d+)", line):
                    yield int(listening[1])
                    return
            raise RuntimeError(f"{tree.scoria} did not serve: {line.strip()}")
        finally:
            server.kill()


def send(port: int, method: str, path: str) -> tuple[int, bytes]:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)) as connection:
        connection.request(method, path, "{}" if method == "POST" else None)
        response = connection.getresponse()
        return response.status, response.read()


def server(tree: Tree, model: Path, paths: Iterable[str]) -> Surface:
    """A server cannot list its routes, so it is tried on `paths`."""
    routes = set()
    with serving(tree, model) as port:
        for path in paths:
            for method in ("GET", "POST", "PUT", "DELETE"):
                status, body = send(port, method, path)
                if status != 405 and not (status == 404 and b"unknown_url" in body):
                    routes.add(f"{method} {path}")
        page = send(port, "GET", "/metrics")[1].decode()
    served = set(re.findall(r"^# TYPE (\S+)", page, re.MULTILINE))
    # Some appear only in a fleet or with certain flags, and are known by their names in the source.
    others = {name for name in literals(tree.root, r"scoria_\w+") if name not in served}
    return {"route": routes, "metric": served, "unserved metric": others}


def tests(root: Path) -> set[str]:
    """A C++ test counts only if the build compiles its file."""
    names = set()
    for path in root.glob("tests/**/test_*.py"):
        functions = re.findall(r"^ *(?:async )?def (test_\w+)", path.read_text(), re.MULTILINE)
        names |= {f"{path.relative_to(root)}::{name}" for name in functions}
    compiled = json.loads((root / "build/compile_commands.json").read_text())
    for path in {Path(entry["file"]).resolve() for entry in compiled}:
        if path.is_relative_to(root.resolve() / "tests"):
            cases = re.findall(r"^(?:TYPED_)?TEST\w*\(\s*(\w+),\s*(\w+)", path.read_text(), re.MULTILINE)
            names |= {f"{path.relative_to(root.resolve())}::{suite}.{name}" for suite, name in cases}
    return names


def survey(tree: Tree, model: Path, paths: Iterable[str], scratch: Path) -> Surface:
    return {
        "family": families(tree, scratch),
        "back end": set(devices(tree)),
        **command_line(tree),
        **server(tree, model, paths),
        "test": tests(tree.root),
    }


def without_moved(gone: set[str], added: set[str]) -> set[str]:
    """A test that has turned up in another file has not disappeared."""
    arrivals = Counter(name.partition("::")[2] for name in added)
    left = set()
    for name in sorted(gone):
        arrivals[name.partition("::")[2]] -= 1
        if arrivals[name.partition("::")[2]] < 0:
            left.add(name)
    return left


def disappeared(before: Mapping[str, set[str]], after: Mapping[str, set[str]]) -> dict[str, list[str]]:
    gone = {kind: names - after[kind] for kind, names in before.items()}
    gone["metric"] |= gone.pop("unserved metric") - after["metric"]
    gone["flag"] = {flag for flag in gone["flag"] if flag.partition(" ")[0] not in gone["command"]}
    gone["test"] = without_moved(gone["test"], after["test"] - before["test"])
    return {kind: sorted(names) for kind, names in gone.items() if names}
