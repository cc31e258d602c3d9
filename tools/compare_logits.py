#!/usr/bin/env python3
"""Holds a device to transformers on a full-size checkpoint, where no real weights are at hand.

transformers writes a seeded checkpoint in the shapes of a config. Scoria then runs it in bf16, and quantized
at load to 8 and 4 bits, in both roles. The reference is transformers in f32 on the same weights. Prints each
mean KL divergence, and exits with 1 if one is not under its bound.

    ./dev build model_logits
    ./dev exec python tools/compare_logits.py bench/configs/qwen3-0.6b.json --device vulkan
    ./dev exec python tools/compare_logits.py bench/configs/gpt-oss-20b.json --device vulkan --few-layers

GPT-OSS keeps its experts in mxfp4 throughout, as it is published. The tool needs only torch and transformers,
with accelerate for GPT-OSS, and no network. The tests of the models use its parts too.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from seeded_models import (
    ROUTERS,
    convert_to_openai_layout,
    is_matrix,
    load_reference,
    reference_logits,
    seeded_model,
    seeded_tokens,
    steady_routing,
    with_few_layers,
)

# Of the mean KL divergence, in nats.
FLOAT_BOUND = 0.002
QUANTIZED_BOUND = 0.005
# Of the relative error, on the reference back end.
REFERENCE_BOUND = 1e-4
# Near-uniform predictions would meet those bounds whatever the model computed.
MIN_DISTANCE_FROM_UNIFORM = 1.5

GROUP_SIZE = 64
ROLES = ("prompt", "generated")


class NoDevice(Exception):
    """This build or this machine lacks the device."""


class LogitsProgram:
    """A running tests/model_logits."""

    def __init__(self, process: "subprocess.Popen[str]", output: Path) -> None:
        self._process = process
        self._output = output

    def logits(self, model: Path, tokens: Sequence[int], **options: Any) -> torch.Tensor:
        """[tokens, vocabulary]. The options are the job's: device, role, chunk and quantization."""
        assert self._process.stdin and self._process.stdout
        job = {"model": str(model), "tokens": list(tokens), "output": str(self._output), **options}
        print(json.dumps(job), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        if not line:
            raise RuntimeError(f"model_logits ended with status {self._process.wait()}")
        reply = json.loads(line)
        if "no_device" in reply:
            raise NoDevice(reply["no_device"])
        if "error" in reply:
            raise RuntimeError(reply["error"])
        values = torch.from_file(
            str(self._output), size=self._output.stat().st_size // 4, dtype=torch.float32
        )
        self._output.unlink()  # the mapping lives on, and the next job gets a new file
        return values.view(len(tokens), -1)


@contextmanager
def logits_program(path: Path) -> Iterator[LogitsProgram]:
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process,
    ):
        yield LogitsProgram(process, Path(folder) / "logits")


def mean_kl(expected: torch.Tensor, actual: torch.Tensor) -> float:
    """KL(expected || actual) of two sets of logits, averaged over their rows."""
    assert expected.shape == actual.shape
    total = 0.0
    for wanted, got in zip(expected.split(32), actual.split(32), strict=True):
        log_p = wanted.double().log_softmax(-1)
        log_q = got.to(wanted.device).double().log_softmax(-1)
        total += float((log_p.exp() * (log_p - log_q)).sum())
    return total / len(expected)


def relative_error(expected: torch.Tensor, actual: torch.Tensor) -> float:
    """Of the worst row, in the maximum norm."""
    return float(((actual - expected).abs().amax(-1) / expected.abs().amax(-1)).max())


def distance_from_uniform(logits: torch.Tensor) -> float:
    return mean_kl(logits, logits.new_zeros(1).expand_as(logits))


def affine_round_trip(weight: torch.Tensor, bits: int, group_size: int, stored: torch.dtype) -> torch.Tensor:
    """In f32, what MLX's affine quantizer makes of `weight`, with scales and biases of type `stored`."""
    groups = weight.float().reshape(-1, group_size)
    low, high = groups.aminmax(dim=1, keepdim=True)
    top_code = 2**bits - 1
    from_low = low.abs() > high.abs()
    edge = torch.where(from_low, low, high)
    # CUDA would turn division by a plain number into a product, which rounds differently.
    step = ((high - low) / torch.full_like(high, top_code)).clamp(min=1e-7)
    step = torch.where(from_low, step, -step)
    steps_to_zero = (edge / step).round()
    scale = torch.where(steps_to_zero != 0, edge / steps_to_zero, step)
    bias = torch.where(steps_to_zero != 0, edge, 0)
    codes = ((groups - bias) / scale).round_().clamp_(0, top_code)
    return codes.mul_(scale.to(stored).float()).add_(bias.to(stored).float()).view(weight.shape)


def quantize_reference(model: Any, bits: int, has_mxfp4_experts: bool) -> None:
    """As mlx-lm's converter would."""
    for name, parameter in model.named_parameters():
        if (
            is_matrix(name, parameter)
            and parameter.shape[-1] % GROUP_SIZE == 0
            and not (has_mxfp4_experts and ".experts." in name)
        ):
            width = 8 if name.endswith((*ROUTERS, "shared_expert_gate.weight")) else bits
            for part in parameter.data.flatten(0, -2).split(1 << 14):  # bounds the temporaries
                part.copy_(affine_round_trip(part, width, GROUP_SIZE, torch.bfloat16))


def compare(
    program: LogitsProgram, config: Mapping[str, Any], options: argparse.Namespace, folder: Path
) -> bool:
    device, count = options.device, options.tokens
    torch_device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_float32_matmul_precision("highest")  # no TF32
    config = {key: value for key, value in config.items() if not key.startswith("quantization")}
    if options.few_layers:
        config = with_few_layers(config)
    model = seeded_model(config, torch_device, score_deviation=2 if options.few_layers else 1)
    if not options.free_routing:
        steady_routing(model)
    model.to(torch.bfloat16).save_pretrained(folder)
    del model
    has_mxfp4_experts = config["model_type"] == "gpt_oss"
    if has_mxfp4_experts:
        convert_to_openai_layout(folder, torch_device)
    tokens = seeded_tokens(count, config["vocab_size"])

    print(f"{count} tokens on {device}, against transformers in f32 on {torch_device}")
    print(f"{'weights':8} {'role':10} {'mean KL':>9} {'bound':>6} {'from uniform':>13}")
    passed = True
    for width in options.bits:
        bits = None if width == 16 else width
        model = load_reference(folder, torch_device)
        if bits:
            quantize_reference(model, bits, has_mxfp4_experts)
        expected = reference_logits(model, tokens)
        del model
        torch.cuda.empty_cache()  # the device under test may be the same
        distance = distance_from_uniform(expected)
        bound = QUANTIZED_BOUND if bits or has_mxfp4_experts else FLOAT_BOUND
        quantization = {"bits": bits, "group_size": GROUP_SIZE} if bits else None
        for role in ROLES:
            chunk = 128 if role == "prompt" else 1
            actual = program.logits(
                folder, tokens, device=device, role=role, chunk=chunk, quantization=quantization
            )
            divergence = mean_kl(expected, actual)
            good = divergence < bound and distance > MIN_DISTANCE_FROM_UNIFORM
            passed &= good
            weights = f"{bits}-bit" if bits else "bf16"
            verdict = "ok" if good else "FAILED"
            print(
                f"{weights:8} {role:10} {divergence:9.2e} {bound:6} {distance:13.2f}  {verdict}", flush=True
            )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("config", type=Path, help="a bare config file, such as those in bench/configs")
    parser.add_argument("--device", default="cpu", help="cpu, vulkan[:N] or cuda[:N] (default: %(default)s)")
    parser.add_argument("--tokens", type=int, default=2048, help="default: %(default)s")
    parser.add_argument(
        "--few-layers", action="store_true", help="keep one layer of each kind, at full width"
    )
    parser.add_argument(
        "--free-routing", action="store_true", help="let rounding swap experts, to see what that costs"
    )
    parser.add_argument(
        "--bits", type=int, nargs="+", choices=[16, 8, 4], default=[16, 8, 4], help="default: all three"
    )
    parser.add_argument(
        "--program",
        type=Path,
        default=Path(__file__).resolve().parent.parent / "build/tests/model_logits",
        help="default: %(default)s",
    )
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    try:
        config = json.loads(arguments.config.read_text())
        with logits_program(arguments.program.resolve()) as program, tempfile.TemporaryDirectory() as folder:
            return 0 if compare(program, config, arguments, Path(folder)) else 1
    except (NoDevice, OSError, RuntimeError) as error:
        print(f"compare_logits: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
