"""A model's tokenizer, with what its files say about where a text begins and ends."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from seatrial_models.loading import load_tokenizer, read_json

_SEAM = "\ufdd0"
"""Splits a special token that a user typed, so that it is encoded as text. Unicode keeps it for such private use."""


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.size: int = len(tokenizer)
        """Ids below this have an embedding."""
        self.end_tokens: frozenset[int] = frozenset({tokenizer.eos_token_id} - {None})
        added = (str(token) for token in tokenizer.added_tokens_decoder.values() if token.special)
        self.special: list[str] = sorted({*tokenizer.all_special_tokens, *added} - {""})
        self._special = re.compile("|".join(map(re.escape, sorted(self.special, key=len, reverse=True))) or "(?!)")
        self._bos: int | None = tokenizer.bos_token_id
        self._adds_bos = tokenizer("a")["input_ids"][0] == self._bos
        self._backend = getattr(tokenizer, "backend_tokenizer", None)

    @classmethod
    def of(cls, folder: Path) -> Self:
        """With every end token that the repo declares, in any of its files."""
        vocabulary = cls(load_tokenizer(folder))
        vocabulary.end_tokens |= set(_declared_ends(folder, vocabulary.tokenizer.get_vocab()))
        vocabulary.size = read_json(folder / "config.json").get("vocab_size") or vocabulary.size
        if not vocabulary.tokenizer.chat_template and (folder / "chat_template.json").exists():
            vocabulary.tokenizer.chat_template = read_json(folder / "chat_template.json").get("chat_template")
        return vocabulary

    def as_text(self, typed: str) -> str:
        """Keeps a user's words from ending a turn or opening another's. `plain` undoes it."""
        return self._special.sub(lambda found: found[0][0] + _SEAM + found[0][1:], plain(typed))

    def encode(self, text: str) -> list[int]:
        """One BOS if the tokenizer or the text has any, and never an added EOS."""
        parts = self.tokenizer(text.split(_SEAM), add_special_tokens=False, verbose=False)["input_ids"]
        ids = [token for part in parts for token in part]
        first = next((at for at, token in enumerate(ids) if token != self._bos), len(ids))
        if self._bos is not None and (first or self._adds_bos or not ids):
            return [self._bos, *ids[first:]]
        return ids or [min(self.end_tokens, default=0)]

    def count(self, text: str) -> int:
        return len(self.encode(text))

    def decode(self, ids: list[int]) -> str:
        """Special tokens included. It runs for every token, so it skips transformers' wrapper where it can."""
        if self._backend is not None:
            return str(self._backend.decode(ids, skip_special_tokens=False))
        known = [token for token in ids if token < len(self.tokenizer)]
        return str(self.tokenizer.decode(known, skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def without_special(self, text: str) -> str:
        return self._special.sub("", text)


def plain(text: str) -> str:
    return text.replace(_SEAM, "")


def _declared_ends(folder: Path, ids: dict[str, int]) -> Iterator[int]:
    for name in ("config.json", "generation_config.json", "tokenizer_config.json", "special_tokens_map.json"):
        saved = read_json(folder / name) if (folder / name).exists() else {}
        for declared in (saved.get("eos_token_id"), saved.get("eos_token")):
            for each in declared if isinstance(declared, list) else [declared]:
                each = each.get("content") if isinstance(each, dict) else each
                if isinstance(token := ids.get(each) if isinstance(each, str) else each, int) and token >= 0:
                    yield token
