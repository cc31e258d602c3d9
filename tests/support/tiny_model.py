"""A checkpoint that is written in milliseconds and talks nonsense. Token N is the byte N."""

import json
import math
import random
import struct

START, END = 256, 257
WIDTH, VOCABULARY, LAYERS, WINDOW = 64, 320, 2, 2048
CONFIG = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": WINDOW,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
    "torch_dtype": "float32",
    "eos_token_id": END,
}
TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}:{{ message.content }}</s>{% endfor %}"
    "<s>{{ opening | default('assistant:') }}"
)


def rendered(*contents, system=None):
    """What TEMPLATE makes of alternating user and assistant messages."""
    turns = [("system", system)] if system else []
    turns += [("assistant" if i % 2 else "user", content) for i, content in enumerate(contents)]
    return "".join(f"<s>{role}:{content}</s>" for role, content in turns) + "<s>assistant:"


def tokenizer():
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    vocabulary = {chr(byte): byte for byte in visible} | {chr(256 + i): byte for i, byte in enumerate(hidden)}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    return {
        "added_tokens": [{"id": START, "content": "<s>", **flags}, {"id": END, "content": "</s>", **flags}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }


def shapes():
    result = {"model.embed_tokens.weight": [VOCABULARY, WIDTH], "lm_head.weight": [VOCABULARY, WIDTH]}
    for layer in range(LAYERS):
        for name in [
            "self_attn.q",
            "self_attn.k",
            "self_attn.v",
            "self_attn.o",
            "mlp.gate",
            "mlp.up",
            "mlp.down",
        ]:
            result[f"model.layers.{layer}.{name}_proj.weight"] = [WIDTH, WIDTH]
        for name in ["input", "post_attention"]:
            result[f"model.layers.{layer}.{name}_layernorm.weight"] = [WIDTH]
    return result | {"model.norm.weight": [WIDTH]}


def values(name, shape, seed):
    if len(shape) == 1:
        return [1.0] * shape[0]
    generator = random.Random(f"{name} {seed}")
    numbers = [generator.uniform(-0.3, 0.3) for _ in range(math.prod(shape))]
    if name == "lm_head.weight":  # only letters can win, so replies are plain text and never end
        return [x if ord("a") <= i // WIDTH <= ord("z") else 0.0 for i, x in enumerate(numbers)]
    return numbers


def safetensors(tensor_shapes, seed=0):
    header, data = {}, b""
    for name, shape in tensor_shapes.items():
        content = struct.pack(f"<{math.prod(shape)}f", *values(name, shape, seed))
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(content)]}
        data += content
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + data


def encoded(value):
    return json.dumps(value, indent=1).encode()


def tokenizer_files():
    return {
        "tokenizer.json": encoded(tokenizer()),
        "tokenizer_config.json": encoded({"eos_token": "</s>", "chat_template": TEMPLATE}),
    }


def files(shards=1, seed=0, **config):
    """The checkpoint's content by file name."""
    result = {"config.json": encoded(CONFIG | config), **tokenizer_files()}
    if shards == 1:
        return result | {"model.safetensors": safetensors(shapes(), seed)}
    weight_map = {}
    for shard in range(shards):
        name = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        part = dict(list(shapes().items())[shard::shards])
        result[name] = safetensors(part, seed)
        weight_map |= dict.fromkeys(part, name)
    return result | {"model.safetensors.index.json": encoded({"weight_map": weight_map})}


def write(folder, content):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in content.items():
        (folder / name).write_bytes(data)
    return folder
