"""What the speed matrix covers: workloads, and the ways to run a back end."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from synthetic_gguf import TensorType

ROOT = Path(__file__).resolve().parent.parent
GENERATION_TOKENS = 128
TEMPERATURE, TOP_K, TOP_P = 0.7, 20, 0.95  # of the cases that sample


class Format(NamedTuple):
    """Scoria's flags, and llama.cpp's type of the same size."""

    flags: list[str]
    tensor_type: TensorType


FORMATS = {
    "bf16": Format([], TensorType.bf16),
    "8-bit": Format(["--q-bits=8", "--q-group-size=64"], TensorType.q8_0),
    "4-bit": Format(["--q-bits=4", "--q-group-size=64"], TensorType.q4_0),
}

TITLES = {
    "qwen3-0.6b": "Qwen3-0.6B",
    "qwen3-8b": "Qwen3-8B",
    "gpt-oss-20b": "gpt-oss-20b",
    "qwen3.6-35b-a3b": "Qwen3.6-35B-A3B",
    "gemma-4-26b-a4b": "Gemma 4 26B-A4B",
}


class Speeds(NamedTuple):
    """Tokens a second, over all streams."""

    prefill: float
    decode: float


@dataclass(frozen=True)
class Case:
    model: str  # in bench/configs
    weights: str
    streams: int = 1
    prompt_tokens: int = 4096
    is_sampled: bool = False
    kv_bits: int = 16

    @property
    def config(self) -> Path:
        return ROOT / "bench/configs" / f"{self.model}.json"

    @property
    def name(self) -> str:
        usual_tokens = 4096 if self.streams == 1 else 512
        details = {
            f"{self.streams} streams": self.streams > 1,
            f"{self.prompt_tokens:,} in": self.prompt_tokens != usual_tokens,
            "sampled": self.is_sampled,
            f"{self.kv_bits}-bit KV": self.kv_bits != 16,
        }
        return ", ".join([f"{TITLES[self.model]} {self.weights}", *filter(details.get, details)])

    @property
    def flags(self) -> list[str]:
        flags = [f"--model={self.config}", "--random-weights", *FORMATS[self.weights].flags]
        flags += [f"--batch-size={self.streams}", f"--kv-bits={self.kv_bits}"]
        flags += [f"--prompt-tokens={self.prompt_tokens}", f"--generation-tokens={GENERATION_TOKENS}"]
        if self.is_sampled:
            flags += [f"--temp={TEMPERATURE}", f"--top-k={TOP_K}", f"--top-p={TOP_P}"]
        return flags


SMALL = [Case("qwen3-0.6b", "bf16"), Case("qwen3-0.6b", "8-bit")]

ON_A_GPU = [
    *SMALL,
    Case("qwen3-8b", "4-bit"),
    *(Case("qwen3-8b", "4-bit", streams, 512) for streams in (8, 64, 256)),
    Case("qwen3-8b", "4-bit", 64, 512, is_sampled=True),
    Case("qwen3-8b", "4-bit", is_sampled=True),
    Case("qwen3-8b", "4-bit", prompt_tokens=1),
    *(Case("qwen3-8b", "4-bit", prompt_tokens=32768, kv_bits=bits) for bits in (16, 8, 4)),
    Case("qwen3-8b", "bf16"),
    Case("gpt-oss-20b", "8-bit"),  # the experts stay in mxfp4, for both engines
    Case("qwen3.6-35b-a3b", "8-bit"),
    Case("gemma-4-26b-a4b", "4-bit"),
]

ON_A_LOWER_TIER = [Case("qwen3-0.6b", "8-bit"), Case("qwen3-8b", "4-bit")]

ON_A_CPU = [
    *SMALL,
    Case("qwen3-0.6b", "8-bit", prompt_tokens=512),
    Case("qwen3-0.6b", "8-bit", 8, 512),
    Case("gpt-oss-20b", "8-bit", prompt_tokens=512),
]

WITH_FIXED_POINT = {"AVX2", "AVX512_VNNI"}


@dataclass(frozen=True)
class Target:
    name: str
    device: str
    cases: list[Case]
    variables: dict[str, str] = field(default_factory=dict)
    threads: int = 0  # of the CPU
    has_peer: bool = True


def gpu_targets(device: str, kernels: str) -> list[Target]:
    if device.startswith("cuda"):
        return [Target("CUDA", device, ON_A_GPU)]
    tiers = ["matrix", "integer", "portable"]
    lower = tiers[tiers.index(kernels.split()[0]) + 1 :]
    return [
        Target("Vulkan", device, ON_A_GPU),
        *(
            Target(
                f"Vulkan {tier}", device, ON_A_LOWER_TIER, {"SCORIA_VULKAN": f"tier={tier}"}, has_peer=False
            )
            for tier in lower
        ),
    ]


def cpu_targets(kernels: str, cores: int) -> list[Target]:
    """The peer is compiled for the machine, so it runs beside the best instruction set alone."""
    sets = {kernels: ON_A_CPU}
    if kernels in WITH_FIXED_POINT:
        sets[f"{kernels}_FIXED"] = [case for case in ON_A_CPU if case.weights == "bf16"]
    if kernels.startswith("AVX512"):
        sets["AVX2"] = ON_A_CPU
    return [
        Target(
            f"{name}, {threads} threads",
            "cpu",
            cases,
            {"SCORIA_CPU": name},
            threads,
            name.startswith(kernels),
        )
        for name, cases in sets.items()
        for threads in (2, 16)
        if threads <= cores
    ]
