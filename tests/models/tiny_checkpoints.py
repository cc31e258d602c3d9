"""Seeded checkpoints of the tiny configs, as transformers writes them. Token N is the byte N."""

import copy
import json

import torch
import transformers
from models.tiny_configs import CONFIGS, OTHER_CONFIGS
from seeded_models import seeded_model, steady_routing
from support import tiny_model


def edit_config(folder, change):
    """Calls `change` on the language model's settings."""
    path = folder / "config.json"
    settings = json.loads(path.read_text())
    change(settings.get("text_config", settings))
    path.write_text(json.dumps(settings))


def write_checkpoint(name, folder, dtype=torch.bfloat16, free_routing=False, **save_options):
    """Those in f32 have several shards."""
    transformers.logging.disable_progress_bar()
    model = seeded_model(copy.deepcopy((CONFIGS | OTHER_CONFIGS)[name]), score_deviation=2)
    if not free_routing:
        steady_routing(model)
    model.to(dtype).save_pretrained(
        folder, max_shard_size="2MB" if dtype == torch.float32 else "1GB", **save_options
    )
    tiny_model.write(folder, tiny_model.tokenizer_files())
    return folder


def restore_published_keys(name, folder):
    """transformers replaces some keys as it saves. Published configs have the older ones, which MLX needs."""
    whole = (CONFIGS | OTHER_CONFIGS)[name]
    given = whole.get("text_config", whole)

    def restore(settings):
        settings.pop("per_layer_config", None)
        settings.update(given | settings)
        settings.setdefault("rope_theta", settings["rope_parameters"].get("rope_theta"))

    edit_config(folder, restore)
