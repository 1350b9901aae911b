"""A reply as its tokens come: its text, and where it ends."""

from bisect import bisect_left

from seatrial_predictor.engines.port import GenerationRequest
from seatrial_predictor.front.vocabulary import Vocabulary

_BROKEN = "\ufffd"


class Candidate:
    def __init__(self, order: GenerationRequest, vocabulary: Vocabulary) -> None:
        self.tokens = 0
        self.stopped = False
        """By an end token or a stopping word, and not by its length."""
        self._order = order
        self._vocabulary = vocabulary
        self._words = [word for word in order.params.stopping_words if word]
        self._log_probability = 0.0
        self._raw = ""
        """With special tokens, since a stopping word may be one."""
        self._before = order.prompt[-4:]
        self._pending = list[int]()
        """Decoded alone, tokens could lose a leading space. The pending ones end in part of a character."""

    @property
    def text(self) -> str:
        return self._vocabulary.without_special(self._raw)

    @property
    def mean_log_probability(self) -> float:
        return self._log_probability / max(1, self.tokens)

    def add(self, token: int, log_probability: float) -> bool:
        """Says whether it goes on."""
        self.tokens += 1
        self._log_probability += log_probability
        if token in self._order.end_tokens:
            self.stopped = True
        else:
            self._pending.append(token)
            self._decode(last=False)
        return not self.stopped and self.tokens < self._order.params.max_output_tokens

    def finish(self) -> None:
        """Drops the pieces of a character that was never completed."""
        self._decode(last=True)

    def settled_text(self) -> str:
        """What no later token can take back: all but an end that may become a stopping word or a special token."""
        words = sorted([*self._words, *self._vocabulary.special])
        for start in range(max(0, len(self._raw) - max(map(len, words), default=0)), len(self._raw)):
            at = bisect_left(words, end := self._raw[start:])
            if at < len(words) and words[at].startswith(end):
                return self._vocabulary.without_special(self._raw[:start])
        return self.text

    def _decode(self, last: bool) -> None:
        if not self._pending:
            return
        decode = self._vocabulary.decode
        before = decode(self._before)
        after = decode(self._before + self._pending)
        piece = after[len(before) :] if after.startswith(before) else decode(self._pending)
        if piece.endswith(_BROKEN) and not last:
            return
        self._before = self._pending if piece else self._before
        self._pending = []
        seen = len(self._raw)
        self._raw += piece.replace(_BROKEN, "")
        found = (self._raw.find(word, max(0, seen - len(word) + 1)) for word in self._words)
        if (stop := min((at for at in found if at >= 0), default=None)) is not None:
            self._raw = self._raw[:stop]
            self.stopped = True
