"""Tiny seeded models, saved as transformers saves real ones."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    PreTrainedTokenizerFast,
)

SHAPE = {
    "vocab_size": 264,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "initializer_range": 0.1,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}


def tokenizer():
    """One token for each byte."""
    tokens = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    return PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template)


def causal_lm(folder, model_type="llama", dtype=torch.bfloat16, max_shard_size="1GB", **changes):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **{**SHAPE, **changes}))
    model.to(dtype).save_pretrained(folder, max_shard_size=max_shard_size)
    tokenizer().save_pretrained(folder)
    return folder


def parrot(folder, reply):
    """A model that gives this reply to every prompt. Each token decides the next, so no character may come twice."""
    words = tokenizer()
    said = words.encode(reply, add_special_tokens=False)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **SHAPE))
    weights = model.state_dict()
    for name, tensor in weights.items():
        tensor.fill_("norm" in name)
    embeddings = weights["model.embed_tokens.weight"]
    embeddings[:, 0] = 1
    embeddings[said] = torch.eye(SHAPE["hidden_size"])[1 : len(said) + 1]
    weights["lm_head.weight"][[*said, words.eos_token_id], range(len(said) + 1)] = 8
    model.to(torch.bfloat16).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


def classifier(folder, labels):
    torch.manual_seed(1)
    kind = "multi_label_classification" if len(labels) > 1 else None
    config = AutoConfig.for_model("llama", **SHAPE, id2label=dict(enumerate(labels)), problem_type=kind)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder
