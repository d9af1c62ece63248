"""Tiny language models with random weights, and a tokenizer whose word wN is token N."""

import tokenizers
import torch
import transformers

WORDS = [f"w{number}" for number in range(30)]
SIZES = {"vocab_size": 30, "hidden_size": 16, "num_hidden_layers": 2, "eos_token_id": None, "initializer_range": 0.3}
ATTENTION = {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 24, "max_position_embeddings": 40}
CONFIGS = {
    "gpt2": {"n_head": 2},
    "llama": ATTENTION,
    "mistral": ATTENTION | {"sliding_window": 9},
    "mixtral": ATTENTION | {"num_local_experts": 3},
    "bloom": {"n_head": 2},
    "mamba": {},
}
_OTHERS = {
    "gpt_neo": {"num_heads": 2, "num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 3},
    "opt": {"num_attention_heads": 2, "ffn_dim": 24, "word_embed_proj_dim": 16, "init_std": 0.3},
}


def save(folder, kind, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind, **SIZES | (CONFIGS | _OTHERS)[kind], bos_token_id=0, pad_token_id=0
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder, **options)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    return folder
