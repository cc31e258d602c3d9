"""The record of measured speeds, and the table that is made from it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

VERSION = 1
TABLE_START = "<!-- bench/matrix.py writes from here -->\n"
TABLE_END = "<!-- to here -->\n"


@dataclass
class Result:
    hardware: str
    target: str
    case: str
    prefill: float
    decode: float
    share: float | None = None  # of the read bandwidth, in decoding
    memory_gb: float | None = None
    peer: str | None = None
    peer_prefill: float | None = None
    peer_decode: float | None = None

    @property
    def place(self) -> str:
        return f"{self.hardware}, {self.target}"


def read(path: Path) -> list[Result]:
    if not path.exists():
        return []
    header, *rows = map(json.loads, path.read_text().splitlines())
    if header != {"version": VERSION}:
        raise SystemExit(f"{path} begins with {header}; expected version {VERSION}")
    return [Result(**row) for row in rows]


def write(path: Path, results: list[Result]) -> None:
    rows = [{"version": VERSION}, *map(asdict, results)]
    unfinished = path.with_suffix(".partial")
    unfinished.write_text("".join(json.dumps(row) + "\n" for row in rows))
    unfinished.replace(path)


def merged(results: list[Result]) -> list[Result]:
    """A later result takes the place of an earlier one of the same thing."""
    return list({(result.place, result.case): result for result in results}.values())


def speed(value: float) -> str:
    return f"{value:.1f}" if value < 100 else f"{float(f'{value:.4g}'):,.0f}"


def table_row(result: Result) -> str:
    def beside(ours: float, peer: float | None) -> list[str]:
        return [speed(ours), speed(peer), f"{ours / peer:.2f}"] if peer else [speed(ours), "", ""]

    cells = [
        result.case,
        *beside(result.prefill, result.peer_prefill),
        *beside(result.decode, result.peer_decode),
    ]
    cells.append(f"{result.share:.0%}" if result.share else "")
    cells.append(f"{result.memory_gb:.2f} GB" if result.memory_gb else "")
    return f"| {' | '.join(cells)} |"


def tables(results: list[Result]) -> str:
    lines = [""]
    for place in dict.fromkeys(result.place for result in results):
        rows = [result for result in results if result.place == place]
        peers = " and ".join(dict.fromkeys(row.peer for row in rows if row.peer))
        lines += [f"### {place}", ""] + ([f"The peer is {peers}.", ""] if peers else [])
        lines += [
            "| Model | Prefill | Peer | Ratio | Decode | Peer | Ratio | Share | Memory |",
            "| --- " * 9 + "|",
        ]
        lines += [*map(table_row, rows), ""]
    return "\n".join(lines) + "\n"


def with_tables(page: str, results: list[Result]) -> str:
    before, rest = page.split(TABLE_START)
    return before + TABLE_START + tables(results) + TABLE_END + rest.split(TABLE_END)[1]
