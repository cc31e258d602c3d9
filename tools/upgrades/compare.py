"""Builds another commit beside the working tree, and reports what has changed since.

Exits with 1 if any logits differ or anything has disappeared. Speed and memory are only reported.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from upgrades import measurements, surface, trees
from upgrades.git import ROOT
from upgrades.measurements import FIGURES, Movement, Verdict
from upgrades.trees import Tree

ROW = "{:16} {:9} {:6} {:>8} {:>8} {:>8}  {}"


@dataclass
class Row:
    family: str
    device: str
    logits: Verdict
    shape: str = ""  # of the model that was timed: "real" or "tiny"
    moved: dict[str, Movement] | None = None

    def __str__(self) -> str:
        figures = (str(self.moved[name]) if self.moved else "-" for name in FIGURES)
        return ROW.format(self.family, self.device, self.shape or "-", *figures, self.logits.text)


def note(text: str) -> None:
    print(f"compare: {text}", file=sys.stderr, flush=True)


def chosen(available: Iterable[str], wanted: list[str] | None, kind: str) -> list[str]:
    """`vulkan` also stands for vulkan:0 and the others."""
    names = sorted(available)
    for name in wanted or []:
        if not any(name in (other, other.partition(":")[0]) for other in names):
            raise RuntimeError(f"the two builds share no {kind} {name!r}; they have {', '.join(names)}")
    return [name for name in names if not wanted or {name, name.partition(":")[0]} & set(wanted)]


def measure(
    before: Tree, after: Tree, families: list[str], devices: list[str], timing: str, scratch: Path
) -> Iterator[Row]:
    from upgrades import checkpoints  # imports transformers, which takes seconds

    is_hardware = surface.devices(after)
    for family in families:
        tiny = checkpoints.tiny_checkpoint(family, scratch)
        real = checkpoints.real_shape(family, after.root, scratch) if timing == "real" else None
        for device in devices:
            if tiny is None:
                yield Row(
                    family, device, Verdict(True, "not compared: tests/models has no tiny config for it")
                )
                continue
            outcomes = (measurements.logits(tree, tiny, device) for tree in (before, after))
            row = Row(family, device, measurements.judge_logits(*outcomes))
            if timing != "none":
                row.shape, model = ("real", real) if real and is_hardware[device] else ("tiny", tiny)
                try:
                    row.moved = measurements.benchmark(before, after, model, device)
                except RuntimeError as error:
                    note(f"{family} on {device} was not timed: {error}")
            yield row


def compare(before: Tree, after: Tree, options: argparse.Namespace, scratch: Path) -> bool:
    from support import tiny_model

    model = tiny_model.write(scratch / "served", tiny_model.files())
    paths = sorted(surface.possible_paths(before.root) | surface.possible_paths(after.root))
    old, new = (surface.survey(tree, model, paths, scratch) for tree in (before, after))
    gone = surface.disappeared(old, new)
    families = chosen(old["family"] & new["family"], options.family, "family")
    devices = chosen(old["back end"] & new["back end"], options.device, "device")

    def show(text: object) -> None:
        if not options.json:
            print(text, flush=True)

    show(ROW.format("FAMILY", "DEVICE", "SHAPE", "PREFILL", "DECODE", "MEMORY", "LOGITS"))
    rows = []
    for row in measure(before, after, families, devices, options.timing, scratch):
        rows.append(row)
        show(row)
    if any(row.moved for row in rows):
        show("Tokens a second and peak memory, against REF's. A ~ marks a change within the trials' spread.")
    show("\nAt REF: " + ", ".join(f"{kind} {len(names)}" for kind, names in old.items() if names))
    for kind, names in gone.items():
        show("\n".join(f"DISAPPEARED {kind}: {name}" for name in names))
    passed = not gone and all(row.logits.passed for row in rows)
    show("No logits differ, and nothing has disappeared." if passed else "The comparison FAILED.")
    if options.json:
        print(json.dumps({"passed": passed, "rows": [asdict(row) for row in rows], "disappeared": gone}))
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev compare", description=__doc__)
    parser.add_argument("ref", metavar="REF", help="a commit, branch or tag")
    parser.add_argument("--family", action="append", help="only this one; may be repeated")
    parser.add_argument("--device", action="append", help="only this one; may be repeated")
    parser.add_argument(
        "--timing",
        choices=["real", "tiny", "none"],
        default="real",
        help="time a few layers of a published shape (the default), the tests' tiny models, or nothing",
    )
    parser.add_argument("--json", action="store_true", help="print the report as one JSON value")
    options = parser.parse_args()
    try:
        commit = trees.resolve(ROOT, options.ref)
        if missing := trees.commits_missing_here(ROOT, commit):
            note(
                f"warning: {options.ref} is not an ancestor of HEAD, which lacks {missing} of its commits; "
                "what those added will seem to have disappeared"
            )
        after = Tree(ROOT)
        after.build()
        note(f"building {commit[:12]} in build-compare")
        before = trees.check_out(ROOT, commit)
        before.build()
        with tempfile.TemporaryDirectory() as scratch:
            return 0 if compare(before, after, options, Path(scratch)) else 1
    except (RuntimeError, OSError, subprocess.CalledProcessError) as error:
        note(str(error))
        return 2


if __name__ == "__main__":
    sys.exit(main())
