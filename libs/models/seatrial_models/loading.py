"""Opens a stranger's config and tokenizer without running any code of theirs."""

from pathlib import Path

import torch
import transformers
from transformers import CONFIG_MAPPING, AutoTokenizer, PreTrainedConfig, PreTrainedTokenizerBase

from seatrial_common.errors import FinalError, SubmissionError
from seatrial_models.configs import Json, parse_json, without_code

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

SAME_TOKENIZER_EVERYWHERE = {"mistral_format": False}
"""Where mistral-common is installed, as in vLLM's image, a repo with `tekken.json` would get another class."""


def read_json(path: Path) -> Json:
    return parse_json(path.name, path.read_bytes())


def build_config(saved: Json) -> PreTrainedConfig:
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
            folder, trust_remote_code=False, local_files_only=True, **SAME_TOKENIZER_EVERYWHERE
        )
    except Exception as error:
        raise SubmissionError(
            "invalid_tokenizer", f"The tokenizer cannot be loaded: {error}", "Save it beside the weights again."
        ) from None
    if not tokenizer.chat_template and (folder / "chat_template.json").exists():  # Where a processor saves it.
        tokenizer.chat_template = read_json(folder / "chat_template.json").get("chat_template")
    return tokenizer


def choose_device(wanted: str = "auto") -> torch.device:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise FinalError("no_cuda", "The device is cuda, and torch finds none.", "Choose auto or cpu.")
    return torch.device("cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu")
