"""Tiny models that see. Token N is the byte N, and three more tokens mark images.

`write_settings` is quick; its folder loads with --random-weights. `write_checkpoint` imports transformers.
"""

import copy
import io
import math
import random

from models import tiny_configs
from PIL import Image
from support import tiny_model

BEGIN, IMAGE, END = 258, 259, 260
MARKERS = {"<image>": BEGIN, "<pad>": IMAGE, "</image>": END}
CONTEXT = {"max_position_embeddings": 1024, "eos_token_id": tiny_model.END}


def template(marker):
    return (
        "{% for message in messages %}<s>{{ message.role }}:"
        "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
        f"{{{{ '{marker}' if part.type == 'image' else part.text }}}}"
        "{% endfor %}{% endif %}</s>{% endfor %}<s>assistant:"
    )


def gemma4(text, **tower):
    tower = {"num_hidden_layers": 2, "num_attention_heads": 2, "position_embedding_size": 256, **tower}
    return {
        "model_type": "gemma4",
        "text_config": text | CONTEXT,
        "vision_config": {"num_key_value_heads": 2, **tower},
        "boi_token_id": BEGIN,
        "image_token_id": IMAGE,
        "eoi_token_id": END,
    }


def qwen3_5(text, **tower):
    return {
        "model_type": text["model_type"].removesuffix("_text"),
        "text_config": text | CONTEXT,
        "vision_config": {"depth": 2, "num_position_embeddings": 49, "out_hidden_size": 128, **tower},
        "vision_start_token_id": BEGIN,
        "image_token_id": IMAGE,
        "vision_end_token_id": END,
    }


def text_of(name):
    return tiny_configs.CONFIGS[name]["text_config"]


# The large towers have heads of 72 and an MLP that is no multiple of 32.
CONFIGS = {
    "gemma4-e": gemma4(
        text_of("gemma4"), hidden_size=64, head_dim=64, intermediate_size=128, use_clipped_linears=True
    ),
    "gemma4-large": gemma4(
        text_of("gemma4-experts") | {"use_bidirectional_attention": "vision"},
        hidden_size=144,
        head_dim=72,
        intermediate_size=208,
        standardize=True,
    ),
    "qwen3_5": qwen3_5(text_of("qwen3_5"), hidden_size=128, num_heads=2, intermediate_size=128)
    | tiny_configs.TIED,
    "qwen3_5-large": qwen3_5(text_of("qwen3_5_moe"), hidden_size=144, num_heads=2, intermediate_size=208),
}
GEMMA_PROCESSOR = {"image_processor_type": "Gemma4ImageProcessor", "max_soft_tokens": 70}
QWEN_PROCESSOR = {
    "image_processor_type": "Qwen2VLImageProcessor",
    "size": {"shortest_edge": 4 * 32 * 32, "longest_edge": 48 * 32 * 32},
    "patch_size": 16,
    "temporal_patch_size": 2,
    "merge_size": 2,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
}


def is_gemma(name):
    return name.startswith("gemma")


def text_and_processor_files(name):
    tokenizer = tiny_model.tokenizer()
    like = tokenizer["added_tokens"][0]
    tokenizer["added_tokens"] += [like | {"id": token, "content": text} for text, token in MARKERS.items()]
    # As in the published templates, Qwen's writes the tokens around an image and Gemma's does not.
    files = {"processor_config.json": {"image_processor": GEMMA_PROCESSOR}}
    marker = "<pad>"
    if not is_gemma(name):
        files, marker = {"preprocessor_config.json": QWEN_PROCESSOR}, "<image><pad></image>"
    files["tokenizer.json"] = tokenizer
    files["tokenizer_config.json"] = {"eos_token": "</s>", "chat_template": template(marker)}
    return {file: tiny_model.encoded(content) for file, content in files.items()}


def write_settings(name, folder):
    config = {"config.json": tiny_model.encoded(CONFIGS[name])}
    return tiny_model.write(folder, config | text_and_processor_files(name))


def balance_tower(model):
    """Makes both pixels and places matter, as the language model's distributions would not."""
    for name, values in model.state_dict().items():
        if name.endswith(("position_embedding_table", "pos_embed.weight")):
            values.mul_(math.sqrt(values.shape[-1]) / 2)
        elif name.endswith("patch_embed.proj.weight"):
            values.mul_(math.sqrt(values.shape[-1] / values[0].numel()))
        elif name.endswith("std_bias"):
            values.mul_(50)
        elif name.endswith("merger.norm.weight"):
            values.add_(1)


def write_checkpoint(name, folder):
    import torch
    import transformers
    from seeded_models import seeded_model, steady_routing

    transformers.logging.disable_progress_bar()
    model = seeded_model(copy.deepcopy(CONFIGS[name]), score_deviation=2)
    steady_routing(model)
    balance_tower(model)
    model.to(torch.bfloat16).save_pretrained(folder, save_original_format=False)
    return tiny_model.write(folder, text_and_processor_files(name))


def picture(width, height, seed=0):
    """Smooth shapes under fine noise, so that it differs from place to place at any scale."""
    generator = random.Random(seed)
    shapes = Image.frombytes("RGB", (9, 7), generator.randbytes(9 * 7 * 3)).resize((width, height))
    noise = Image.frombytes("RGB", (width, height), generator.randbytes(width * height * 3))
    return Image.blend(shapes, noise, 0.3)


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()
