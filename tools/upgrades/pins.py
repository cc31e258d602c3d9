"""Checks that every version is exact, and written in one manifest and nowhere else."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from upgrades.git import ROOT, source_files

MANIFESTS = ("environment.yml", "tests/environment.yml")
# It installs the others, and nothing is built with it.
UNPINNED = {"pip"}
OTHER_NAMES = {"hwy": ["highway"], "gxx": ["gcc", "g++"], "pytorch": ["torch"], "mesa": ["lavapipe"]}


@dataclass(frozen=True)
class Pin:
    name: str
    version: str  # empty unless it is exact

    @property
    def stem(self) -> str:
        """What the package is called in code and prose: boost for libboost-headers."""
        return re.split(r"[-_]", self.name.removeprefix("lib"))[0]


def read_pins(manifest: str) -> list[Pin]:
    entries = re.findall(r"^ +- ([^\s#]+)", manifest.partition("dependencies:")[2], re.MULTILINE)
    pins = []
    for entry in entries:
        if exact := re.fullmatch(r"([\w.-]+)(?:\[.*\])?==?(\d[\w.]*)", entry):
            pins.append(Pin(exact[1], exact[2]))
        elif not entry.endswith(":"):
            pins.append(Pin(re.split(r"[^\w.-]", entry)[0], ""))
    return pins


def manifest_problems(pins: list[Pin]) -> Iterator[str]:
    for name, count in Counter(pin.name for pin in pins).items():
        if count > 1:
            yield f"{name} is listed {count} times in the manifests"
    # A package such as clang-22 is named after a major version, which must be that of its pinned kin.
    kin = {f"{pin.stem}-{pin.version.partition('.')[0]}" for pin in pins if pin.version}
    for pin in pins:
        if not pin.version and pin.name not in UNPINNED | kin:
            yield f"{pin.name} has no exact version"


def copy_pattern(pin: Pin) -> re.Pattern[str]:
    """Matches a line with the pinned version and the package's name, or that asks for any version."""
    names = "|".join(map(re.escape, [pin.stem, *OTHER_NAMES.get(pin.stem, [])]))
    same_version = rf"^(?=.*(?:{names})).*(?<![\d.]){re.escape(pin.version)}(?!\.?\d)"
    requirement = rf"(?<![\w.-]){re.escape(pin.name)}(?:\[\w*\])?(?:=| ?[=><~]= ?)\d+\.\d"
    cmake = rf"find_package\( *(?:{names})\w* +\d"
    return re.compile(f"{same_version}|{requirement}|{cmake}", re.IGNORECASE)


def copies(pins: list[Pin], files: Mapping[str, str]) -> Iterator[str]:
    patterns = [(pin, copy_pattern(pin)) for pin in pins if pin.version]
    for name, text in files.items():
        for number, line in enumerate(text.split("\n"), 1):
            if not re.search(r"\d\.\d|find_package", line):
                continue
            if pin := next((pin for pin, pattern in patterns if pattern.search(line)), None):
                yield f"{name}:{number}: a second version of {pin.name}; leave that to the manifest"


def pins_of(root: Path) -> list[Pin]:
    return [pin for name in MANIFESTS for pin in read_pins((root / name).read_text())]


def problems(root: Path) -> list[str]:
    pins = pins_of(root)
    names = (name for name in source_files(root) if name not in MANIFESTS)
    files = {name: (root / name).read_text(errors="replace") for name in names}
    return [*manifest_problems(pins), *copies(pins, files)]


if __name__ == "__main__":
    sys.exit("\n".join(problems(ROOT)) or 0)
