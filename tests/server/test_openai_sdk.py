"""OpenAI's own client, against a real model."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def client(real_server):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(
        base_url=real_server.url + "/v1", api_key="secret", max_retries=0, http_client=direct
    )


@pytest.fixture
def chat(client):
    defaults = {"model": "smol", "messages": QUESTION, "temperature": 0, "max_completion_tokens": 12}
    return lambda **options: client.chat.completions.create(**defaults | options)


@pytest.fixture
def complete(client):
    defaults = {"model": "smol", "prompt": "1, 2, 3, 4,", "temperature": 0, "max_tokens": 6}
    return lambda **options: client.completions.create(**defaults | options)


def test_models(client):
    assert [(model.id, model.max_model_len) for model in client.models.list()] == [("smol", 1024)]
    assert client.models.retrieve("smol").id == "smol"


def test_chat_gives_the_same_streamed_or_not(client, chat):
    whole = chat()
    type(whole).model_validate(whole.to_dict())
    message = whole.choices[0].message
    assert (message.role, message.content) == ("assistant", "The capital of France is Paris.")
    assert (whole.choices[0].finish_reason, whole.usage.completion_tokens) == ("stop", 8)

    *chunks, last = chat(stream=True, stream_options={"include_usage": True})
    for chunk in [*chunks, last]:
        type(chunk).model_validate(chunk.to_dict())
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == message.content
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    assert last.usage.prompt_tokens_details.cached_tokens == 32

    with client.chat.completions.stream(
        model="smol", messages=QUESTION, temperature=0, logprobs=True
    ) as stream:
        gathered = stream.get_final_completion().choices[0]
    assert (
        "".join(item.token for item in gathered.logprobs.content)
        == gathered.message.content
        == message.content
    )


def test_stop_strings_limits_and_a_begun_reply(chat):
    stopped = chat(stop=["ance is"]).choices[0]
    assert (stopped.message.content, stopped.finish_reason) == ("The capital of Fr", "stop")
    cut = chat(max_completion_tokens=2).choices[0]
    assert (cut.message.content, cut.finish_reason) == ("The capital", "length")
    begun = [*QUESTION, {"role": "assistant", "content": "The capital", "prefix": True}]
    assert chat(messages=begun).choices[0].message.content == " of France is Paris."


def test_seeded_choices_differ_and_repeat(complete):
    first, again = ([c.text for c in complete(n=3, seed=7, temperature=2).choices] for _ in range(2))
    assert first == again and len(set(first)) == 3
    assert complete(seed=7, temperature=2).choices[0].text == first[0]


def test_completions_take_text_tokens_and_batches(real_server, complete):
    assert complete().choices[0].text == " 5, 6,"
    assert "".join(chunk.choices[0].text for chunk in complete(stream=True)) == " 5, 6,"
    key = {"Authorization": "Bearer secret"}
    tokens = real_server.json("/tokenize", {"prompt": "1, 2, 3, 4,"}, **key)["tokens"]
    assert real_server.json("/detokenize", {"tokens": tokens}, **key)["prompt"] == "1, 2, 3, 4,"
    batch = complete(prompt=[tokens, tokens[:-3]], echo=True)
    assert [choice.text for choice in batch.choices] == ["1, 2, 3, 4, 5, 6,", "1, 2, 3, 4, 5,"]


def test_echo_scores_each_token_at_its_offset(complete):
    prompt = "Déjà vu, naïve café"
    choice = complete(prompt=prompt, echo=True, logprobs=2, max_tokens=0).choices[0]
    scores = choice.logprobs
    assert choice.text == "".join(scores.tokens) == prompt
    assert all(
        prompt.startswith(token, at) for token, at in zip(scores.tokens, scores.text_offset, strict=True)
    )
    assert scores.token_logprobs[0] is None and scores.top_logprobs[0] is None
    for token, logprob, top in list(
        zip(scores.tokens, scores.token_logprobs, scores.top_logprobs, strict=True)
    )[1:]:
        assert top[token] == logprob < 0 and len(top) in (2, 3)


def test_logprobs_do_not_depend_on_company(chat, complete):
    def scored():
        return chat(logprobs=True, top_logprobs=3, temperature=1, seed=1).choices[0].logprobs

    alone = scored()
    with ThreadPoolExecutor(8) as pool:
        others = [pool.submit(complete, prompt="word " * (5 * i + 1), max_tokens=i + 4) for i in range(7)]
        assert scored() == alone
        assert all(other.result().choices for other in others)


def test_errors_become_the_clients_exceptions(client, chat):
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.BadRequestError, match="maximum context length is 1024 tokens") as overflow:
        chat(messages=[{"role": "user", "content": "word " * 2000}], stream=True)
    assert overflow.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(functions=[{"name": "f"}])
    assert refusal.value.param == "functions"
