"""Whole tokenizers, published and trained here, against the `tokenizers` library."""

import json
import random

import pytest
from text.tokenizer.driven import Driven, assert_each_equal
from text.tokenizer.families import BYTE_TOKENS, TRAINED
from text.tokenizer.texts import corpus_texts, damaged_texts, generated_texts, long_runs
from tokenizers import Tokenizer

PUBLISHED = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}
PLAIN_ADDED_TOKENS = {"\n\n", "\n\n\n", "\t\t", "▁▁", "<table>", "</td>", "python"}


@pytest.fixture(scope="module", params=[*PUBLISHED, *TRAINED])
def family(request, build, tmp_path_factory):
    if request.param in PUBLISHED:
        from huggingface_hub import hf_hub_download

        try:
            return Driven(build, hf_hub_download(PUBLISHED[request.param], "tokenizer.json"))
        except OSError as error:
            pytest.skip(f"{PUBLISHED[request.param]} cannot be downloaded: {error}")
    path = tmp_path_factory.mktemp(request.param) / "tokenizer.json"
    TRAINED[request.param]().save(str(path))
    return Driven(build, path)


def markers_of(family):
    return {
        id: token.content for id, token in family.added.items() if token.content not in PLAIN_ADDED_TOKENS
    }


def test_corpus(family):
    family.check_decoding(family.check_encoding(corpus_texts(), add_special_tokens=True))


@pytest.mark.parametrize("count", [500, pytest.param(5000, marks=pytest.mark.slow)])
def test_generated_strings(family, count):
    family.check_decoding(family.check_encoding(generated_texts(count, family.added_texts, seed=count)))


def test_long_runs(family):
    family.check_encoding(long_runs(3000))


@pytest.mark.slow
def test_megabyte_runs(family):
    letters, spaces, *_ = long_runs(1 << 20)
    family.check_encoding([letters, spaces, "7" * (1 << 20)])


def test_invalid_utf8_is_read_as_repaired(family):
    texts = damaged_texts(300)
    expected = family.reference_ids([text.decode(errors="replace") for text in texts])
    assert_each_equal(texts, family.encode(texts), expected)


def test_any_ids_decode(family):
    """Random ids cut characters apart, and some lie past the vocabulary."""
    rng = random.Random(3)
    size = family.reference.get_vocab_size()
    byte_ids = [family.reference.token_to_id(token) for token in BYTE_TOKENS]
    usual = sorted({*range(1000), *family.added, size, size + 70} - set(byte_ids))
    sequences = [rng.choices(usual, k=rng.randint(0, 12)) for _ in range(300)]
    if None not in byte_ids:
        # One damaged character in each: the library would also discard sound byte tokens beside it.
        for ids in sequences:
            at = rng.randint(0, len(ids))
            ids[at:at] = [byte_ids[byte] for byte in rng.choice([b"\xf0\x9f\x98", b"\xe2", b"\x80\xff"])]
    family.check_decoding(sequences)


def test_every_token_decodes(family):
    family.check_decoding([list(range(600, family.reference.get_vocab_size()))])


def test_literal_ranges_change_nothing_without_markers(family):
    rng = random.Random(4)
    plain = sorted(PLAIN_ADDED_TOKENS)
    texts = [text.encode() for text in generated_texts(300, plain)] + damaged_texts(50)
    literal = [sorted(rng.choices(range(len(text) + 1), k=4)) for text in texts]
    assert_each_equal(texts, family.encode(texts, literal=literal), family.encode(texts))


def test_markers_in_literal_ranges_are_text(family):
    """The reference is the same tokenizer with its markers renamed, so that it cannot find them."""
    markers = markers_of(family)
    file = family.reference.to_str()
    for id, content in markers.items():
        file = file.replace(json.dumps(content, ensure_ascii=False), f'"<renamed {id}>"')
    renamed = Tokenizer.from_str(file)
    id, marker = next(iter(markers.items()))
    messages = generated_texts(300, list(markers.values()))
    texts = [marker + message + marker for message in messages]
    literal = [[len(marker), len(text.encode()) - len(marker)] for text in texts]
    expected = [
        renamed.encode(f"<renamed {id}>{message}<renamed {id}>", add_special_tokens=False).ids
        for message in messages
    ]
    assert_each_equal(texts, family.encode(texts, literal=literal), expected)
