"""A model's tokenizer, with what its files say about where a text begins and ends."""

from pathlib import Path

from seatrial_models.loading import load_tokenizer, read_json


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        tokenizer = self._tokenizer = load_tokenizer(folder)
        self.end_tokens: set[int] = set()
        """Every end token that the repo declares, in any of its files."""
        files = [folder / name for name in ("config.json", "generation_config.json")]
        for declared in (tokenizer.eos_token_id, *(read_json(f).get("eos_token_id") for f in files if f.exists())):
            self.end_tokens.update(declared if isinstance(declared, list) else [] if declared is None else [declared])
        self._bos: int | None = tokenizer.bos_token_id
        self._adds_bos = tokenizer("a")["input_ids"][0] == self._bos
        self._special = sorted(
            {*tokenizer.all_special_tokens, *(str(t) for t in tokenizer.added_tokens_decoder.values() if t.special)},
            key=len,
            reverse=True,
        )

    def encode(self, text: str) -> list[int]:
        """One BOS if the tokenizer wants one, even when a template has it too, and never an EOS."""
        ids: list[int] = self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        if self._bos is not None and self._adds_bos and ids[:1] != [self._bos]:
            return [self._bos, *ids]
        return ids or [min(self.end_tokens, default=0) if self._bos is None else self._bos]

    def count(self, text: str) -> int:
        return len(self.encode(text))

    def continuation(self, prompt: list[int], tokens: list[int]) -> str:
        """The text that the tokens add, special ones included. Decoded alone, they could lose a leading space."""
        before, after = self._decode(prompt[-4:]), self._decode(prompt[-4:] + tokens)
        return after[len(before) :] if after.startswith(before) else self._decode(tokens)

    def presentable(self, text: str) -> str:
        """Without special tokens, and without the pieces of characters that were never completed."""
        for token in (*self._special, "\ufffd"):
            text = text.replace(token, "")
        return text

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False))
