"""Configs of a few layers for every family. Heads have their real sizes, and windows are shorter than a page.

lavapipe compiles a kernel for each shape of matrix, so most models share their widths.
"""

VOCABULARY = 301
SLIDING, FULL, DELTA = "sliding_attention", "full_attention", "linear_attention"


def config(model_type, heads, kv_heads, hidden=128, mlp=256, **others):
    return {
        "model_type": model_type,
        "vocab_size": VOCABULARY,
        "num_hidden_layers": len(others.get("layer_types", range(2))),
        "max_position_embeddings": 256,
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "bos_token_id": None,
        "eos_token_id": None,
        "pad_token_id": None,
        **others,
    }


# The original contexts are short, so that each band of frequencies moves within the few tokens.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 64}
UNROUNDED_YARN = {**YARN, "beta_fast": 4.0, "beta_slow": 2.0, "truncate": False}
TUNED_YARN = {**UNROUNDED_YARN, "mscale": 1.5, "mscale_all_dim": 0.5}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 1e3, "factor": 2.5}
PARTIAL_ROPE = {
    "rope_type": "default",
    "rope_theta": 1e7,
    "partial_rotary_factor": 0.25,
    "mrope_section": [11, 11, 10],
    "mrope_interleaved": True,
}
GEMMA_ROPE = {
    SLIDING: {"rope_type": "default", "rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
}

EXPERTS = {"num_experts": 8, "num_experts_per_tok": 4, "moe_intermediate_size": 128}
WINDOW = {"sliding_window": 24}


def qwen3_5(model_type, value_heads, **others):
    settings = {
        "layer_types": [DELTA, FULL, DELTA],
        "full_attention_interval": 2,
        "head_dim": 256,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": value_heads,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "rope_parameters": PARTIAL_ROPE,
    }
    return config(model_type, 2, 1, **settings | others)


def gemma4(heads, kv_heads, **others):
    settings = {
        "layer_types": [SLIDING, FULL],
        "head_dim": 256,
        "global_head_dim": 512,
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": VOCABULARY,
        "final_logit_softcapping": 12.0,
        "pad_token_id": 0,
        "rope_parameters": GEMMA_ROPE,
    }
    return config("gemma4_text", heads, kv_heads, **settings | WINDOW | others)


def multimodal(text, **others):
    """With towers that are only there to be skipped."""
    model_type = text["model_type"].removesuffix("_text")
    vision = {"hidden_size": 32, "intermediate_size": 32, "patch_size": 4}
    if model_type == "gemma4":
        vision |= {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 32}
        vision |= {"position_embedding_size": 4, "use_clipped_linears": True}
    else:
        vision |= {"depth": 1, "num_heads": 1, "num_position_embeddings": 4, "out_hidden_size": 128}
    return {
        "model_type": model_type,
        "vocab_size": VOCABULARY,
        "text_config": text,
        "vision_config": vision,
        **others,
    }


TIED = {"tie_word_embeddings": True}
KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
AUDIO = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1, "output_proj_dims": 32}

# One for each model_type.
FAMILIES = {
    "llama": config("llama", 2, 1, rope_parameters=LLAMA3_ROPE, rms_norm_eps=1e-2, **TIED),
    "qwen2": config(
        "qwen2", 2, 1, rope_parameters=YARN, use_sliding_window=True, max_window_layers=1, **WINDOW
    ),
    "qwen3": config("qwen3", 4, 2, head_dim=128, rope_theta=1e6, **TIED),
    "qwen3_moe": config(
        "qwen3_moe",
        4,
        2,
        head_dim=128,
        num_hidden_layers=3,
        mlp_only_layers=[1],
        norm_topk_prob=True,
        **EXPERTS,
    ),
    "qwen3_5": multimodal(qwen3_5("qwen3_5_text", 6, **TIED), **TIED),
    "qwen3_5_moe": multimodal(qwen3_5("qwen3_5_moe_text", 4, shared_expert_intermediate_size=256, **EXPERTS)),
    # As E2B and E4B.
    "gemma4": multimodal(
        gemma4(
            2,
            1,
            layer_types=[SLIDING, FULL, SLIDING, SLIDING, FULL],
            num_kv_shared_layers=2,
            use_double_wide_mlp=True,
            hidden_size_per_layer_input=128,
        ),
        audio_config=AUDIO,
    ),
    "gpt_oss": config(
        "gpt_oss",
        8,
        2,
        mlp=128,
        head_dim=64,
        num_local_experts=8,
        num_experts_per_tok=4,
        rope_parameters=UNROUNDED_YARN,
        **WINDOW,
    ),
    "lfm2": config(
        "lfm2", 2, 1, mlp=300, block_dim=128, block_multiple_of=128, layer_types=["conv", FULL, "conv"]
    ),
    "lfm2_moe": config(
        "lfm2_moe",
        2,
        1,
        layer_types=["conv", FULL, "conv"],
        num_dense_layers=1,
        routed_scaling_factor=1.5,
        **EXPERTS,
    ),
}

CONFIGS = FAMILIES | {
    "llama-biases": config(
        "llama", 3, 3, hidden=96, mlp=160, attention_bias=True, mlp_bias=True, rope_parameters=LINEAR_ROPE
    ),
    "llama-wide": config("llama", 3, 1, hidden=192, mlp=352, **TIED),
    "qwen2-seven-heads": config("qwen2", 7, 1, hidden=224, mlp=320, rope_theta=1e6, **TIED),
    "qwen3-yarn": config(
        "qwen3", 6, 2, hidden=64, mlp=96, head_dim=32, attention_bias=True, rope_parameters=TUNED_YARN
    ),
    "qwen3_moe-unnormalized": config(
        "qwen3_moe", 4, 2, head_dim=128, decoder_sparse_step=2, use_sliding_window=True, **WINDOW, **EXPERTS
    ),
    "qwen3_5_text": qwen3_5("qwen3_5_text", 2, rope_parameters=PARTIAL_ROPE | YARN),
    "qwen3_5_moe_text": qwen3_5("qwen3_5_moe_text", 2, shared_expert_intermediate_size=256, **EXPERTS),
    # As 26B-A4B, and as 31B.
    "gemma4-experts": multimodal(
        gemma4(
            2,
            2,
            enable_moe_block=True,
            num_experts=8,
            top_k_experts=4,
            moe_intermediate_size=128,
            **KEYS_AS_VALUES,
        )
    ),
    "gemma4_text": gemma4(4, 2, **KEYS_AS_VALUES),
}


def assistant(**others):
    """For any of the Gemma 4 configs whose layers have one KV head."""
    settings = {"num_kv_shared_layers": 3, "vocab_size_per_layer_input": 0, "final_logit_softcapping": None}
    return {
        "model_type": "gemma4_assistant",
        "backbone_hidden_size": 128,
        "text_config": gemma4(2, 1, hidden=64, mlp=128, layer_types=[SLIDING, SLIDING, FULL], **settings),
        **others,
    }


DIFFUSION_TEXT = {
    "layer_types": [SLIDING, FULL],
    "head_dim": 256,
    "global_head_dim": 512,
    "num_global_key_value_heads": 1,
    "num_experts": 8,
    "top_k_experts": 4,
    "moe_intermediate_size": 128,
    "pad_token_id": 0,
    "rope_parameters": GEMMA_ROPE,
}

# Those that do not turn a text into logits by themselves.
OTHER_CONFIGS = {
    "diffusion_gemma": {
        "model_type": "diffusion_gemma",
        "canvas_length": 40,
        "text_config": config("diffusion_gemma_text", 2, 2, **DIFFUSION_TEXT, **WINDOW),
        "vision_config": FAMILIES["gemma4"]["vision_config"] | {"use_clipped_linears": False},
    },
    "gemma4_assistant": assistant(),
    "gemma4_assistant-ordered": assistant(
        use_ordered_embeddings=True, num_centroids=43, centroid_intermediate_top_k=5
    ),
}
