"""What the comparisons with llama.cpp share: formats of equal size, timing Scoria, and the table's rows."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

from synthetic_gguf import TensorType

ROOT = Path(__file__).resolve().parent.parent


class Format(NamedTuple):
    """Scoria's flags, and llama.cpp's type of the same size."""

    flags: list[str]
    tensor_type: TensorType


FORMATS = {
    "bf16": Format([], TensorType.bf16),
    "8-bit": Format(["--q-bits=8", "--q-group-size=64"], TensorType.q8_0),
    "4-bit": Format(["--q-bits=4", "--q-group-size=64"], TensorType.q4_0),
}


class Speeds(NamedTuple):
    """Tokens a second."""

    prefill: float
    decode: float


def print_row(name: str, engine: str, speeds: Speeds, note: str = "") -> None:
    print(f"{name:<26}{engine:<32}{speeds.prefill:>11.2f}{speeds.decode:>9.2f}  {note}", flush=True)


def print_ratio(name: str, ours: Speeds, peer: Speeds) -> None:
    print_row(name, "ratio", Speeds(ours.prefill / peer.prefill, ours.decode / peer.decode))


def time_scoria(name: str, program: Path, config: Path, flags: list[str]) -> Speeds:
    """Runs `scoria benchmark` on random weights and prints its row."""
    command = [str(program), "benchmark", "--json", "--random-weights", "--model", str(config), *flags]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    speeds = Speeds(result["prompt_tps"], result["generation_tps"])
    share = f"{result['bandwidth_share']:.0%} of {result['bandwidth_gb_per_second']:.1f} GB/s"
    print_row(name, "Scoria", speeds, f"{result['peak_memory_gb']:.2f} GB, {share}")
    return speeds
