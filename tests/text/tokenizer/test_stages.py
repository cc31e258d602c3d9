"""Each stage and option by itself, against the `tokenizers` library."""

import itertools
import json
import random
import unicodedata

import pytest
from text.tokenizer.driven import Driven, assert_each_equal
from text.tokenizer.families import BYTE_TOKENS, llama_2
from text.tokenizer.texts import CORPUS, generated_texts
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre

ALPHABET = "ab1- ▁Ġ\n"
BEHAVIORS = ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
NORMAL_FORMS = [normalizers.NFC, normalizers.NFD, normalizers.NFKC, normalizers.NFKD]


def revealing(**options):
    """Any two characters of ALPHABET merge and all others become bytes, so ids show the text and its cuts."""
    merges = list(itertools.product(ALPHABET, repeat=2))
    tokens = [*ALPHABET, *(left + right for left, right in merges), *BYTE_TOKENS, "<unk>"]
    vocab = {token: id for id, token in enumerate(tokens)}
    return Tokenizer(models.BPE(vocab, merges, **{"byte_fallback": True, **options}))


def short_texts(parts, count=400, longest=9):
    rng = random.Random(5)
    return ["".join(rng.choices(parts, k=rng.randint(0, longest))) for _ in range(count)]


@pytest.fixture
def driven(build, tmp_path):
    def drive(tokenizer, edit=lambda file: None, **stages):
        for name, stage in stages.items():
            setattr(tokenizer, name, stage)
        file = json.loads(tokenizer.to_str())
        edit(file)
        # Unlike the library's own files, this one has its keys sorted and all non-ASCII text escaped.
        (tmp_path / "tokenizer.json").write_text(json.dumps(file, sort_keys=True))
        return Driven(build, tmp_path / "tokenizer.json")

    return drive


@pytest.mark.parametrize(
    "normalizer",
    [
        *(form() for form in NORMAL_FORMS),
        normalizers.Lowercase(),
        normalizers.Strip(left=True, right=False),
        normalizers.Strip(left=False, right=True),
        normalizers.Prepend("▁"),
        normalizers.Replace("  ", ""),
        normalizers.Replace(Regex(r"\s{2,}|^\d|e$"), "$1\\"),
        normalizers.Sequence([normalizers.Strip(), normalizers.Sequence([normalizers.Prepend("É")])]),
    ],
    ids=str,
)
def test_normalizers(driven, normalizer):
    driven(revealing(), normalizer=normalizer).check_encoding([CORPUS, *generated_texts(400)])


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", BEHAVIORS)
@pytest.mark.parametrize("pattern", ["-", "aa", Regex("[-1]|b+"), Regex("-*"), Regex("(?=a)|^b|1$")])
def test_split(driven, pattern, behavior, invert):
    split = pre.Split(pattern, behavior, invert)
    driven(revealing(), pre_tokenizer=split).check_encoding(short_texts("ab1-▁\n", 200))


@pytest.mark.parametrize(
    "pre_tokenizer",
    [
        *(pre.Digits(individual) for individual in [False, True]),
        *(pre.ByteLevel(prefix, use_regex=regex) for prefix in [False, True] for regex in [False, True]),
        *(
            pre.Metaspace("▁", when, split)
            for when in ["always", "first", "never"]
            for split in [False, True]
        ),
        pre.Sequence([pre.Digits(True), pre.ByteLevel(add_prefix_space=True)]),
        pre.Sequence([pre.ByteLevel(add_prefix_space=False), pre.Split("a", "merged_with_next")]),
        pre.Sequence([pre.Split("-", "removed"), pre.Metaspace(prepend_scheme="first")]),
    ],
    ids=str,
)
@pytest.mark.parametrize("normalizer", [None, normalizers.Strip()], ids=["", "stripped"])
def test_pre_tokenizers(driven, pre_tokenizer, normalizer):
    tokenizer = revealing()
    tokenizer.add_tokens([AddedToken("<s>", special=True), AddedToken("<n>", normalized=True)])
    texts = short_texts([*ALPHABET, "<s>", "<n>", "é", "²"])
    driven(tokenizer, normalizer=normalizer, pre_tokenizer=pre_tokenizer).check_encoding(texts)


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=4)), ids=str)
def test_added_tokens(driven, flags):
    options = dict(zip(["single_word", "lstrip", "rstrip", "normalized"], flags, strict=True))
    tokenizer = revealing()
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    tokenizer.add_tokens([AddedToken(text, **options) for text in ["<X>", "<X>a", "ab", "É"]])
    tokenizer.add_tokens([AddedToken("a<", special=True), AddedToken("x>b", normalized=True)])
    parts = [
        "<X>",
        "<x>",
        "＜X>",
        "a",
        "b",
        "1",
        "_",
        "-",
        " ",
        " ",
        "\n",
        "\u3000",
        "É",
        "e\u0301",
        "\u200d",
    ]
    subject = driven(tokenizer)
    subject.check_decoding(subject.check_encoding(short_texts(parts)))


def test_added_whitespace_inside_stripped_whitespace(driven):
    tokenizer = revealing()
    tokenizer.add_tokens([AddedToken("<s>", lstrip=True, rstrip=True), AddedToken("  "), AddedToken("\n")])
    driven(tokenizer).check_encoding(short_texts(["<s>", " ", " ", "\n", "a"]))


def test_added_tokens_are_numbered_in_order_whatever_the_file_says(driven):
    def scramble(file):
        for token, id in zip(file["added_tokens"], [900, 2, 500], strict=True):
            token["id"] = id
        file["added_tokens"].append(file["added_tokens"][0])

    tokenizer = revealing()
    tokenizer.add_tokens(["<x>", "ab", "<y>"])
    driven(tokenizer, scramble).check_encoding(["<x>ab<y>"])


@pytest.mark.parametrize("byte_fallback", [False, True])
@pytest.mark.parametrize("unknown", [{}, {"unk_token": "<unk>"}, {"unk_token": "<unk>", "fuse_unk": True}])
def test_unknown_characters(driven, unknown, byte_fallback):
    def drop_a_byte(file):
        del file["model"]["vocab"]["<0xA9>"]

    subject = driven(revealing(byte_fallback=byte_fallback, **unknown), drop_a_byte)
    subject.check_encoding(short_texts("ab-éüz", longest=40))


@pytest.mark.parametrize("seed", range(8))
def test_merges_in_any_order(driven, seed):
    """Trained merges rank a token after its parts. These do not, and some come twice."""
    rng = random.Random(seed)
    words = ["".join(letters) for size in range(1, 6) for letters in itertools.product("abc", repeat=size)]
    vocab = {word: id for id, word in enumerate(words)}
    splits = [f"{word[:cut]} {word[cut:]}" for word in words for cut in range(1, len(word))]
    merges = [merge for merge in rng.choices(splits, k=900) if "c a" not in merge]

    def add_merges(file):
        file["model"]["merges"] = ["#version: 0.2", *merges]

    subject = driven(Tokenizer(models.BPE(vocab, [], ignore_merges=seed % 2 == 1)), add_merges)
    subject.check_encoding(
        [*short_texts("abc"), *short_texts("aabbc", 100, 200), *short_texts("ab", 50, 400)]
    )


def test_template_with_tokens_on_both_sides(driven):
    opening = {"id": "open", "ids": [3, 4], "tokens": ["-", " "]}
    template = processors.TemplateProcessing(single="open $A end", special_tokens=[opening, ("end", 7)])
    subject = driven(revealing(), post_processor=template)
    for add_special_tokens in [False, True]:
        subject.check_encoding(["", "ab1"], add_special_tokens)


@pytest.mark.parametrize(
    "decoder",
    [
        None,
        decoders.Fuse(),
        decoders.ByteFallback(),
        decoders.ByteLevel(),
        decoders.Replace("ab", "-"),
        *(decoders.Metaspace(prepend_scheme=when) for when in ["always", "first", "never"]),
        decoders.Sequence([decoders.Metaspace(), decoders.ByteFallback()]),
        decoders.Sequence([decoders.Fuse(), decoders.Strip("▁", 3, 0)]),
        decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", 2, 0)]),
    ],
    ids=str,
)
def test_decoders(driven, decoder):
    tokenizer = revealing()
    tokenizer.add_special_tokens(["<s>", "<é ▁>"])
    subject = driven(tokenizer, decoder=decoder)
    subject.check_decoding(subject.check_encoding(short_texts([*ALPHABET, "▁", "Ġ", "<s>", "<é ▁>", "灯"])))


def test_normalized_special_tokens_in_a_sentencepiece_file(driven):
    def normalize_all(file):
        for token in file["added_tokens"]:
            token["normalized"] = True

    subject = driven(llama_2(), normalize_all)
    sequences = subject.check_encoding(generated_texts(300, ["<s>", " <s>", "</s>"]))
    whole = [subject.reference.decode(ids, skip_special_tokens=False) for ids in sequences]
    assert_each_equal(sequences, subject.decode(sequences), whole)
    # The library fails to skip a special token that normalization has respelled.
    bare = [subject.reference.decode([id for id in ids if id not in subject.added]) for ids in sequences]
    assert_each_equal(sequences, subject.decode(sequences, skip_special_tokens=True), bare)


def every_character(between=""):
    """The planes in which Unicode has assigned anything but private use, in lines."""
    characters = [chr(c) for c in [*range(0xD800), *range(0xF900, 0x34000), *range(0xE0000, 0xE0200)]]
    return [between.join(characters[at : at + 16]) for at in range(0, len(characters), 16)]


@pytest.mark.slow
@pytest.mark.parametrize("normalizer", [*(form() for form in NORMAL_FORMS), normalizers.Lowercase()], ids=str)
def test_normalizers_on_every_character(driven, normalizer):
    decomposed = [unicodedata.normalize("NFD", line) for line in every_character()]
    texts = [*decomposed, *every_character("\u0334\u0345")]
    driven(revealing(), normalizer=normalizer).check_encoding(texts)


@pytest.mark.slow
@pytest.mark.parametrize(
    "pattern",
    [
        r"\s",
        r"\d",
        r"\p{L}",
        r"\p{N}",
        r"\p{M}",
        r"\p{Lu}|\p{Lm}",
        r"\p{Ll}|\p{Lt}",
        r"\p{P}|\p{Han}",
        "(?i:[a-z])",
    ],
)
def test_classes_on_every_character(driven, pattern):
    keep_matches = pre.Split(Regex(pattern), "removed", invert=True)
    driven(revealing(), pre_tokenizer=keep_matches).check_encoding(every_character())


@pytest.mark.slow
def test_digits_on_every_character(driven):
    mark_pieces = pre.Sequence([pre.Digits(individual_digits=True), pre.Metaspace()])
    driven(revealing(), pre_tokenizer=mark_pieces).check_encoding(every_character())
