"""Collects the thumbs, corrections and votes on the replies to one prompt."""

from collections import Counter
from dataclasses import dataclass, field

from seatrial_evals.exports.conversations import Exchange, Json, key_of


@dataclass
class Opinions:
    """The replies to one prompt, which are added newest first. Everything is keyed by `key_of` a reply."""

    replies: dict[str, Json] = field(default_factory=dict)
    approval: Counter[str] = field(default_factory=Counter)
    """The times that a reply was liked, given as a correction or won, less those that it was disliked or lost."""
    preferred: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The times that the first reply was chosen over the second, by a correction or a vote."""
    corrections: set[str] = field(default_factory=set)
    sources: dict[str, Exchange] = field(default_factory=dict)
    """The newest exchange that has each reply."""
    not_to_imitate: set[str] = field(default_factory=set)

    def add(self, exchange: Exchange) -> None:
        texts = exchange.reply, exchange.correction, exchange.beaten
        reply, correction, beaten = (self._keep(each, exchange) if each else None for each in texts)
        if reply and not exchange.example.complete:
            self.not_to_imitate.add(reply)
        if correction:
            self.corrections.add(correction)
            self._prefer(correction, reply)
        elif reply and beaten:
            self._prefer(reply, beaten)
        elif reply and exchange.example.thumbs_up is not None:
            self.approval[reply] += 1 if exchange.example.thumbs_up else -1

    def _keep(self, reply: Json, source: Exchange) -> str:
        self.replies.setdefault(key := key_of(reply), reply)
        self.sources.setdefault(key, source)
        return key

    def _prefer(self, better: str, worse: str | None) -> None:
        if better == worse:
            return
        self.approval[better] += 1
        if worse:
            self.approval[worse] -= 1
            self.preferred[better, worse] += 1

    def best(self, approved_only: bool) -> tuple[Json, Exchange] | None:
        """Return the reply to imitate, with its exchange: a correction, or the most approved, or the newest."""
        least = 1 if approved_only else 0
        usable = [key for key in self.replies if self.approval[key] >= least and key not in self.not_to_imitate]
        best = max(usable, key=lambda key: (key in self.corrections, self.approval[key]), default=None)
        return (self.replies[best], self.sources[best]) if best else None

    def labels(self) -> list[tuple[Json, bool]]:
        """Return each reply that has a verdict, and whether it is a good one."""
        return [(self.replies[key], count > 0) for key, count in self.approval.items() if count]

    def pairs(self) -> list[tuple[Json, Json]]:
        """Return pairs of a chosen and a rejected reply. Opposite choices cancel.

        Replies that were never set against each other are paired off by their thumbs, each at most once.
        """
        pairs = [pair for pair, count in self.preferred.items() if count > self.preferred[pair[::-1]]]
        compared = {key for pair in self.preferred for key in pair}
        liked = [key for key, count in self.approval.items() if count > 0 and key not in compared]
        disliked = [key for key, count in self.approval.items() if count < 0 and key not in compared]
        pairs += zip(liked, disliked, strict=False)
        return [(self.replies[chosen], self.replies[rejected]) for chosen, rejected in pairs]
