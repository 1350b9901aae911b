"""A repo's JSON files as they were saved. Importing this loads no torch."""

import json
from typing import Any

from seatrial_common.errors import SubmissionError

Json = dict[str, Any]

# Through these keys a config can name code: a module in its repo, or a kernel to fetch from the Hub.
_NAMES_CODE = ("auto_map", "attn_implementation", "experts_implementation", "custom_pipelines")


def parse_json(name: str, data: bytes) -> Json:
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        content = error
    if not isinstance(content, dict):
        detail = f": {content}" if isinstance(content, Exception) else ""
        raise SubmissionError("invalid_file", f"{name} is not a JSON object{detail}.", "Save the model again.")
    return content


def without_code(config: Json) -> Json:
    return {
        key: without_code(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.lstrip("_").startswith(_NAMES_CODE)
    }


def refuse_unless_causal(architectures: object) -> None:
    """A config that names no class is left to its model type."""
    names = [str(name) for name in architectures] if isinstance(architectures, list) else []
    if names and not any(name.endswith(("CausalLM", "LMHeadModel", "Generation")) for name in names):
        raise not_causal(", ".join(names))


def not_causal(kind: str) -> SubmissionError:
    return SubmissionError(
        "not_causal_lm", f"The model is a {kind}, not a causal language model.", "Submit a text-generation model."
    )


def not_a_classifier(repo: str, why: str) -> SubmissionError:
    return SubmissionError(
        "not_a_classifier", f"{repo} cannot be used as a classifier: {why}", "Name a sequence-classification model."
    )
