"""Opens a stranger's config and tokenizer without running any code of theirs."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import CONFIG_MAPPING, AutoTokenizer, PreTrainedConfig, PreTrainedTokenizerBase

from seatrial_common.errors import SubmissionError

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

# Through these keys a config can name code: a module in its repo, or a kernel to fetch from the Hub.
_NAMES_CODE = ("auto_map", "attn_implementation", "experts_implementation", "custom_pipelines")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        content = error
    if not isinstance(content, dict):
        detail = f": {content}" if isinstance(content, Exception) else ""
        raise SubmissionError("invalid_file", f"{path.name} is not a JSON object{detail}.", "Save the model again.")
    return content


def without_code(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: without_code(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.lstrip("_").startswith(_NAMES_CODE)
    }


def build_config(saved: dict[str, Any]) -> PreTrainedConfig:
    """The architecture alone. What the config says of quantization is left to the caller."""
    model_type = saved.get("model_type")
    if not isinstance(model_type, str) or model_type not in CONFIG_MAPPING:
        code = "needs_remote_code" if "auto_map" in saved else "unknown_architecture"
        raise SubmissionError(
            code,
            f"transformers has no architecture named {model_type!r}, and a repo's own code is never run.",
            "Submit a model whose architecture is built into transformers.",
        )
    plain = without_code(saved)
    plain.pop("quantization_config", None)
    try:
        config: PreTrainedConfig = CONFIG_MAPPING[model_type].from_dict(plain)
    except Exception as error:
        raise SubmissionError("invalid_config", f"config.json is not valid: {error}", "Save the model again.") from None
    return config


def load_tokenizer(folder: Path) -> PreTrainedTokenizerBase:
    try:
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, local_files_only=True
        )
    except Exception as error:
        raise SubmissionError(
            "invalid_tokenizer", f"The tokenizer cannot be loaded: {error}", "Save it beside the weights again."
        ) from None
    return tokenizer


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
