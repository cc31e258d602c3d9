"""Times llama.cpp on a GPU, through its llama-bench and llama-batched-bench."""

import json
import subprocess
from pathlib import Path

from cases import GENERATION_TOKENS, Case, Speeds


class GpuPeer:
    def __init__(self, folder: Path, trials: int) -> None:
        self.folder = folder
        self.trials = trials
        self.name = "llama.cpp"

    def can_run(self, case: Case) -> bool:
        return not case.is_sampled and case.kv_bits == 16

    def time(self, case: Case, gguf: Path, threads: int) -> Speeds:
        return self.time_alone(case, gguf) if case.streams == 1 else self.time_streams(case, gguf)

    def run(self, program: str, gguf: Path, flags: str) -> str:
        command = [str(self.folder / program), "-m", str(gguf), "-ngl", "99", *flags.split()]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def time_alone(self, case: Case, gguf: Path) -> Speeds:
        def speed(flags: str) -> float:
            (result,) = json.loads(self.run("llama-bench", gguf, f"{flags} -fa 1 -r {self.trials} -o json"))
            if not result["gpu_info"]:
                raise SystemExit("llama.cpp found no GPU and ran on the CPU")
            self.name = f"llama.cpp b{result['build_number']}"
            return float(result["avg_ts"])

        return Speeds(
            prefill=speed(f"-ub 2048 -b 4096 -p {case.prompt_tokens} -n 0"),
            decode=speed(f"-p 0 -n {GENERATION_TOKENS} -d {case.prompt_tokens}"),
        )

    def time_streams(self, case: Case, gguf: Path) -> Speeds:
        """The last of two runs, since the first compiles kernels."""
        context = case.streams * (case.prompt_tokens + 2 * GENERATION_TOKENS)
        flags = f"-fa on -c {context} -b 4096 -ub 2048 -npp {case.prompt_tokens} -ntg {GENERATION_TOKENS}"
        flags += f" -npl {case.streams},{case.streams} --output-format jsonl"
        lines = self.run("llama-batched-bench", gguf, flags).splitlines()
        result = json.loads([line for line in lines if line.startswith("{")][-1])
        return Speeds(result["speed_pp"], result["speed_tg"])
