"""A tool loop with a real model.

It was not trained to call tools, and left alone it repeats its call, so both of its turns are constrained.
"""

import json

import pytest
from huggingface_hub import snapshot_download
from support.conversations import APIS
from support.server import Server

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
RUN_TERMINAL = {
    "name": "run_terminal",
    "description": "Runs a shell command.",
    "strict": True,
    "parameters": {
        "type": "object",
        "properties": {"command": {"type": "string", "maxLength": 40}},
        "required": ["command"],
        "additionalProperties": False,
    },
}
ANSWER = {
    "type": "object",
    "properties": {"machine_name": {"type": "string", "maxLength": 20}},
    "required": ["machine_name"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def server(scoria):
    try:
        folder = snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])
    except OSError as error:
        pytest.skip(f"{MODEL} cannot be downloaded: {error}")
    with Server(scoria, "--model", folder, "--device", "cpu", "--max-context", 1024) as server:
        yield server


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", APIS)
def test_the_answer_comes_from_the_result(server, api, stream):
    conversation = api(server, stream, tools=[RUN_TERMINAL])
    question = "Run the command hostname, and tell me the name of this machine."
    first = conversation.ask(question, temperature=0, **api.options(choice="required", several=False, cap=60))
    assert (first.calls, first.stop) == ([("run_terminal", {"command": "hostname"})], api.CALLED)
    second = conversation.give_results(
        "basalt", temperature=0, **api.options(choice="none", schema=ANSWER, cap=60)
    )
    assert (json.loads(second.text), second.stop) == ({"machine_name": "basalt"}, api.END)
