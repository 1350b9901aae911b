"""Reads a policy's file, which is YAML or JSON."""

import json
import os
import re
from pathlib import Path
from typing import Any

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.policy import Policy
from seatrial_common.userfiles.decoding import decode
from seatrial_common.userfiles.documents import as_json, yaml_documents
from seatrial_common.userfiles.locations import read_small
from seatrial_common.userfiles.rows import without_code_fence

_MAX_BYTES = 2**20
_EXPANDED = {"webhooks": ("url", "secret"), "providers": ("url", "api_key")}


def read_policy_file(path: Path) -> dict[str, Any]:
    """Return the file's object. In a field that may hold a secret, `${NAME}` stands for that variable's value."""
    text = without_code_fence(decode(read_small(str(path), _MAX_BYTES)).text)
    if text.lstrip().startswith("{"):
        if re.search(r"^\s*/[/*]", text, re.M):
            raise InvalidInputError("JSON has no comments; remove them, or begin them with #")
        text = text.replace("\t", " ")  # JSON is YAML, but for the tabs that may indent it.
    documents = yaml_documents(text)
    if not documents:
        raise InvalidInputError("it is empty; to reset the whole policy, write {}")
    if len(documents) > 1 or not isinstance(documents[0], dict):
        raise InvalidInputError(f"it should be one object, with any of {', '.join(Policy.model_fields)}")
    try:
        document: dict[str, Any] = json.loads(next(as_json(documents, _MAX_BYTES)))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"it cannot be read as JSON would be: {error}") from None
    for section, keys in _EXPANDED.items():
        entries = document.get(section)
        for name, entry in entries.items() if isinstance(entries, dict) else ():
            for key in keys if isinstance(entry, dict) else ():
                if isinstance(value := entry.get(key), str):
                    entry[key] = _expanded(value, f"{section}.{name[:64]}.{key}")
    return document


def _expanded(text: str, path: str) -> str:
    def value_of(match: re.Match[str]) -> str:
        if not (value := os.environ.get(match[1], "").strip()):
            raise InvalidInputError(f"{path}: the variable {match[1]} is not set")
        return value

    return re.sub(r"\$\{(\w+)\}", value_of, text)
