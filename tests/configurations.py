"""Configurations of language models, which are all that an estimate needs."""

import json

LLAMA_8B = {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
LLAMA_8B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "max_position_embeddings": 8192}
DEEPSEEK_V3 = {"model_type": "deepseek_v3"}

_SMALL = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "pad_token_id": 0}
_SMALL |= {"bos_token_id": 1, "eos_token_id": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
SMALL = {
    "llama": _SMALL,
    "mistral": _SMALL | {"sliding_window": 12},
    "llama4_text": _SMALL
    | {"intermediate_size_mlp": 96, "head_dim": 16, "num_local_experts": 16, "num_experts_per_tok": 1},
    "mixtral": _SMALL | {"num_local_experts": 8, "num_experts_per_tok": 2},
    "jetmoe": _SMALL | {"kv_channels": 16, "num_local_experts": 4, "num_experts_per_tok": 2},
    "deepseek_v3": _SMALL
    | {"num_key_value_heads": 4, "kv_lora_rank": 24, "q_lora_rank": 32, "first_k_dense_replace": 2}
    | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "v_head_dim": 20},
    "jamba": _SMALL
    | {"num_hidden_layers": 6, "attn_layer_period": 3, "attn_layer_offset": 1, "num_experts": 4}
    | {"mamba_d_state": 8, "use_mamba_kernels": False},
}


def written(folder, config, **changes):
    """`config` may be the name of a small one."""
    fields = SMALL[config] | {"model_type": config} if isinstance(config, str) else config
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(fields | changes))
    return folder
