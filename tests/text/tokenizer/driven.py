"""Runs Scoria's tokenizer through tokenizer_driver, beside the `tokenizers` library on the same file."""

import subprocess

from tokenizers import Tokenizer


def packed(text):
    return "x" + (text.encode() if isinstance(text, str) else text).hex()


class Driven:
    def __init__(self, build, path):
        self.command = [build / "tests" / "tokenizer_driver", path]
        self.reference = Tokenizer.from_file(str(path))
        self.added = self.reference.get_added_tokens_decoder()
        self.added_texts = sorted(token.content for token in self.added.values())

    def ask(self, requests):
        lines = "".join(" ".join(map(str, request)) + "\n" for request in requests)
        result = subprocess.run(self.command, input=lines, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stderr
        return [line.split() for line in result.stdout.splitlines()]

    def encode(self, texts, add_special_tokens=False, literal=None):
        """`literal` holds, for each text, its ranges' bounds in one flat list."""
        requests = [
            ["encode", int(add_special_tokens), packed(text), *bounds]
            for text, bounds in zip(texts, literal or [[]] * len(texts), strict=True)
        ]
        return [[int(word) for word in reply] for reply in self.ask(requests)]

    def decode(self, sequences, skip_special_tokens=False):
        """Also checks that streaming gives the same text, in pieces that are each valid UTF-8."""
        texts = []
        for reply in self.ask(["decode", int(skip_special_tokens), *ids] for ids in sequences):
            text, *pieces = (bytes.fromhex(word[1:]).decode() for word in reply)
            assert "".join(pieces) == text
            texts.append(text)
        return texts

    def reference_ids(self, texts, add_special_tokens=False):
        return [self.reference.encode(text, add_special_tokens=add_special_tokens).ids for text in texts]

    def check_encoding(self, texts, add_special_tokens=False):
        expected = self.reference_ids(texts, add_special_tokens)
        assert_each_equal(texts, self.encode(texts, add_special_tokens), expected)
        return expected

    def check_decoding(self, sequences):
        for skip in [False, True]:
            expected = [self.reference.decode(ids, skip_special_tokens=skip) for ids in sequences]
            assert_each_equal(sequences, self.decode(sequences, skip), expected)


def assert_each_equal(inputs, actual, expected):
    """Reports the shortest input that fails, around its first difference."""
    failures = [case for case in zip(inputs, actual, expected, strict=True) if case[1] != case[2]]
    if not failures:
        return
    given, got, wanted = min(failures, key=lambda case: len(case[0]))
    shared = min(len(got), len(wanted))
    start = max(0, next((i for i in range(shared) if got[i] != wanted[i]), shared) - 4)
    raise AssertionError(
        f"{len(failures)} of {len(inputs)} differ. For {given[:80]!a}, from {start}: "
        f"got {got[start : start + 16]!a}, expected {wanted[start : start + 16]!a}"
    )
