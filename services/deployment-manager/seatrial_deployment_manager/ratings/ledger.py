"""The running totals of all feedback up to one sequence of the stream, from which ratings are computed.

It takes 8 bytes for each battle and 16 more if that names its voter, 16 for each thumb, and 16 for each pair of models
that has met.
"""

import hashlib
import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from pydantic import TypeAdapter

from seatrial_common.contract.feedback import Battle, Rating, Thumbs, Voter
from seatrial_common.contract.names import is_blend
from seatrial_common.records.ratings import Turnout
from seatrial_deployment_manager.ratings.fit import Floats, Ints, fit
from seatrial_deployment_manager.ratings.imports import Imports
from seatrial_deployment_manager.ratings.votes import Votes
from seatrial_deployment_manager.ratings.weights import Wins, weigh

_RECENT_THUMBS = 100


@dataclass
class _Counts:
    """One model's thumbs, and its ties that name no voter."""

    up: int = 0
    down: int = 0
    recent: list[int] = field(default_factory=list)
    """The sequences of its latest thumbs."""
    ties: int = 0
    both_bad: int = 0


_RECORDS = TypeAdapter(tuple[int, list[str], dict[str, _Counts], Imports, set[str]])


class Ledger:
    def __init__(self) -> None:
        self.seq = 0
        self.models: dict[str, int] = {}
        """Maps each submission to the index under which its battles are now counted."""
        self.imports = Imports()
        self.fresh_starts: set[str] = set()
        """The subjects of the `FreshStart` records that have been applied."""
        self._names: list[str] = []
        """The submission of each index. A model that has had a fresh start has several."""
        self._counts: dict[str, _Counts] = {}
        self._seen: Ints = np.empty(0, np.int64)
        """The digests of the battles' ids, sorted."""
        self._thumb_ids: Ints = np.empty(0, np.int64)
        """The digests of the thumbs' ids, sorted."""
        self._thumb_seqs: Ints = np.empty(0, np.int64)
        """For each of those, the sequence of the thumb that counts. It is negated for a thumb down."""
        self._pairs: Ints = np.empty(0, np.int64)
        """The pairs that have met, sorted. The winner's index is in the high 32 bits, and the loser's in the low."""
        self._wins: Floats = np.empty(0)
        """The wins of each pair in the battles that name no voter. A tie is half a win for each side."""
        self._votes = Votes()

    def add(self, feedback: Sequence[tuple[int, Battle | Thumbs]]) -> None:
        """Count a batch of feedback, each message with its sequence in the stream."""
        battles = [(seq, each) for seq, each in feedback if isinstance(each, Battle)]
        self.imports.add(battles)
        self._add_battles([each for _, each in battles])
        self._add_thumbs([(seq, each) for seq, each in feedback if isinstance(each, Thumbs)])

    def start_afresh(self, submission_id: str, name: str) -> None:
        """Reset a model's rating, once for each `name`. Its earlier battles still count for its opponents."""
        if name not in self.fresh_starts and self.models.pop(submission_id, None) is not None:
            self._index(submission_id)
            counts = self._counts.setdefault(submission_id, _Counts())
            counts.ties = counts.both_bad = 0
        self.fresh_starts.add(name)

    def rate(
        self, serving: Collection[str], anchor: str | None, anchor_rating: float, voided: Collection[Voter] = ()
    ) -> tuple[dict[str, Rating], Turnout]:
        """Fit the rating of every model that has had feedback, and sum up who voted. `serving` names the deployed."""
        if not (count := len(self._names)):
            return {}, Turnout()
        unnamed = Wins(self._pairs >> 32, self._pairs & (2**32 - 1), self._wins)
        votes = self._votes.counted(voided, count)
        wins = np.sum([np.bincount(each.winners, each.counts, count) for each in (unnamed, votes.wins)], axis=0)
        battles = np.sum([each.by_model(each.counts, count) for each in (unnamed, votes.wins)], axis=0)
        fixed = (self.models[anchor], anchor_rating) if anchor in self.models and battles[self.models[anchor]] else None
        in_service = np.array([name in serving and self.models[name] == at for at, name in enumerate(self._names)])
        blends = np.array(list(map(is_blend, self._names)))
        weighted, weights = weigh(unnamed, votes.wins, votes.voters, count)
        found = fit(weighted.winners, weighted.losers, weighted.counts, in_service, fixed, blends)
        ratings = {}
        for submission_id, index in self.models.items():
            counts = self._counts.get(submission_id) or _Counts()
            fought = bool(battles[index])
            ties = counts.ties + int(votes.ties[index])
            ratings[submission_id] = Rating(
                submission_id=submission_id,
                rating=round(float(found.ratings[index]), 1) if fought else None,
                standard_error=round(float(found.errors[index]), 2) if fought else None,
                group=int(found.groups[index]) if fought else 0,
                battles=int(battles[index]),
                wins=int(wins[index] - ties / 2),
                ties=ties,
                both_bad=counts.both_bad + int(votes.both_bad[index]),
                thumbs_up=counts.up,
                thumbs_down=counts.down,
                recent_thumbs=counts.recent,
            )
        return ratings, self._votes.turnout(votes, weights)

    def dump(self) -> bytes:
        records = _RECORDS.dump_json((self.seq, self._names, self._counts, self.imports, self.fresh_starts))
        voters, votes = self._votes.dump()
        file = io.BytesIO()
        np.savez(
            file,
            models=np.frombuffer(records, np.uint8),
            seen=self._seen,
            pairs=self._pairs,
            wins=self._wins,
            thumb_ids=self._thumb_ids,
            thumb_seqs=self._thumb_seqs,
            voters=voters,
            votes=votes,
        )
        return file.getvalue()

    @classmethod
    def parse(cls, data: bytes) -> Self:
        ledger = cls()
        arrays = np.load(io.BytesIO(data))
        records = _RECORDS.validate_json(arrays["models"].tobytes())
        ledger.seq, ledger._names, ledger._counts, ledger.imports, ledger.fresh_starts = records
        ledger.models = {submission_id: index for index, submission_id in enumerate(ledger._names)}
        ledger._seen = arrays["seen"]
        ledger._thumb_ids = arrays["thumb_ids"]
        ledger._thumb_seqs = arrays["thumb_seqs"]
        ledger._pairs = arrays["pairs"]
        ledger._wins = arrays["wins"]
        if "votes" in arrays:  # A snapshot from before battles named their voters has none.
            ledger._votes = Votes.parse(arrays["voters"], arrays["votes"])
        return ledger

    def _add_battles(self, battles: Sequence[Battle]) -> None:
        """Count each battle whose id has not been seen before."""
        digests = np.array([_digest(f"b{each.battle_id}") for each in battles], np.int64)
        digests, firsts = np.unique(digests, return_index=True)
        places, known = _find(self._seen, digests)
        self._seen = np.insert(self._seen, places[~known], digests[~known])
        new = [battles[index] for index in sorted(firsts[~known].tolist())]
        halves = [half for each in new if not each.cast_by for half in self._half_wins(each)]
        self._votes.add([(it.cast_by, self._index(it.winner), self._index(it.loser), it) for it in new if it.cast_by])
        pairs, counts = np.unique(np.array(halves, np.int64), return_counts=True)
        places, known = _find(self._pairs, pairs)
        self._wins[places[known]] += counts[known] / 2
        self._pairs = np.insert(self._pairs, places[~known], pairs[~known])
        self._wins = np.insert(self._wins, places[~known], counts[~known] / 2)

    def _add_thumbs(self, thumbs: Sequence[tuple[int, Thumbs]]) -> None:
        """Count each thumb. One with the `feedback_id` of an earlier thumb replaces it."""
        keys = [f"t{it.submission_id} {it.feedback_id}" if it.feedback_id else f"s{seq}" for seq, it in thumbs]
        digests = np.array(list(map(_digest, keys)), np.int64)
        new = np.unique(digests[~_find(self._thumb_ids, digests)[1]])
        places = np.searchsorted(self._thumb_ids, new)
        self._thumb_ids = np.insert(self._thumb_ids, places, new)
        self._thumb_seqs = np.insert(self._thumb_seqs, places, 0)
        for place, (seq, thumb) in zip(np.searchsorted(self._thumb_ids, digests), thumbs, strict=True):
            self._index(thumb.submission_id)
            counts = self._counts.setdefault(thumb.submission_id, _Counts())
            replaced = int(self._thumb_seqs[place])
            self._thumb_seqs[place] = seq if thumb.thumbs_up else -seq
            counts.up += thumb.thumbs_up - (replaced > 0)
            counts.down += (not thumb.thumbs_up) - (replaced < 0)
            counts.recent = [*(each for each in counts.recent if each != abs(replaced)), seq][-_RECENT_THUMBS:]

    def _half_wins(self, battle: Battle) -> list[int]:
        """Return the pair that each half of a battle's win goes to, and count a tie for both models."""
        winner, loser = self._index(battle.winner), self._index(battle.loser)
        if battle.outcome == "win":
            return [winner << 32 | loser] * 2
        for side in (battle.winner, battle.loser):
            counts = self._counts.setdefault(side, _Counts())
            counts.ties += 1
            counts.both_bad += battle.outcome == "both_bad"
        return [winner << 32 | loser, loser << 32 | winner]

    def _index(self, submission_id: str) -> int:
        if submission_id not in self.models:
            self.models[submission_id] = len(self._names)
            self._names.append(submission_id)
        return self.models[submission_id]


def _digest(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest(), signed=True)


def _find(ordered: Ints, wanted: Ints) -> tuple[Ints, np.typing.NDArray[np.bool_]]:
    """Return the position of each wanted value in a sorted array, and whether it is there already."""
    places = np.searchsorted(ordered, wanted)
    return places, np.searchsorted(ordered, wanted, "right") > places
