"""A model's tokenizer, with what its files say about where a text begins and ends."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from transformers.convert_slow_tokenizer import bytes_to_unicode

from seatrial_models.loading import load_tokenizer, read_json

_SEAM = "\ufdd0"
"""Splits a special token that a user typed, so that it is encoded as text. Unicode keeps it for such private use."""
_BYTES = {letter: byte for byte, letter in bytes_to_unicode().items()}


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.size: int = len(tokenizer)
        """Ids below this have an embedding."""
        self.end_tokens: frozenset[int] = frozenset({tokenizer.eos_token_id} - {None})
        added = (str(token) for token in tokenizer.added_tokens_decoder.values() if token.special)
        self.special: list[str] = sorted({*tokenizer.all_special_tokens, *added} - {""})
        self.special_pattern = re.compile(
            "|".join(map(re.escape, sorted(self.special, key=len, reverse=True))) or "(?!)"
        )
        self._bos: int | None = tokenizer.bos_token_id
        self._adds_bos = tokenizer("a")["input_ids"][0] == self._bos
        self._anchor = self.encode_exactly("a")
        self._backend = getattr(tokenizer, "backend_tokenizer", None)

    @classmethod
    def of(cls, folder: Path) -> Self:
        """With every end token that the repo declares, in any of its files."""
        vocabulary = cls(load_tokenizer(folder))
        vocabulary.end_tokens |= set(_declared_ends(folder, vocabulary.tokenizer.get_vocab()))
        vocabulary.size = read_json(folder / "config.json").get("vocab_size") or vocabulary.size
        return vocabulary

    def as_text(self, typed: str) -> str:
        """Keeps a user's words from ending a turn or opening another's. `plain` undoes it."""
        return self.special_pattern.sub(lambda found: found[0][0] + _SEAM + found[0][1:], plain(typed))

    def all_as_text(self, typed: Any) -> Any:
        """The same for every text in a JSON value. Nor can parts of a message be joined into a special token."""
        if isinstance(typed, dict):
            return {self.as_text(key): self.all_as_text(value) for key, value in typed.items()}
        if not isinstance(typed, list):
            return self.as_text(typed) if isinstance(typed, str) else typed
        items = [self.all_as_text(each) for each in typed]
        texts = [each["text"] for each in items if isinstance(each, dict) and isinstance(each.get("text"), str)]
        if len(texts) == len(items) and self.special_pattern.search("".join(text.strip() for text in texts)):
            return [{**each, "text": each["text"] + _SEAM} for each in items]
        return items

    def encode_exactly(self, text: str) -> list[int]:
        """With no token added, as for what a chat template has written."""
        first, *rest = text.split(_SEAM)
        # Some tokenizers put a space before a text. Behind a line break that is then taken off, they do not.
        line, ids, *later = self._encode_each(["\n", first, *(f"\n{part}" for part in rest)])
        for part, behind_a_line in zip(rest, later, strict=True):
            ids += behind_a_line[len(line) :] if behind_a_line[: len(line)] == line else self._encode_each([part])[0]
        return ids

    def _encode_each(self, texts: list[str]) -> list[list[int]]:
        ids: list[list[int]] = self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        return ids

    def encode(self, text: str) -> list[int]:
        """One BOS if the tokenizer or the text has any, and never an added EOS."""
        ids = self.encode_exactly(text)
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

    def bytes_of(self, token: int) -> bytes:
        """Its text as it stands after another. That may be part of a character, which only its name shows."""
        text = self.decode([*self._anchor, token]).removeprefix(self.decode(self._anchor))
        if "\ufffd" not in text:
            return text.encode()
        name = self.tokenizer.convert_ids_to_tokens(token)
        if byte := re.fullmatch(r"<0x(\w\w)>", name):
            return bytes.fromhex(byte[1])
        return bytes(_BYTES[letter] for letter in name) if set(name) <= _BYTES.keys() else text.encode()

    def added_token_at(self, text: str) -> int | None:
        """Return the id of the longest added token that the text begins with."""
        added: dict[str, int] = self.tokenizer.get_added_vocab()
        return added.get(max((name for name in added if name.strip() and text.startswith(name)), default=""))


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
