"""The names that transformers and peft give to the files of a checkpoint."""

CONFIG = "config.json"
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
"""In transformers' order of preference. An index names the shards that hold the weights."""
PICKLED_ADAPTER = "adapter_model.bin"
VOCABULARIES = (
    *("tokenizer.json", "tokenizer.model", "tekken.json", "vocab.json", "vocab.txt", "spiece.model"),
    *("sentencepiece.bpe.model", "sentencepiece.model", "spm.model"),
)
COMPANIONS = (
    *VOCABULARIES,
    "added_tokens.json",
    "bpe.codes",
    "chat_template.jinja",
    "chat_template.json",
    "dict.txt",
    "entity_vocab.json",
    "generation_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer_config.json",
)
"""The files of the tokenizer, the chat template and the generation settings."""
NOTICES = tuple(
    stem + suffix for stem in ("LICENSE", "LICENCE", "NOTICE", "USE_POLICY") for suffix in ("", ".md", ".txt")
)
