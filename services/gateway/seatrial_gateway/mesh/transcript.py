"""Puts a reply together as one assistant's message, for the request log."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any


class Transcript:
    """The first choice of a completion or a chat completion, whole or streamed."""

    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self._texts = defaultdict[str, list[str]](list)
        self._calls = dict[object, dict[str, Any]]()

    def read(self, chunk: Mapping[str, Any]) -> None:
        """Add a completion, or the next chunk of one. What is malformed is left out, and never fails the request."""
        try:
            for choice in chunk["choices"]:
                if not choice.get("index"):
                    self._add(choice.get("delta") or choice.get("message") or {"content": choice.get("text")})
                    if (reason := choice.get("finish_reason")) and isinstance(reason, str):
                        self.finish_reason = reason
        except (AttributeError, LookupError, TypeError):
            return

    @property
    def message(self) -> dict[str, Any] | None:
        """The reply so far, or None if nothing of it has come."""
        if not (self._texts or self._calls or self.finish_reason):
            return None
        texts = {field: "".join(pieces) for field, pieces in self._texts.items()}
        if self._calls:
            return {"role": "assistant", "content": None, **texts, "tool_calls": list(self._calls.values())}
        return {"role": "assistant", "content": "", **texts}

    def _add(self, delta: Mapping[str, Any]) -> None:
        for field in ("content", "reasoning_content", "refusal"):
            if (text := delta.get(field)) and isinstance(text, str):
                self._texts[field].append(text)
        for position, piece in enumerate(delta.get("tool_calls") or ()):
            empty = {"id": None, "type": "function", "function": {"name": "", "arguments": ""}}
            call = self._calls.setdefault(piece.get("index", position), empty)
            function = piece.get("function") or {}
            call["id"] = piece.get("id") or call["id"]
            call["function"]["name"] = function.get("name") or call["function"]["name"]
            call["function"]["arguments"] += function.get("arguments") or ""
