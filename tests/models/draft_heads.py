"""Seeded draft heads, and what mlx-vlm's MTP head and transformers' assistant guess with them."""

import json

import safetensors.torch
import torch  # before mlx, which would load a C++ library too old for it

# isort: split
import mlx.core as mx
import numpy as np
from mlx_vlm.speculative.drafters.qwen3_5_mtp.config import Qwen3_5MTPConfig
from mlx_vlm.speculative.drafters.qwen3_5_mtp.qwen3_5_mtp import Qwen3_5MTPDraftModel
from models.tiny_configs import CONFIGS, FULL, SLIDING
from seeded_models import load_reference, seeded_model


def add_mtp_head(name, folder):
    """Adds the tensors of a head, as Qwen publishes them, to the checkpoint of that config."""
    text = CONFIGS[name]["text_config"]
    source = seeded_model(text | {"layer_types": [FULL], "num_hidden_layers": 1}, score_deviation=2).model
    head = {name: values for name, values in source.state_dict().items() if "embed_tokens" not in name}
    generator = torch.Generator().manual_seed(2)
    width = text["hidden_size"]
    head["fc.weight"] = torch.randn(width, 2 * width, generator=generator) / width**0.5
    for norm in ("embedding", "hidden"):
        # Gains from 0 to 1, stored less 1, on a grid where adding that 1 does not round.
        head[f"pre_fc_norm_{norm}.weight"] = -torch.randint(64, (width,), generator=generator) / 64
    path = folder / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    tensors |= {f"mtp.{name}": values.bfloat16() for name, values in head.items()}
    safetensors.torch.save_file(tensors, path, {"format": "pt"})


class MtpReference:
    """mlx-vlm's head on the hidden states of transformers' model, in f32."""

    def __init__(self, folder):
        self.model = load_reference(folder)
        self.head = Qwen3_5MTPDraftModel(
            Qwen3_5MTPConfig.from_dict(
                {"text_config": json.loads((folder / "config.json").read_text())["text_config"]}
            )
        )
        stored = mx.load(str(folder / "model.safetensors"))
        own = {name: values.astype(mx.float32) for name, values in stored.items() if name.startswith("mtp.")}
        self.head.load_weights(list(self.head.sanitize(own).items()))

    @torch.no_grad()
    def logits(self, known, guesses):
        """One row for each guess, given the ones before it."""
        trunk = self.model.model.language_model
        hidden = trunk(torch.tensor([known[:-1]]), use_cache=False).last_hidden_state
        # Scoria gives the first token a row too, with a state of zeros.
        hidden = torch.cat([torch.zeros_like(hidden[:, :1]), hidden], dim=1)
        for count in range(len(guesses)):
            embedded = trunk.embed_tokens(torch.tensor([known + guesses[:count]]))
            positions = mx.arange(embedded.shape[1])[None]
            output = self.head._forward_hidden(
                mx.array(embedded.numpy()), mx.array(hidden.numpy()), None, positions
            )
            hidden = torch.cat([hidden, torch.from_numpy(np.array(output[:, -1:]))], dim=1)
        return self.model.lm_head(hidden[0, len(known) :])


class AssistantReference:
    """transformers' assistant, fed as its `generate` feeds it."""

    def __init__(self, model_folder, folder):
        self.trunk = load_reference(model_folder).model.language_model
        self.assistant = load_reference(folder)

    @torch.no_grad()
    def logits(self, known, guesses):
        read = self.trunk(torch.tensor([known[:-1]]), use_cache=False, return_shared_kv_states=True)
        states = dict(read.shared_kv_states)
        # What the model's cache holds of a sliding layer after a step of one token.
        states[SLIDING] = tuple(part[:, :, -self.trunk.config.sliding_window :] for part in states[SLIDING])
        hidden, rows = read.last_hidden_state[:, -1:], []
        for token in [known[-1], *guesses[:-1]]:
            output = self.assistant(
                inputs_embeds=torch.cat([self.trunk.embed_tokens(torch.tensor([[token]])), hidden], dim=-1),
                position_ids=torch.tensor([[len(known) - 1]]),
                shared_kv_states=states,
            )
            hidden = output.last_hidden_state
            rows.append(output.logits[0])
        logits = torch.cat(rows)
        if self.assistant.config.use_ordered_embeddings:  # it gives the other tokens one low logit
            logits[logits == logits.amin(-1, keepdim=True)] = -torch.inf
        return logits
