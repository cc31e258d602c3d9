"""lm-evaluation-harness scores a task through /v1/completions as it does through transformers."""

import json

import pytest

QUESTIONS = [
    ("The capital of France is", ["Paris", "a river in Peru", "Rome"], 0),
    ("Two plus two equals", ["seventeen", "four", "a banana"], 1),
    ("Water freezes at a temperature of", ["fifty miles", "100 °C", "zero degrees Celsius"], 2),
    ("The opposite of hot is", ["cold", "warm", "green"], 0),
    ("A spider has", ["wings and a beak", "eight legs", "two legs"], 1),
    ("The chemical symbol of tungsten is", ["Tu", "Tn", "W"], 2),
]


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    import datasets
    import lm_eval.tasks

    rows = [dict(zip(["question", "choices", "answer"], question, strict=True)) for question in QUESTIONS]
    task = {
        "task": "facts",
        "custom_dataset": lambda **_: {"test": datasets.Dataset.from_list(rows)},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }
    manager = lm_eval.tasks.TaskManager(include_defaults=False)

    def run(kind, **arguments):
        result = lm_eval.simple_evaluate(
            kind, arguments, tasks=[dict(task)], batch_size=4, task_manager=manager, bootstrap_iters=0
        )
        scores = [score for sample in result["samples"]["facts"] for score in sample["filtered_resps"]]
        return [result["results"]["facts"][name] for name in ("acc,none", "acc_norm,none")], scores

    return run


def test_the_harness_agrees_with_transformers(evaluate, real_server, real_model):
    url = real_server.url + "/v1/completions"
    accuracy, scores = evaluate(
        "local-completions", base_url=url, model=str(real_model), tokenizer_backend="huggingface"
    )
    expected_accuracy, expected = evaluate("hf", pretrained=str(real_model), dtype="float32", device="cpu")
    errors = [abs(ours[0] - theirs[0]) for ours, theirs in zip(scores, expected, strict=True)]
    print(json.dumps({"accuracy": accuracy, "largest_error": max(errors)}))
    assert len(scores) == 18 and accuracy == expected_accuracy
    assert max(errors) < 0.02  # nats, over a whole continuation
    assert [is_greedy for _, is_greedy in scores] == [is_greedy for _, is_greedy in expected]
