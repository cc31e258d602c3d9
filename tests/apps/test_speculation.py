import pytest


def test_prompt_lookup_speeds_a_real_copy_without_changing_it(scoria, real_model):
    sentence = "The quick brown fox jumps over the lazy dog near the old stone bridge."
    flags = ["generate", "--model", real_model, "--device", "cpu", "-m", 30, "--ignore-chat-template"]
    flags += ["-p", f"{sentence} {sentence} The quick"]
    plain, looked_up = scoria.json(*flags), scoria.json(*flags, "--prompt-lookup")
    assert looked_up["tokens"] == plain["tokens"]
    assert plain["draft_tokens"] == 0 and looked_up["draft_tokens"] >= looked_up["accepted_draft_tokens"] > 8
    assert "drafts: " in scoria.run(*flags, "--prompt-lookup").stderr


def test_a_draft_model_as_slow_as_its_target_is_never_asked(generate, tiny):
    reply = generate("--draft-model", tiny)
    assert (reply["tokens"], reply["draft_tokens"]) == (generate()["tokens"], 0)


def test_bad_flags(scoria, on_tiny, tiny):
    assert "choose one" in scoria.error(
        "generate", *on_tiny, "--draft-model", tiny, "--prompt-lookup", status=2
    )
    assert "--num-draft-tokens" in scoria.error("generate", *on_tiny, "--num-draft-tokens", 16, status=2)
    assert "--forced-acceptance" in scoria.error("benchmark", *on_tiny, "--fixed-draft-length", status=2)


@pytest.mark.parametrize(("acceptance", "checked", "accepted"), [(1, 15, 15), (0, 54, 0)])
def test_forced_acceptance(scoria, on_tiny, acceptance, checked, accepted):
    flags = ["benchmark", *on_tiny, "-p", 10, "-g", 21, "-n", 1, "--temp", 1, "--num-draft-tokens", 3]
    flags += ["--forced-acceptance", acceptance, "--fixed-draft-length"]
    report = scoria.json(*flags)
    drafts = report["speculation"]
    assert (drafts["draft_tokens"], drafts["accepted_draft_tokens"]) == (checked, accepted)
    assert drafts["forced_acceptance"] == acceptance
    seconds_per_step = 20 / report["generation_tps"] / (20 - accepted)
    assert drafts["step_cost"] == pytest.approx(seconds_per_step * drafts["plain_generation_tps"])
    assert "Forced acceptance" in scoria.output(*flags)
