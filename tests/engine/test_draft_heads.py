"""A draft head, as the engine drives it, guesses what an independent implementation does.

A wrong weight, hidden state or position only lowers acceptance, so no reply could show one.
"""

import functools
import json
import shutil
import subprocess

import pytest
import safetensors.torch
import torch
from compare_logits import FLOAT_BOUND, REFERENCE_BOUND, mean_kl, relative_error
from models.draft_heads import AssistantReference, MtpReference, add_mtp_head
from models.mlx_checkpoints import convert
from models.tiny_checkpoints import restore_published_keys, write_checkpoint
from models.tiny_configs import VOCABULARY
from seeded_models import seeded_tokens

TOKENS = seeded_tokens(92, VOCABULARY)
# The first resumes from the cache, and both replies cross a page.
PROMPTS = [TOKENS[:88], TOKENS[70:]]
MAX_TOKENS = 14


@pytest.fixture(scope="module")
def prepared(tiny_checkpoint, tmp_path_factory):
    """A model's folder, that of its head unless it holds one, and the reference."""

    @functools.cache
    def with_mtp(name):
        folder = write_checkpoint(name, tmp_path_factory.mktemp(name), save_original_format=False)
        restore_published_keys(name, folder)
        add_mtp_head(name, folder)
        return folder, MtpReference(folder)

    @functools.cache
    def prepare(case):
        if "assistant" in case:
            model, head = tiny_checkpoint("gemma4"), tiny_checkpoint(case)
            return model, head, AssistantReference(model, head)
        name, _, form = case.partition("-")
        source, reference = with_mtp(name)
        if not form:
            return source, None, reference
        from mlx_vlm.speculative.drafters.qwen3_5_mtp.split import split_qwen3_5_mtp

        folder = tmp_path_factory.mktemp(case)
        convert(source, folder / "model", quantize=False)
        if form == "split":
            return folder / "model", split_qwen3_5_mtp(str(source), str(folder / "head")), reference
        # A converted model, with the head's tensors as they were before.
        stored = safetensors.torch.load_file(source / "model.safetensors")
        head = {name: values for name, values in stored.items() if name.startswith("mtp.")}
        (folder / "model/model.safetensors.index.json").unlink()
        safetensors.torch.save_file(head, folder / "model/model-mtp.safetensors")
        return folder / "model", None, reference

    return prepare


@pytest.fixture
def run_trace(build):
    def run(model, head, device):
        job = {"model": str(model), "head": head and str(head), "device": device}
        text = json.dumps(job | {"prompts": PROMPTS, "max_tokens": MAX_TOKENS})
        return subprocess.run(
            [build / "tests/draft_trace"], input=text, capture_output=True, text=True, check=False
        )

    return run


@pytest.fixture
def compared(prepared, run_trace):
    """The reference's logits for every guess, and Scoria's."""

    def compare(case, device):
        model, head, reference = prepared(case)
        result = run_trace(model, head, device)
        assert result.returncode == 0, result.stderr
        trace = json.loads(result.stdout)
        if "no_device" in trace:
            pytest.skip(f"there is no {device} device")
        rounds = trace["rounds"]
        assert trace["cached_tokens"] == 64
        assert trace["accepted"] > 5
        assert len(rounds) > 5
        rows = [row for round_ in rounds for row in round_["logits"]]
        found = torch.tensor([[-torch.inf if logit is None else logit for logit in row] for row in rows])
        assert found.argmax(-1).tolist() == [token for round_ in rounds for token in round_["guesses"]]
        return torch.cat([reference.logits(round_["known"], round_["guesses"]) for round_ in rounds]), found

    return compare


@pytest.mark.parametrize(
    "case",
    [
        *("qwen3_5", "qwen3_5-mixed", "qwen3_5_moe", "qwen3_5_moe-split"),
        *("gemma4_assistant", "gemma4_assistant-ordered"),
    ],
)
def test_reference_guesses_alike(case, compared):
    expected, found = compared(case, "reference")
    assert torch.equal(expected.argmax(-1), found.argmax(-1))
    assert torch.equal(expected.isfinite(), found.isfinite())
    error = relative_error(expected.nan_to_num(neginf=0), found.nan_to_num(neginf=0))
    print(f"\n{case}: relative error {error:.1e} over {len(found)} guesses")
    assert error < REFERENCE_BOUND


@pytest.mark.parametrize("case", ["qwen3_5", "gemma4_assistant"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.slow), "cuda"])
def test_device_guesses_alike(device, case, compared):
    divergence = mean_kl(*compared(case, device))
    print(f"\n{case} {device}: mean KL {divergence:.1e}")
    assert divergence < FLOAT_BOUND


def test_a_checkpoint_without_a_head_is_refused(tiny_checkpoint, run_trace):
    assert "the checkpoint has no MTP head" in run_trace(tiny_checkpoint("qwen3_5"), None, "reference").stderr


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda order: order.clamp(min=1), "does not list each of 0 to 300 once"),
        (lambda order: order - 1, "does not list each of 0 to 300 once"),
        (lambda order: order.float(), "expected 301 integers"),
    ],
)
def test_a_wrong_order_of_tokens_is_refused(change, cause, tiny_checkpoint, run_trace, tmp_path):
    head = shutil.copytree(tiny_checkpoint("gemma4_assistant-ordered"), tmp_path / "head")
    stored = safetensors.torch.load((head / "model.safetensors").read_bytes())
    stored["masked_embedding.token_ordering"] = change(stored["masked_embedding.token_ordering"])
    safetensors.torch.save_file(stored, head / "model.safetensors")
    assert cause in run_trace(tiny_checkpoint("gemma4"), head, "reference").stderr
