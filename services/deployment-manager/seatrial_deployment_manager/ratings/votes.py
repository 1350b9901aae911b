"""The battles that name their voter. Each is kept, so that a voter can be weighed anew, voided and restored."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from seatrial_common.contract.feedback import Battle, Voter
from seatrial_common.records.ratings import Turnout, VoterWeight
from seatrial_deployment_manager.ratings.fit import Floats, Ints
from seatrial_deployment_manager.ratings.weights import Wins

_OUTCOMES = ("win", "tie", "both_bad")
_LISTED_VOTERS = 100

_Name = tuple[str, str | None]
"""A voter's key and user digest."""
_NAMES = TypeAdapter(list[_Name])


@dataclass(frozen=True)
class CountedVotes:
    """The votes that are not voided."""

    wins: Wins
    voters: Ints
    """The voter of each row of `wins`."""
    ties: Ints
    """By model, as is `both_bad`."""
    both_bad: Ints


class Votes:
    def __init__(self) -> None:
        self._voters: dict[_Name, int] = {}
        self._rows = np.empty((0, 4), np.int32)
        """For each vote, the indexes of its voter, winner, loser and outcome."""

    def add(self, votes: Sequence[tuple[Voter, int, int, Battle]]) -> None:
        """Keep battles, each with its voter and the indexes of its winner and loser."""
        rows = [(self._index(voter), won, lost, _OUTCOMES.index(battle.outcome)) for voter, won, lost, battle in votes]
        if rows:
            self._rows = np.concatenate([self._rows, np.array(rows, np.int32)])

    def counted(self, voided: Collection[Voter], models: int) -> CountedVotes:
        names = {(each.key, each.user_digest) for each in voided}
        is_voided = np.array([name in names or (name[0], None) in names for name in self._voters], bool)
        rows = self._rows[~is_voided[self._rows[:, 0]]].astype(np.int64)
        ties = rows[rows[:, 3] > 0]
        halves = np.concatenate([rows, ties[:, [0, 2, 1, 3]]])
        return CountedVotes(
            wins=Wins(halves[:, 1], halves[:, 2], np.where(halves[:, 3] > 0, 0.5, 1.0)),
            voters=halves[:, 0],
            ties=np.bincount(ties[:, 1:3].ravel(), minlength=models),
            both_bad=np.bincount(ties[ties[:, 3] == _OUTCOMES.index("both_bad"), 1:3].ravel(), minlength=models),
        )

    def turnout(self, counted: CountedVotes, weights: Floats) -> Turnout:
        """Sum up who has voted, given the weight of each row of the counted wins."""
        names = list(self._voters)
        votes = np.bincount(self._rows[:, 0], minlength=len(names))
        totals = np.bincount(counted.voters, weights, len(names))
        by_key = Counter[str]()
        for (key, _), count in zip(names, votes.tolist(), strict=True):
            by_key[key] += count
        heaviest = [
            VoterWeight(
                key=names[at][0],
                user_digest=names[at][1],
                votes=int(votes[at]),
                weight=round(float(totals[at]), 1),
            )
            for at in np.argsort(-votes, kind="stable")[:_LISTED_VOTERS]
        ]
        return Turnout(voters=heaviest, votes_by_key=dict(by_key.most_common()))

    def dump(self) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
        return np.frombuffer(_NAMES.dump_json(list(self._voters)), np.uint8), self._rows

    @classmethod
    def parse(cls, voters: NDArray[np.uint8], rows: NDArray[np.int32]) -> Self:
        votes = cls()
        votes._voters = {name: index for index, name in enumerate(_NAMES.validate_json(voters.tobytes()))}
        votes._rows = rows
        return votes

    def _index(self, voter: Voter) -> int:
        return self._voters.setdefault((voter.key, voter.user_digest), len(self._voters))
