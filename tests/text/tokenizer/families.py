"""Trains small tokenizers in the configurations that model families publish."""

import json

from text.tokenizer.texts import CORPUS, RUNS
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"

QWEN = [CONTRACTION, LEAD + r"\p{L}+", r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", SPACES]
QWEN_3_5 = [CONTRACTION, LEAD + r"[\p{L}\p{M}]+", r"\p{N}", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", SPACES]
LLAMA_3 = [CONTRACTION, LEAD + r"\p{L}+", r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", SPACES]
GPT_OSS = [
    f"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?",
    f"{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?",
    r"\p{N}{1,3}",
    r" ?[^\s\p{L}\p{N}]+[\r\n/]*",
    SPACES,
]

BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
TRAINING_TEXT = [*CORPUS.splitlines(keepends=True), *(unit * 40 for unit in RUNS)]


def plain(*contents):
    return [AddedToken(content, normalized=False) for content in contents]


def opening_with(tokenizer, bos):
    return processors.TemplateProcessing(
        single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
    )


def byte_level(pattern, text, size, ignore_merges=False):
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = pre.Sequence(
        [
            pre.Split(Regex("|".join(pattern)), "isolated"),
            pre.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(text, trainer)
    if ignore_merges:
        # Leaves tokens that only the look-up of a whole word can reach.
        file = json.loads(tokenizer.to_str())
        del file["model"]["merges"][-200:]
        tokenizer = Tokenizer.from_str(json.dumps(file))
    return tokenizer


def byte_fallback(specials, text, size):
    """Like a converted SentencePiece model, it has every way to merge two tokens into a third."""
    learner = Tokenizer(models.BPE())
    learner.normalizer = normalizers.Replace(" ", "▁")
    learner.pre_tokenizer = pre.Split(Regex("▁*[^▁]+|▁+"), "isolated")
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=specials + BYTE_TOKENS, limit_alphabet=400, show_progress=False
    )
    learner.train_from_iterator(text, trainer)
    vocab = learner.get_vocab()
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(vocab, key=vocab.get)[len(specials) + 256 :]
        for cut in range(1, len(token))
        if token[:cut] in vocab and token[cut:] in vocab
    ]
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens(specials)
    return tokenizer


def qwen(text=TRAINING_TEXT, size=2000, pattern=QWEN):
    tokenizer = byte_level(pattern, text, size)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(plain("<tool_call>", "</tool_call>", "<think>", "</think>"))
    return tokenizer


def qwen_3_5():
    return qwen(pattern=QWEN_3_5)


def llama_3():
    tokenizer = byte_level(LLAMA_3, TRAINING_TEXT, 2000, ignore_merges=True)
    tokenizer.add_special_tokens(["<|begin_of_text|>", "<|start_header_id|>", "<|eot_id|>"])
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(trim_offsets=False), opening_with(tokenizer, "<|begin_of_text|>")]
    )
    return tokenizer


def lfm2():
    tokenizer = byte_level(LLAMA_3, TRAINING_TEXT, 2000)
    tokenizer.add_special_tokens(["<|startoftext|>", "<|im_end|>"])
    tokenizer.add_tokens([*plain("<|tool_call_start|>"), AddedToken("python", normalized=True)])
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(), opening_with(tokenizer, "<|startoftext|>")]
    )
    tokenizer.decoder = decoders.Sequence([decoders.ByteLevel()])
    return tokenizer


def gpt_oss():
    tokenizer = byte_level(GPT_OSS, TRAINING_TEXT, 2000, ignore_merges=True)
    tokenizer.add_special_tokens(["<|start|>", "<|channel|>", "<|message|>", "<|end|>"])
    return tokenizer


def gemma(text=TRAINING_TEXT, size=2000):
    tokenizer = byte_fallback(["<pad>", "<eos>", "<bos>", "<unk>", "<|turn>", "<turn|>", '<|"|>'], text, size)
    tokenizer.add_tokens(plain("\n\n", "\n\n\n", "\t\t", "▁▁", "<table>", "</td>"))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    tokenizer.post_processor = opening_with(tokenizer, "<bos>")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    return tokenizer


def llama_2():
    tokenizer = byte_fallback(["<unk>", "<s>", "</s>"], TRAINING_TEXT, 2000)
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.post_processor = opening_with(tokenizer, "<s>")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return tokenizer


def llama_2_metaspace():
    tokenizer = llama_2()
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    return tokenizer


TRAINED = {
    train.__name__: train
    for train in [qwen, qwen_3_5, llama_3, lfm2, gpt_oss, gemma, llama_2, llama_2_metaspace]
}
