"""The models that both sides of a comparison run."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from models.tiny_checkpoints import write_checkpoint
from models.tiny_configs import CONFIGS, OTHER_CONFIGS
from seeded_models import model_class, with_few_layers


def family_of(config: dict[str, Any]) -> str:
    return str(config["model_type"]).removesuffix("_text")


def tiny_checkpoint(family: str, scratch: Path) -> Path | None:
    """A seeded checkpoint of the first of the tests' configs for the family."""
    names = [name for name, config in (CONFIGS | OTHER_CONFIGS).items() if family_of(config) == family]
    return Path(write_checkpoint(names[0], scratch / family)) if names else None


def parameter_count(config: dict[str, Any]) -> int:
    settings = transformers.AutoConfig.for_model(**config)
    with torch.device("meta"):
        return int(model_class(settings).from_config(settings).num_parameters())


def real_shape(family: str, root: Path, scratch: Path) -> Path | None:
    """The family's smallest config in bench/configs, with one layer of each kind."""
    configs = [json.loads(path.read_text()) for path in sorted(root.glob("bench/configs/*.json"))]
    shapes = [
        with_few_layers({key: value for key, value in config.items() if not key.startswith("quantization")})
        for config in configs
        if family_of(config) == family and "text_config" not in config
    ]
    if not shapes:
        return None
    path = scratch / f"{family}.json"
    path.write_text(json.dumps(min(shapes, key=parameter_count)))
    return path
