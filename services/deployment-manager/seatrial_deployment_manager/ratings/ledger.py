"""All feedback up to a sequence, counted. It takes 8 bytes for each battle and 16 for each pair that has met."""

import hashlib
import io
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from pydantic import TypeAdapter

from seatrial_common.contract.feedback import Battle, Rating, Thumbs
from seatrial_common.contract.names import is_blend
from seatrial_deployment_manager.ratings.fit import Floats, Ints, fit
from seatrial_deployment_manager.ratings.imports import Arrivals

_RECENT_THUMBS = 100


@dataclass
class _Opinions:
    up: int = 0
    down: int = 0
    recent: list[int] = field(default_factory=list)
    ties: int = 0
    both_bad: int = 0


_RECORDS = TypeAdapter(tuple[int, list[str], dict[str, _Opinions], Arrivals, set[str]])


class Ledger:
    def __init__(self) -> None:
        self.seq = 0
        self.models: dict[str, int] = {}
        """The index of each model's present record."""
        self.arrivals = Arrivals()
        self.fresh_starts: set[str] = set()
        """Those that have been applied."""
        self._names: list[str] = []
        """By index. A model that has started afresh stands here more than once."""
        self._opinions: dict[str, _Opinions] = {}
        self._seen: Ints = np.empty(0, np.int64)
        """Digests of ids, in order."""
        self._pairs: Ints = np.empty(0, np.int64)
        """The winner's index above the loser's, in order."""
        self._wins: Floats = np.empty(0)
        """A tie is half a win for each side."""

    def take(self, feedback: Sequence[tuple[int, Battle | Thumbs]]) -> None:
        """Each with its sequence. Of those with one id, the first counts."""
        self.arrivals.take([each for _, each in feedback if isinstance(each, Battle)])
        digests, firsts = np.unique(np.array([_digest(*each) for each in feedback], np.int64), return_index=True)
        places, known = _find(self._seen, digests)
        self._seen = np.insert(self._seen, places[~known], digests[~known])
        halves = []
        for seq, each in (feedback[index] for index in sorted(firsts[~known].tolist())):
            if isinstance(each, Battle):
                halves += self._halves_of(each)
            else:
                self._index(each.submission_id)
                opinions = self._opinions.setdefault(each.submission_id, _Opinions())
                opinions.up = opinions.up + each.thumbs_up
                opinions.down = opinions.down + (not each.thumbs_up)
                opinions.recent = [*opinions.recent, seq][-_RECENT_THUMBS:]
        met, counts = np.unique(np.array(halves, np.int64), return_counts=True)
        places, known = _find(self._pairs, met)
        self._wins[places[known]] += counts[known] / 2
        self._pairs = np.insert(self._pairs, places[~known], met[~known])
        self._wins = np.insert(self._wins, places[~known], counts[~known] / 2)

    def start_afresh(self, submission_id: str, name: str) -> None:
        """Its battles so far still rate its opponents, and no longer rate it. Each `name` is applied once."""
        if name not in self.fresh_starts and self.models.pop(submission_id, None) is not None:
            self._index(submission_id)
            opinions = self._opinions.setdefault(submission_id, _Opinions())
            opinions.ties = opinions.both_bad = 0
        self.fresh_starts.add(name)

    def ratings(self, serving: Collection[str], anchor: str | None, anchor_rating: float) -> Iterator[Rating]:
        if not (count := len(self._names)):
            return
        winners = self._pairs >> 32
        losers = self._pairs & (2**32 - 1)
        wins = np.bincount(winners, self._wins, count)
        battles = wins + np.bincount(losers, self._wins, count)
        fixed = (self.models[anchor], anchor_rating) if anchor in self.models and battles[self.models[anchor]] else None
        in_service = np.array([name in serving and self.models[name] == at for at, name in enumerate(self._names)])
        found = fit(winners, losers, self._wins, in_service, fixed, np.array(list(map(is_blend, self._names))))
        for submission_id, index in self.models.items():
            opinions = self._opinions.get(submission_id) or _Opinions()
            fought = bool(battles[index])
            yield Rating(
                submission_id=submission_id,
                rating=round(float(found.ratings[index]), 1) if fought else None,
                standard_error=round(float(found.errors[index]), 2) if fought else None,
                group=int(found.groups[index]) if fought else 0,
                battles=int(battles[index]),
                wins=int(wins[index] - opinions.ties / 2),
                ties=opinions.ties,
                both_bad=opinions.both_bad,
                thumbs_up=opinions.up,
                thumbs_down=opinions.down,
                recent_thumbs=opinions.recent,
            )

    def dump(self) -> bytes:
        records = _RECORDS.dump_json((self.seq, self._names, self._opinions, self.arrivals, self.fresh_starts))
        file = io.BytesIO()
        np.savez(file, models=np.frombuffer(records, np.uint8), seen=self._seen, pairs=self._pairs, wins=self._wins)
        return file.getvalue()

    @classmethod
    def parse(cls, data: bytes) -> Self:
        ledger = cls()
        arrays = np.load(io.BytesIO(data))
        records = _RECORDS.validate_json(arrays["models"].tobytes())
        ledger.seq, ledger._names, ledger._opinions, ledger.arrivals, ledger.fresh_starts = records
        ledger.models = {submission_id: index for index, submission_id in enumerate(ledger._names)}
        ledger._seen = arrays["seen"]
        ledger._pairs = arrays["pairs"]
        ledger._wins = arrays["wins"]
        return ledger

    def _halves_of(self, battle: Battle) -> list[int]:
        """The pair to which each half of the battle goes."""
        winner, loser = self._index(battle.winner), self._index(battle.loser)
        if battle.outcome == "win":
            return [winner << 32 | loser] * 2
        for side in (battle.winner, battle.loser):
            opinions = self._opinions.setdefault(side, _Opinions())
            opinions.ties += 1
            opinions.both_bad += battle.outcome == "both_bad"
        return [winner << 32 | loser, loser << 32 | winner]

    def _index(self, submission_id: str) -> int:
        if submission_id not in self.models:
            self.models[submission_id] = len(self._names)
            self._names.append(submission_id)
        return self.models[submission_id]


def _digest(seq: int, each: Battle | Thumbs) -> int:
    if isinstance(each, Battle):
        key = f"b{each.battle_id}"
    else:
        key = f"t{each.submission_id} {each.feedback_id}" if each.feedback_id else f"s{seq}"
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest(), signed=True)


def _find(ordered: Ints, wanted: Ints) -> tuple[Ints, np.typing.NDArray[np.bool_]]:
    """Where each belongs, and whether it is there."""
    places = np.searchsorted(ordered, wanted)
    return places, np.searchsorted(ordered, wanted, "right") > places
