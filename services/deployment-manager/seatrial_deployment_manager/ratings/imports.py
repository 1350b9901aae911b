"""Tracks the imports of battles that their senders have marked, during which no rating may retire a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from seatrial_common.contract.feedback import Battle

LONGEST_PAUSE = timedelta(hours=1)
"""An import that has had no battle for this long is taken to be abandoned."""


@dataclass
class Imports:
    """The imports that are not finished."""

    unfinished: dict[str, int] = field(default_factory=dict)
    """The stream sequence of the latest battle of each, by its sender."""

    def add(self, battles: Sequence[tuple[int, Battle]]) -> None:
        for seq, battle in battles:
            if battle.more:
                self.unfinished[battle.imported_by or ""] = seq
            elif battle.more is not None:
                self.unfinished.pop(battle.imported_by or "", None)

    @property
    def latest_seq(self) -> int | None:
        return max(self.unfinished.values(), default=None)


def is_under_way(latest_battle: datetime | None, now: datetime) -> bool:
    """Return whether an unfinished import, whose latest battle was stored at that time, still holds retirements."""
    return latest_battle is not None and now - latest_battle < LONGEST_PAUSE
