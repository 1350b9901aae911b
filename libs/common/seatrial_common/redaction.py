"""Keeps secrets out of every text that leaves the process."""

import os
import re

_SECRET_VARIABLE = re.compile(r"(SECRET|TOKEN|PASSWORD|_KEY)$")
_LOOKS_SECRET = re.compile(r"hf_[A-Za-z0-9]{20,}|(?<=://)[^/@\s]+(?=@)|(?<=Signature=)[^&\s]+")
_SHORTEST_SECRET = 12  # Anything shorter would blot out ordinary words.


def redact(text: str) -> str:
    """Blots out Hub tokens, credentials in URLs, and the values of this process's secret variables."""
    for name in os.environ:
        if _SECRET_VARIABLE.search(name) and len(value := os.environ[name].strip()) >= _SHORTEST_SECRET:
            text = text.replace(value, "***")
    return _LOOKS_SECRET.sub("***", text)
