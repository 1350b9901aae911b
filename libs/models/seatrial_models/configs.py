"""Decodes, parses and checks a repo's config and other text files. Importing this loads no torch."""

import json
import re
from itertools import chain
from typing import Any

from seatrial_common.errors import SubmissionError

Json = dict[str, Any]

_MAX_DEPTH = 200
_CAUSAL_CLASS_SUFFIXES = ("CausalLM", "LMHeadModel", "Generation", "CausalLMWithValueHead")

# Through these keys a config can name code: a module in its repo, or a kernel to fetch from the Hub.
_CODE_KEYS = ("auto_map", "attn_implementation", "experts_implementation", "custom_pipelines")

TEXT_SUFFIXES = (".json", ".jinja", ".txt", ".codes")


def as_utf8(name: str, data: bytes) -> bytes:
    """Return a text file as UTF-8 without a byte order mark, which is all that transformers and vLLM read.

    A clean file, and a binary one, is returned unchanged. U+FEFF stays inside the text, where it may be a token.
    """
    if not name.endswith(TEXT_SUFFIXES):
        return data
    try:
        text = data.decode(json.detect_encoding(data)).lstrip("\ufeff")
    except UnicodeError as error:
        raise SubmissionError("invalid_file", f"{name} is not Unicode text: {error}.", "Save it as UTF-8.") from None
    if name == "merges.txt":  # tokenizers refuses a blank line.
        text = re.sub(r"(?m)^[ \t]*\r?\n", "", text)
    return text.encode()


def parse_json(name: str, data: bytes) -> Json:
    try:
        content = json.loads(as_utf8(name, data))
    except (ValueError, RecursionError) as error:
        content = error
    if isinstance(content, RecursionError) or _is_too_deep(content):
        raise SubmissionError("invalid_file", f"{name} nests deeper than {_MAX_DEPTH} levels.", "Save the model again.")
    if not isinstance(content, dict):
        detail = f": {content}" if isinstance(content, Exception) else ""
        raise SubmissionError("invalid_file", f"{name} is not a JSON object{detail}.", "Save the model again.")
    return content


def shards_in_index(name: str, data: bytes) -> list[str]:
    """Return the files that an index of weights names, all of which must be beside it."""
    weight_map = parse_json(name, data).get("weight_map")
    shards = sorted({str(shard) for shard in weight_map.values()}) if isinstance(weight_map, dict) else []
    if not shards or any("/" in shard for shard in shards):
        raise SubmissionError("invalid_file", f"{name} names no shards beside it.", "Save the model again.")
    return shards


def _is_too_deep(content: object) -> bool:
    level: list[Any] = [content] if isinstance(content, dict | list) else []
    for _ in range(_MAX_DEPTH):
        children = chain.from_iterable(each.values() if isinstance(each, dict) else each for each in level)
        level = [child for child in children if isinstance(child, dict | list)]
    return bool(level)


def without_code(config: Json) -> Json:
    """Return a config without the keys through which it could name code to run."""
    return {
        key: without_code(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.lstrip("_").startswith(_CODE_KEYS)
    }


def context_of(settings: Json) -> int | None:
    """Return a model's context length. With scaled rotary positions, a config may give the length before scaling."""
    length = settings.get("max_position_embeddings") or settings.get("n_positions")
    rope = settings.get("rope_parameters") or settings.get("rope_scaling")
    if not isinstance(length, int):
        return None
    if isinstance(rope, dict) and isinstance(factor := rope.get("factor"), int | float) and 1 < factor < 1e6:
        original = rope.get("original_max_position_embeddings")
        return max(length, int(factor * (original if isinstance(original, int) else length)))
    return length


def refuse_unless_causal(architectures: object) -> None:
    """Raise unless a config names a text-generation class. One that names no class is judged by its model type."""
    names = [str(name) for name in architectures] if isinstance(architectures, list) else []
    if names and not any(name.endswith(_CAUSAL_CLASS_SUFFIXES) for name in names):
        raise not_causal(", ".join(names))


def not_causal(kind: str) -> SubmissionError:
    return SubmissionError(
        "not_causal_lm", f"The model is a {kind}, not a causal language model.", "Submit a text-generation model."
    )


def not_a_classifier(repo: str, why: str) -> SubmissionError:
    return SubmissionError(
        "not_a_classifier", f"{repo} cannot be used as a classifier: {why}", "Name a sequence-classification model."
    )
