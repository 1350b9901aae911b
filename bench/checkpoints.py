"""The models that are measured."""

import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import LlamaConfig, LlamaForCausalLM

from seatrial_models.downloads import download_model

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MEDIUM = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def downloaded(repo: str, folder: Path) -> Path:
    if folder.exists():
        return folder
    wanted = ["model.safetensors", "config.json", "generation_config.json", "tokenizer*.json"]
    snapshot = download_model(repo)
    folder.mkdir()
    for path in (path for pattern in wanted for path in snapshot.glob(pattern)):
        (folder / path.name).symlink_to(path)
    return folder


def generated(folder: Path, tenths: int, tokenizer: Path) -> Path:
    """Random weights with the widths of Llama 3.2 3B. Each tenth is 341 million parameters, and one shard."""
    widths = {"hidden_size": 3072, "intermediate_size": 8192, "num_attention_heads": 24, "num_key_value_heads": 8}
    sizes = {"num_hidden_layers": 3 * tenths, "vocab_size": 12800 * tenths, "architectures": ["LlamaForCausalLM"]}
    config = LlamaConfig.from_dict({**widths, **sizes, "tie_word_embeddings": True, "dtype": "bfloat16"})
    config.save_pretrained(folder)
    with torch.device("meta"):
        shapes = [(name, each.shape) for name, each in LlamaForCausalLM(config).named_parameters()]
    torch.manual_seed(0)
    weight_map = {}
    step = -(-len(shapes) // tenths)
    for number in range(tenths):
        part = shapes[number * step : (number + 1) * step]
        file = f"model-{number + 1:05}-of-{tenths:05}.safetensors"
        save_file({name: _weight(shape) for name, shape in part}, folder / file)
        weight_map |= {name: file for name, _ in part}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    for path in tokenizer.glob("tokenizer*.json"):
        shutil.copy(path, folder)
    return folder


def _weight(shape: torch.Size) -> torch.Tensor:
    return (torch.randn(shape).mul_(0.02) if len(shape) > 1 else torch.ones(shape)).bfloat16()
