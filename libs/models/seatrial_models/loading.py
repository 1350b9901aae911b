"""Opens an untrusted config and tokenizer without running any code from their repo."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import transformers
from transformers import CONFIG_MAPPING, AutoTokenizer, PreTrainedConfig, PreTrainedTokenizerBase
from transformers.utils.hub import CHAT_TEMPLATE_DIR

from seatrial_common.errors import FinalError, SeatrialError, SubmissionError
from seatrial_models.configs import TEXT_SUFFIXES, Json, parse_json, without_code
from seatrial_models.files import Folder
from seatrial_models.layout import COMPANIONS, CONFIG, WEIGHTS

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

SAME_TOKENIZER_EVERYWHERE = {"mistral_format": False}
"""Where mistral-common is installed, as in vLLM's image, a repo with `tekken.json` would get another class."""


def read_json(path: Path) -> Json:
    return parse_json(path.name, path.read_bytes())


def build_config(saved: Json) -> PreTrainedConfig:
    """Build the transformers config of the architecture alone. Its quantization settings are left to the caller."""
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


@contextmanager
def utf8_view(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder that has a checkpoint's text files in plain UTF-8, and links to its other files."""
    files = Folder(folder)
    with tempfile.TemporaryDirectory() as view:
        for name in files.names:
            if name in (CONFIG, *COMPANIONS, *WEIGHTS) and name.endswith(TEXT_SUFFIXES):
                Path(view, name).write_bytes(files.read_file(name))
            else:
                Path(view, name).symlink_to(folder.absolute() / name)
        if (templates := folder.absolute() / CHAT_TEMPLATE_DIR).is_dir():
            Path(view, CHAT_TEMPLATE_DIR).symlink_to(templates)
        yield Path(view)


def load_tokenizer(folder: Path, **options: object) -> PreTrainedTokenizerBase:
    try:
        with utf8_view(folder) as view:
            tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
                view, trust_remote_code=False, local_files_only=True, **SAME_TOKENIZER_EVERYWHERE, **options
            )
    except SeatrialError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise  # A full disk is the platform's fault.
        message = f"The tokenizer cannot be loaded: {_json_fault_in(folder) or error}"
        raise SubmissionError("invalid_tokenizer", message, "Save it beside the weights again.") from None
    if not tokenizer.chat_template and (folder / "chat_template.json").exists():  # Where a processor saves it.
        tokenizer.chat_template = read_json(folder / "chat_template.json").get("chat_template")
    return tokenizer


def _json_fault_in(folder: Path) -> str | None:
    """Say which of a tokenizer's files is not JSON. transformers' error gives a line, but no file."""
    try:
        for name in COMPANIONS:
            if name.endswith(".json") and (folder / name).exists():
                read_json(folder / name)
    except SubmissionError as error:
        return error.message
    return None


def choose_device(wanted: str = "auto") -> torch.device:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise FinalError("no_cuda", "The device is cuda, and torch finds none.", "Choose auto or cpu.")
    return torch.device("cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu")
