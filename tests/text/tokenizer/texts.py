"""The texts on which tokenizers are compared."""

import random
import unicodedata
from pathlib import Path

CORPUS = (Path(__file__).parent / "corpus.txt").read_text(encoding="utf-8")

# Where patterns, Unicode versions and normal forms have their edges.
AWKWARD = [
    *" \t\n\r\x0b\x0c\x00\x1c\x1f\x7f\x85\xa0\xad\u1680\u180e\u2003\u200b\u200d\u2028\u202f\u3000\ufeff",
    *["  ", "   ", "\r\n", "\n\n", " \n ", "▁", "▁▁", "Ġ", "/", "_", "-", "'", "<", ">", "<0x41>"],
    *["'s", "'S", "'\u017f", "'T", "'re", "'VE", "'m", "'Ll", "'d", "\u212a", "ß", "ﬆ", "İ", "Σ", "ǅ", "ʰ"],
    *["0", "12", "345", "6789", "²", "Ⅷ", "٣", "\U00010d40", "\U00011de0", "\U00016ff4"],
    *"\u0301\u0307\u0323\u0334\u0344\u0345\u093c\u0958\u09c7\u09be\u0f73\u1df8\u212b\u32ff\ufdfa\u3099",
    *["e", "A", "か", "\u1100", "\u1161", "\u11a7", "\u11a8", "가", "\U00011935\U00011930", "\U000105d2"],
    *["\ufffd", "\uffff", "\ud7ff", "\ue000", "\U0002ebf0", "\U000323b0", "\U0010ffff"],
]

# Each is repeated until it fills a text.
RUNS = ["a", "A", " ", "\n", " \n", "\t", "7", "=", "\0", "ab", "the", "灯", "😀", "\u0301\u0323", "<|", "▁"]


def corpus_texts():
    return [
        "",
        CORPUS,
        CORPUS.replace("\n", "\r\n"),
        CORPUS.upper(),
        "".join(CORPUS.split()),
        unicodedata.normalize("NFD", CORPUS),
        *CORPUS.splitlines(),
    ]


def generated_texts(count, markers=(), seed=0):
    """Short mixtures of corpus, awkward characters, any characters, and whole or cut markers."""
    rng = random.Random(seed)

    def part():
        kind = rng.random()
        if kind < 0.25:
            start = rng.randrange(len(CORPUS))
            return CORPUS[start : start + rng.randint(1, 24)]
        if kind < 0.35:
            return chr(rng.choice([rng.randrange(0xD800), rng.randrange(0xE000, 0x20000)]))
        if kind < 0.55 and markers:
            marker = rng.choice(markers)
            return rng.choice([marker, marker, marker, marker[:-1], marker[1:], marker.upper()])
        return rng.choice([" ", *rng.sample(AWKWARD, 4)]) * rng.choice([1, 1, 1, 1, 1, 2, 3, 30])

    return ["".join(part() for _ in range(rng.randint(1, 12))) for _ in range(count)]


def long_runs(size):
    """Texts of about `size` bytes that have few places to split, or none."""
    letters = "".join(random.Random(1).choices("etaoinshr", k=size))
    return [letters, " " * size + "x", *(unit * (size // len(unit.encode())) for unit in RUNS)]


def damaged_texts(count):
    """Bytes that are mostly not UTF-8."""
    rng = random.Random(2)
    whole = CORPUS.encode()
    bad = [b"\x80", b"\xc0\xaf", b"\xe0\x80\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xf0\x9f", b"\xff"]

    def part():
        start = rng.randrange(len(whole))
        return rng.choice([whole[start : start + rng.randint(1, 9)], rng.choice(bad), rng.randbytes(3)])

    return [b"".join(part() for _ in range(rng.randint(1, 6))) for _ in range(count)]
