"""Records a digest of what the pinned references compute in tests/references.json, and shows what changed.

Tests ask the references for their expected values as they run. A new pin therefore moves the target silently,
and this record is what shows it.
"""

import argparse
import contextlib
import hashlib
import io
import json
import math
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from upgrades.git import ROOT
from upgrades.pins import read_pins

VERSION = 1
RECORD = ROOT / "tests/references.json"
# Far above what processors' rounding does to a sketch of logits.
TOLERANCE = 2e-3

# A hash of what is exact, or a sketch of what is floating point.
Value = str | list[float]


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def pins_hash(root: Path) -> str:
    pins = read_pins((root / "tests/environment.yml").read_text())
    return short_hash(repr(sorted((pin.name, pin.version) for pin in pins)).encode())


def difference(old: Value, new: Value) -> str | None:
    if isinstance(old, str) or isinstance(new, str) or len(old) != len(new):
        return None if old == new else f"{old} -> {new}"
    distance = math.dist(old, new) / math.sqrt(len(old))
    return None if distance <= TOLERANCE else f"moved by about {distance:.2g} a logit"


def changes(old: Mapping[str, Value], new: Mapping[str, Value]) -> Iterator[str]:
    for name in sorted(old.keys() | new.keys()):
        if name not in new:
            yield f"removed  {name}"
        elif name not in old:
            yield f"new      {name}"
        elif text := difference(old[name], new[name]):
            yield f"CHANGED  {name}: {text}"


def record_text(pins: str, old: Mapping[str, Value], new: Mapping[str, Value]) -> str:
    """One value a line. A value that has not changed keeps its digits, and so stays out of the diff."""
    values = {
        name: old[name] if name in old and not difference(old[name], new[name]) else new[name] for name in new
    }
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(values[name])}" for name in sorted(values))
    return f'{{"version": {VERSION}, "pins": "{pins}", "values": {{\n{lines}\n}}}}\n'


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev references", description=__doc__)
    parser.add_argument(
        "--check", action="store_true", help="write nothing, and exit with 1 if anything changed"
    )
    options = parser.parse_args()
    record = json.loads(RECORD.read_text() if RECORD.exists() else record_text("", {}, {}))
    if record["version"] != VERSION:
        sys.exit(f"{RECORD} has version {record['version']}; expected {VERSION}")

    from upgrades.reference_outputs import all_outputs  # imports the references, which takes seconds

    with contextlib.redirect_stdout(io.StringIO()):  # the converters report their progress
        values = dict(all_outputs())
    report = list(changes(record["values"], values))
    print("\n".join([*report, f"{len(values)} values, {len(report)} of them new, changed or removed"]))
    if options.check:
        return 1 if report else 0
    RECORD.write_text(record_text(pins_hash(ROOT), record["values"], values))
    return 0


if __name__ == "__main__":
    sys.exit(main())
