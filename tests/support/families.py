"""A tiny model of each family that docs/reference/quantizer.md lists."""

import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from tests.support import tiny
from tests.support.artifacts import load

GEMMA = {"head_dim": 16, "sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA_4 = {**GEMMA, "global_head_dim": 32, "hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 264}
FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": 8},
    "mistral-nemo": {"head_dim": 32},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {"head_dim": 32},
    "gemma": {"head_dim": 16},
    "gemma2": {"head_dim": 16, "final_logit_softcapping": 2.0},
    "gemma3_text": GEMMA,
    "gemma4_text": GEMMA_4,
    "gemma4_unified_text": {**GEMMA, "global_head_dim": 32},
    "phi3": {},
    "mixtral": {"num_local_experts": 4},
    "qwen2_moe": {"num_experts": 4, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 64},
    "gpt_neox": {"num_key_value_heads": 4},
}
STACKED = {
    "gemma4_text-moe": {
        **GEMMA_4,
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 64,
    },
    "gpt_oss": {**GEMMA, "num_local_experts": 4, "num_experts_per_tok": 2},
    "llama4_text": {"head_dim": 16, "num_local_experts": 4, "intermediate_size_mlp": 128},
}
"""Their experts are saved as one tensor, which vLLM's loaders and ours take differently."""
_VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
_MROPE = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
WRAPPERS = {
    "gemma3": ("gemma3_text", GEMMA, {"vision_config": _VISION}),
    "gemma4": (
        "gemma4_text",
        {**GEMMA_4, "pad_token_id": 0},
        {"vision_config": {**_VISION, "num_key_value_heads": 2, "head_dim": 16}},
    ),
    "mistral3": (
        "mistral",
        {"head_dim": 32},
        {"vision_config": {**_VISION, "model_type": "pixtral"}, "tie_word_embeddings": False},
    ),
    "qwen3_vl": (
        "qwen3_vl_text",
        {"head_dim": 32, "rope_parameters": _MROPE},
        {"vision_config": {"hidden_size": 32, "intermediate_size": 32, "depth": 1, "num_heads": 2}},
    ),
}


def save(folder, name, shape=None, **saving):
    """`shape` overrides the family's settings."""
    if name not in WRAPPERS:
        return tiny.causal_lm(folder, name.partition("-")[0], **{**(FAMILIES | STACKED)[name], **(shape or {})})
    torch.manual_seed(0)
    tower, changes, parts = WRAPPERS[name]
    text = {"model_type": tower, **tiny.SHAPE, **changes, **(shape or {})}
    model = AutoModelForImageTextToText.from_config(AutoConfig.for_model(name, text_config=text, **parts))
    model.to(torch.bfloat16).save_pretrained(folder, **saving)
    tiny.tokenizer().save_pretrained(folder)
    return folder


def load_source(folder, name):
    return load(folder, AutoModelForImageTextToText) if name in WRAPPERS else load(folder)
