"""Times loading and encoding with vocabularies as large as Qwen3's and Gemma 4's. See docs/tokenizers.md."""

import random
import sys
import sysconfig
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from text.tokenizer.driven import Driven, assert_each_equal, packed
from text.tokenizer.families import gemma, qwen
from text.tokenizer.texts import CORPUS, long_runs
from tokenizers import Tokenizer

BUILD = Path(__file__).parents[3] / "build"
LIBRARY = Path(sysconfig.get_path("stdlib"))


def training_text():
    """Python's library, then invented words so that a large vocabulary fills."""
    rng = random.Random(0)
    yield from (path.read_text() for path in sorted(LIBRARY.glob("*.py")))
    syllables = [
        word[at : at + 2] for word in CORPUS.split() if word.isalpha() for at in range(0, len(word), 2)
    ]
    for _ in range(4000):
        yield " ".join("".join(rng.choices(syllables, k=rng.randint(2, 4))) for _ in range(100))


def trained(train, size):
    path = BUILD / f"tokenizer-{train.__name__}-{size}.json"
    if not path.exists():
        train(training_text(), size).save(str(path))
    return path


def milliseconds(action):
    start = time.process_time()
    action()
    return 1000 * (time.process_time() - start)


def report(name, path):
    subject = Driven(BUILD, path)
    text = (LIBRARY / "pydoc_data" / "topics.py").read_text()
    text = text[: subject.reference.encode(text).offsets[100_000][0]]
    assert_each_equal([text], subject.encode([text]), subject.reference_ids([text]))
    [load], [encode] = subject.ask([["time-load"], ["time-encode", packed(text)]])
    reference_load = min(milliseconds(lambda: Tokenizer.from_file(str(path))) for _ in range(2))
    reference_encode = min(
        milliseconds(lambda: subject.reference.encode_batch_fast([text])) for _ in range(2)
    )
    print(
        f"{name}: {subject.reference.get_vocab_size()} tokens, {Path(path).stat().st_size / 1e6:.0f} MB; "
        f"load {float(load):.0f} ms (library {reference_load:.0f}); "
        f"100,000 tokens {float(encode):.1f} ms (library {reference_encode:.0f})"
    )
    if "--runs" in sys.argv:
        replies = subject.ask(["time-encode", packed(run)] for run in long_runs(1 << 20))
        print(f"  slowest megabyte run: {max(float(reply[0]) for reply in replies):.0f} ms")


if __name__ == "__main__":
    report("SmolLM2", hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"))
    report("Qwen style", trained(qwen, 151_643))
    report("Gemma style", trained(gemma, 262_144))
