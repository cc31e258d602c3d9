"""Tenants, drafts, schemas and the disk cache in one server change no bit of a hybrid model's answers."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.program import Program
from support.server import Server

STORY = list(b"the quick brown fox jumps over the lazy dog; " * 4)
SCHEMA = {"type": "array", "items": {"enum": ["fox", "dog"]}, "minItems": 6}
SAMPLED = {"max_tokens": 40, "temperature": 0.5, "seed": 3, "logprobs": 2}
REQUESTS = [
    {"prompt": STORY, "max_tokens": 40, "temperature": 0, "logprobs": 2},
    {"prompt": STORY[:150], **SAMPLED, "frequency_penalty": 0.3},
    {
        "prompt": STORY[7:],
        **SAMPLED,
        "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
    },
]


def answers(server, keys):
    """Each key's choices and cached tokens for each request, all asked at once."""

    def ask(key, request):
        reply = server.json("/v1/completions", request, Authorization=f"Bearer {key}")
        return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    with ThreadPoolExecutor(len(keys) * len(REQUESTS)) as pool:
        futures = [pool.submit(ask, key, request) for key in keys for request in REQUESTS]
        return tuple(zip(*(future.result() for future in futures), strict=True))


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("family", "drafter"), [("gemma4", "gemma4"), ("qwen3_5_moe", "qwen3")])
def test_answers_equal_a_plain_servers(family, drafter, device, build, tiny_checkpoint, tmp_path):
    scoria = Program(build / "bin/scoria-lavapipe", tmp_path)
    common = ["--model", tiny_checkpoint(family), "--device", device, "--max-context", 256, "--max-batch", 4]
    with Server(scoria, *common, "--no-prefix-cache") as server:
        expected, _ = answers(server, ["anyone"])
    assert expected[2][0]["text"].lstrip().startswith("[")

    features = ["--api-key", "ada", "--api-key", "bob", "--cache-dir", tmp_path / "cache"]
    with Server(scoria, *common, *features, "--draft-model", tiny_checkpoint(drafter)) as server:
        assert answers(server, ["ada"])[0] == expected
        assert server.stop() == 0
    with Server(scoria, *common, *features, "--prompt-lookup") as server:
        choices, cached = answers(server, ["ada", "bob"])
    assert choices == 2 * expected
    assert min(cached[:3]) >= 96, "ada's prompts come from the disk"
    assert cached[5] == 0, "bob's do not"
