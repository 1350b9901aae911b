"""A reply as its tokens come: its text, and where it ends."""

from bisect import bisect_left
from typing import NamedTuple

from seatrial_predictor.engines.port import Alternatives, GenerationRequest
from seatrial_predictor.front.replies import Reply, ReplyFormat
from seatrial_predictor.front.vocabulary import Vocabulary

_BROKEN = "\ufffd"
_PLAIN_TEXT = ReplyFormat()


class Step(NamedTuple):
    token: int
    log_probability: float
    alternatives: Alternatives
    offset: int
    """Where its text begins, among all that was written."""


class Candidate:
    def __init__(self, order: GenerationRequest, vocabulary: Vocabulary, expected: ReplyFormat = _PLAIN_TEXT) -> None:
        self.steps: list[Step] = []
        self.stopped = False
        """By an end token or a stopping word, and not by its length."""
        self.reply = Reply(expected, vocabulary.special_pattern)
        self.settled = 0
        """How much of what was written the reply has read."""
        self._order = order
        self._vocabulary = vocabulary
        self._words = [word for word in order.params.stopping_words if word]
        self._unsplit = sorted([*self._words, *vocabulary.special, *expected.marks])
        self._longest = max(map(len, self._unsplit), default=0)
        self._raw = ""
        """With special tokens, since a stopping word may be one."""
        self._before = order.prompt[-4:]
        self._pending = list[int]()
        """Decoded alone, tokens could lose a leading space. The pending ones end in part of a character."""

    @property
    def tokens(self) -> int:
        return len(self.steps)

    @property
    def text(self) -> str:
        """The answer, once the candidate is finished."""
        return self.reply.content

    @property
    def mean_log_probability(self) -> float:
        return sum(step.log_probability for step in self.steps) / max(1, self.tokens)

    def add(self, token: int, log_probability: float, alternatives: Alternatives = ()) -> bool:
        """Says whether it goes on."""
        self.steps.append(Step(token, log_probability, alternatives, len(self._raw)))
        if token in self._order.end_tokens:
            self.stopped = True
        else:
            self._pending.append(token)
            self._decode(last=False)
        return not self.stopped and self.tokens < self._order.params.max_output_tokens

    def finish(self) -> None:
        """Drops the pieces of a character that was never completed."""
        self._decode(last=True)
        self._settle(len(self._raw))
        self.reply.finish(cut_short=not self.stopped)

    def settled_text(self) -> str:
        """What no later token can take back: all but an end that may become a stopping word or a special token."""
        starts = range(max(self.settled, len(self._raw) - self._longest), len(self._raw))
        self._settle(next(filter(self._may_grow_from, starts), len(self._raw)))
        return self.reply.content

    def _may_grow_from(self, start: int) -> bool:
        at = bisect_left(self._unsplit, end := self._raw[start:])
        return at < len(self._unsplit) and self._unsplit[at].startswith(end)

    def _settle(self, length: int) -> None:
        self.reply.read(self._raw[self.settled : length])
        self.settled = length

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
