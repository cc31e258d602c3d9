#!/usr/bin/env python3
"""Time Scoria on this machine's devices, with llama.cpp beside it, and write the manual's tables and chart.

The CPU's peer runs if this Python has llama-cpp-python. Rows that do not run keep their recorded figures.
"""

import argparse
import importlib.util
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Protocol

import results
from cases import FORMATS, ROOT, Case, Speeds, Target, cpu_targets, gpu_targets
from chart import chart
from gpu_peer import GpuPeer
from synthetic_gguf import write_gguf


class Peer(Protocol):
    name: str

    def can_run(self, case: Case) -> bool: ...

    def time(self, case: Case, gguf: Path, threads: int) -> Speeds: ...


def run_scoria(program: Path, arguments: list[str], variables: dict[str, str]) -> Any:
    command = [str(program), *arguments, "--json"]
    return json.loads(
        subprocess.run(command, env=os.environ | variables, check=True, stdout=subprocess.PIPE).stdout
    )


def targets(program: Path) -> list[Target]:
    """The CPU, and the first GPU of each back end. A software Vulkan device is left out."""
    found: dict[str, list[Target]] = {}
    for device in run_scoria(program, ["devices"], {}):
        kind = device["id"].split(":")[0]
        if kind == "cpu":
            found[kind] = cpu_targets(device["kernels"], len(os.sched_getaffinity(0)))
        elif device["automatic"]:
            found.setdefault(kind, gpu_targets(device["id"], device["kernels"]))
    return [target for group in found.values() for target in group]


def peer_for(target: Target, options: argparse.Namespace) -> Peer | None:
    if not target.has_peer:
        return None
    if target.device != "cpu":
        folder = options.cuda_peer if target.device.startswith("cuda") else options.vulkan_peer
        return GpuPeer(folder, options.trials) if folder else None
    if importlib.util.find_spec("llama_cpp") is None:
        return None
    from cpu_peer import CpuPeer

    return CpuPeer(options.trials)


def gguf_for(case: Case, folder: Path) -> Path:
    gguf = folder / f"{case.model}-{case.weights}.gguf"
    if not gguf.exists():
        for earlier in folder.iterdir():  # they are up to 37 GB each
            earlier.unlink()
        write_gguf(json.loads(case.config.read_text()), FORMATS[case.weights].tensor_type, gguf)
        os.sync()  # or writing it back would compete with the peer
    return gguf


def measure(
    target: Target, case: Case, peer: Peer | None, folder: Path, options: argparse.Namespace
) -> results.Result:
    flags = [*case.flags, f"--device={target.device}", f"--num-trials={options.trials}"]
    flags += [f"--threads={target.threads}"] if target.threads else []
    ours = run_scoria(options.scoria, ["benchmark", *flags], target.variables)
    figures = (
        round(ours[key], 3) for key in ("prompt_tps", "generation_tps", "bandwidth_share", "peak_memory_gb")
    )
    result = results.Result(ours["device_name"].strip(), target.name, case.name, *figures)
    if peer and peer.can_run(case):
        theirs = peer.time(case, gguf_for(case, folder), target.threads)
        result.peer, result.peer_prefill, result.peer_decode = (
            peer.name,
            round(theirs.prefill, 3),
            round(theirs.decode, 3),
        )
    return result


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", type=re.compile, default="", metavar="REGEX", help="the rows that it is found in"
    )
    parser.add_argument("--list", action="store_true", help="print the rows, and run none")
    parser.add_argument("--draw", action="store_true", help="only write the tables and the chart")
    parser.add_argument("--vulkan-peer", type=Path, metavar="FOLDER", help="of a Vulkan build's llama-bench")
    parser.add_argument("--cuda-peer", type=Path, metavar="FOLDER", help="of a CUDA build's")
    parser.add_argument("--trials", "-n", type=int, default=3)
    parser.add_argument("--scoria", type=Path, default=ROOT / "build/bin/scoria")
    parser.add_argument("--results", type=Path, default=ROOT / "bench/results.jsonl")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", metavar="FOLDER")
    return parser.parse_args()


def run_rows(options: argparse.Namespace) -> list[str]:
    """Records each row as it ends. Returns those that failed, as one that does not fit does."""
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        for target in targets(options.scoria):
            peer = peer_for(target, options)
            for case in target.cases:
                if not options.only.search(row := f"{target.name}: {case.name}"):
                    continue
                print(row, flush=True)
                if options.list:
                    continue
                try:
                    result = measure(target, case, peer, Path(folder), options)
                except subprocess.CalledProcessError as error:
                    print(error.stderr or "failed", flush=True)
                    failed.append(row)
                    continue
                print(results.table_row(result), flush=True)
                results.write(options.results, results.merged([*results.read(options.results), result]))
    return failed


def main() -> None:
    options = parse_options()
    failed = [] if options.draw else run_rows(options)
    if options.list:
        return
    recorded = results.merged(results.read(options.results))
    page = options.docs / "benchmarks.md"
    page.write_text(results.with_tables(page.read_text(), recorded))
    (options.docs / "speed.svg").write_text(chart(recorded))
    if failed:
        raise SystemExit("these rows failed: " + "; ".join(failed))


if __name__ == "__main__":
    main()
