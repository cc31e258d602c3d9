"""The metadata and tensors that llama.cpp expects of a model, from its config in bench/configs."""

from typing import Any, NamedTuple

Config = dict[str, Any]
Shape = tuple[int, ...]
Value = str | int | float | list[Any]


class Tensor(NamedTuple):
    name: str
    shape: Shape
    type_name: str | None  # None is the type asked for
    constant: float | None  # None is random


class Layout:
    """Starts with what all families have. `prefix` goes before the names of the tensors added."""

    def __init__(self, architecture: str, config: Config) -> None:
        self.architecture = architecture
        self.width: int = config["hidden_size"]
        self.heads: int = config["num_attention_heads"]
        self.keys: dict[str, Value] = {"general.architecture": architecture, "tokenizer.ggml.model": "none"}
        self.tensors: list[Tensor] = []
        self.prefix = ""
        self.set(
            {
                "block_count": config["num_hidden_layers"],
                "embedding_length": self.width,
                "vocab_size": config["vocab_size"],
                "context_length": config["max_position_embeddings"],
                "attention.head_count": self.heads,
                "attention.head_count_kv": config["num_key_value_heads"],
                "attention.key_length": config["head_dim"],
                "attention.value_length": config["head_dim"],
                "attention.layer_norm_rms_epsilon": float(config["rms_norm_eps"]),
                "rope.freq_base": float(config.get("rope_theta", 1e6)),
            }
        )
        self.matrix("token_embd", config["vocab_size"], self.width)
        self.norms(self.width, "output_norm")
        if not config["tie_word_embeddings"]:
            self.matrix("output", config["vocab_size"], self.width)

    def set(self, keys: dict[str, Value]) -> None:
        self.keys |= {f"{self.architecture}.{key}": value for key, value in keys.items()}

    def matrix(self, name: str, *shape: int, type_name: str | None = None) -> None:
        self.tensors.append(Tensor(f"{self.prefix}{name}.weight", shape, type_name, None))

    def constant(self, name: str, value: float, *shape: int) -> None:
        self.tensors.append(Tensor(self.prefix + name, shape, "f32", value))

    def norms(self, size: int, *names: str) -> None:
        for name in names:
            self.constant(f"{name}.weight", 1, size)

    def attention(self, kv_heads: int, size: int, gated: bool = False, has_values: bool = True) -> None:
        self.matrix("attn_q", self.heads * size * (2 if gated else 1), self.width)
        self.matrix("attn_k", kv_heads * size, self.width)
        if has_values:
            self.matrix("attn_v", kv_heads * size, self.width)
        self.matrix("attn_output", self.width, self.heads * size)

    def mlp(self, suffix: str, inner: int, *count: int, type_name: str | None = None) -> None:
        self.matrix(f"ffn_gate{suffix}", *count, inner, self.width, type_name=type_name)
        self.matrix(f"ffn_up{suffix}", *count, inner, self.width, type_name=type_name)
        self.matrix(f"ffn_down{suffix}", *count, self.width, inner, type_name=type_name)

    def router(self, count: int, chosen: int, inner: int) -> None:
        self.set({"expert_count": count, "expert_used_count": chosen, "expert_feed_forward_length": inner})
        self.matrix("ffn_gate_inp", count, self.width, type_name="f32")


def qwen3(config: Config) -> Layout:
    layout = Layout("qwen3", config)
    layout.set({"feed_forward_length": config["intermediate_size"]})
    for index in range(config["num_hidden_layers"]):
        layout.prefix = f"blk.{index}."
        layout.norms(layout.width, "attn_norm", "ffn_norm")
        layout.norms(config["head_dim"], "attn_q_norm", "attn_k_norm")
        layout.attention(config["num_key_value_heads"], config["head_dim"])
        layout.mlp("", config["intermediate_size"])
    return layout


def gpt_oss(config: Config) -> Layout:
    layout = Layout("gpt-oss", config)
    count, inner = config["num_local_experts"], config["intermediate_size"]
    layout.set({"feed_forward_length": inner, "attention.sliding_window": config["sliding_window"]})
    for index in range(config["num_hidden_layers"]):
        layout.prefix = f"blk.{index}."
        layout.norms(layout.width, "attn_norm", "post_attention_norm")
        layout.norms(layout.heads, "attn_sinks")
        first = len(layout.tensors)
        layout.attention(config["num_key_value_heads"], config["head_dim"])
        layout.router(count, config["num_experts_per_tok"], inner)
        layout.mlp("_exps", inner, count, type_name="mxfp4")
        for name, shape, _, _ in layout.tensors[first:]:
            layout.tensors.append(Tensor(name.replace(".weight", ".bias"), shape[:-1], "f32", 0))
    return layout


def qwen3_5_moe(config: Config) -> Layout:
    layout = Layout("qwen35moe", config)
    key_heads, value_heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    size, taps = config["linear_key_head_dim"], config["linear_conv_kernel_dim"]
    values, channels = value_heads * size, (2 * key_heads + value_heads) * size
    rope = config["rope_parameters"]
    layout.set(
        {
            "expert_shared_feed_forward_length": config["shared_expert_intermediate_size"],
            "full_attention_interval": config["full_attention_interval"],
            "rope.dimension_count": int(config["head_dim"] * rope["partial_rotary_factor"]),
            "rope.dimension_sections": [*rope["mrope_section"], 0],
            "ssm.conv_kernel": taps,
            "ssm.inner_size": values,
            "ssm.state_size": size,
            "ssm.time_step_rank": value_heads,
            "ssm.group_count": key_heads,
        }
    )
    for index in range(config["num_hidden_layers"]):
        layout.prefix = f"blk.{index}."
        layout.norms(layout.width, "attn_norm", "post_attention_norm", "ffn_gate_inp_shexp")
        if (index + 1) % config["full_attention_interval"] == 0:
            layout.attention(config["num_key_value_heads"], config["head_dim"], gated=True)
            layout.norms(config["head_dim"], "attn_q_norm", "attn_k_norm")
        else:
            inputs = {
                "attn_qkv": channels,
                "attn_gate": values,
                "ssm_beta": value_heads,
                "ssm_alpha": value_heads,
            }
            for name, rows in inputs.items():
                layout.matrix(name, rows, layout.width)
            layout.matrix("ssm_out", layout.width, values)
            layout.matrix("ssm_conv1d", channels, taps, type_name="f32")
            layout.constant("ssm_dt.bias", 0, value_heads)
            layout.constant("ssm_a", -1, value_heads)
            layout.norms(size, "ssm_norm")
        layout.router(config["num_experts"], config["num_experts_per_tok"], config["moe_intermediate_size"])
        layout.mlp("_exps", config["moe_intermediate_size"], config["num_experts"])
        layout.mlp("_shexp", config["shared_expert_intermediate_size"])
    return layout


def gemma4(config: Config) -> Layout:
    if not config.get("enable_moe_block"):
        raise SystemExit("of Gemma 4, only 26B-A4B has a layout")
    layout = Layout("gemma4", config)
    slides = [index % 6 != 5 for index in range(config["num_hidden_layers"])]
    kv_heads = [
        config["num_key_value_heads" if sliding else "num_global_key_value_heads"] for sliding in slides
    ]
    count, inner = config["num_experts"], config["moe_intermediate_size"]
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        layout.set({key: config["global_head_dim"], f"{key}_swa": config["head_dim"]})
    layout.set(
        {
            "feed_forward_length": config["intermediate_size"],
            "attention.head_count_kv": kv_heads,
            "attention.sliding_window": config["sliding_window"],
            "attention.sliding_window_pattern": slides,
            "rope.freq_base_swa": config["rope_parameters"]["sliding_attention"]["rope_theta"],
            "embedding_length_per_layer_input": 0,
            "final_logit_softcapping": config["final_logit_softcapping"],
        }
    )
    layout.norms(config["global_head_dim"] // 2, "rope_freqs")
    for index, sliding in enumerate(slides):
        layout.prefix = f"blk.{index}."
        size = config["head_dim" if sliding else "global_head_dim"]
        layout.norms(layout.width, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
        layout.norms(layout.width, "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")
        layout.norms(size, "attn_q_norm", "attn_k_norm")
        layout.attention(kv_heads[index], size, has_values=sliding)
        layout.mlp("", config["intermediate_size"])
        layout.router(count, config["top_k_experts"], inner)
        layout.constant("ffn_gate_inp.scale", 1, layout.width)
        layout.matrix("ffn_gate_up_exps", count, 2 * inner, layout.width)
        layout.matrix("ffn_down_exps", count, layout.width, inner)
    return layout


FAMILIES = {"qwen3": qwen3, "gpt_oss": gpt_oss, "qwen3_5_moe_text": qwen3_5_moe, "gemma4_text": gemma4}


def layout_of(config: Config) -> Layout:
    if config["model_type"] not in FAMILIES:
        raise SystemExit(f"the model's type is {config['model_type']}; expected one of {', '.join(FAMILIES)}")
    return FAMILIES[config["model_type"]](config)
