"""All feedback up to a sequence, counted. It takes 8 bytes for each battle and 16 for each pair that has met."""

import hashlib
import io
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from pydantic import TypeAdapter

from seatrial_common.contract.feedback import Battle, Rating, Thumbs
from seatrial_deployment_manager.ratings.fit import Floats, Ints, fit

_RECENT_THUMBS = 100


@dataclass
class _Opinions:
    up: int = 0
    down: int = 0
    recent: list[int] = field(default_factory=list)


_MODELS = TypeAdapter(tuple[int, list[str], dict[str, _Opinions]])


class Ledger:
    def __init__(self) -> None:
        self.seq = 0
        self.models: dict[str, int] = {}
        self._opinions: dict[str, _Opinions] = {}
        self._seen: Ints = np.empty(0, np.int64)
        """Digests of ids, in order."""
        self._pairs: Ints = np.empty(0, np.int64)
        """The winner's index above the loser's, in order."""
        self._wins: Floats = np.empty(0)

    def take(self, feedback: Sequence[tuple[int, Battle | Thumbs]]) -> None:
        """Each with its sequence. Of those with one id, the first counts."""
        digests, firsts = np.unique(np.array([_digest(*each) for each in feedback], np.int64), return_index=True)
        places, known = _find(self._seen, digests)
        self._seen = np.insert(self._seen, places[~known], digests[~known])
        pairs = []
        for seq, each in (feedback[index] for index in sorted(firsts[~known].tolist())):
            if isinstance(each, Battle):
                pairs.append(self._index(each.winner) << 32 | self._index(each.loser))
            else:
                self._index(each.submission_id)
                opinions = self._opinions.setdefault(each.submission_id, _Opinions())
                opinions.up = opinions.up + each.thumbs_up
                opinions.down = opinions.down + (not each.thumbs_up)
                opinions.recent = [*opinions.recent, seq][-_RECENT_THUMBS:]
        met, wins = np.unique(np.array(pairs, np.int64), return_counts=True)
        places, known = _find(self._pairs, met)
        self._wins[places[known]] += wins[known]
        self._pairs = np.insert(self._pairs, places[~known], met[~known])
        self._wins = np.insert(self._wins, places[~known], wins[~known])

    def ratings(self, serving: Collection[str], anchor: str | None, anchor_rating: float) -> Iterator[Rating]:
        if not (count := len(self.models)):
            return
        winners = self._pairs >> 32
        losers = self._pairs & (2**32 - 1)
        wins = np.bincount(winners, self._wins, count)
        battles = wins + np.bincount(losers, self._wins, count)
        fixed = (self.models[anchor], anchor_rating) if anchor in self.models and battles[self.models[anchor]] else None
        found = fit(winners, losers, self._wins, np.array([each in serving for each in self.models]), fixed)
        for submission_id, index in self.models.items():
            opinions = self._opinions.get(submission_id) or _Opinions()
            fought = bool(battles[index])
            yield Rating(
                submission_id=submission_id,
                rating=round(float(found.ratings[index]), 1) if fought else None,
                standard_error=round(float(found.errors[index]), 2) if fought else None,
                group=int(found.groups[index]) if fought else 0,
                battles=int(battles[index]),
                wins=int(wins[index]),
                thumbs_up=opinions.up,
                thumbs_down=opinions.down,
                recent_thumbs=opinions.recent,
            )

    def dump(self) -> bytes:
        models = _MODELS.dump_json((self.seq, list(self.models), self._opinions))
        file = io.BytesIO()
        np.savez(file, models=np.frombuffer(models, np.uint8), seen=self._seen, pairs=self._pairs, wins=self._wins)
        return file.getvalue()

    @classmethod
    def parse(cls, data: bytes) -> Self:
        ledger = cls()
        arrays = np.load(io.BytesIO(data))
        ledger.seq, models, ledger._opinions = _MODELS.validate_json(arrays["models"].tobytes())
        ledger.models = {submission_id: index for index, submission_id in enumerate(models)}
        ledger._seen = arrays["seen"]
        ledger._pairs = arrays["pairs"]
        ledger._wins = arrays["wins"]
        return ledger

    def _index(self, submission_id: str) -> int:
        return self.models.setdefault(submission_id, len(self.models))


def _digest(seq: int, each: Battle | Thumbs) -> int:
    key = (
        f"b{each.battle_id}" if isinstance(each, Battle) else f"t{each.feedback_id}" if each.feedback_id else f"s{seq}"
    )
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest(), signed=True)


def _find(ordered: Ints, wanted: Ints) -> tuple[Ints, np.typing.NDArray[np.bool_]]:
    """Where each belongs, and whether it is there."""
    places = np.searchsorted(ordered, wanted)
    return places, np.searchsorted(ordered, wanted, "right") > places
