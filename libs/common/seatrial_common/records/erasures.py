"""The request to erase a user's content, which the recorder then updates with its progress."""

from datetime import datetime, timedelta

from seatrial_common.contract.base import Event
from seatrial_common.contract.erasure import ErasureStatus

_CLOCK_SKEW = timedelta(seconds=1)


class Erasure(ErasureStatus, Event):
    """The latest erasure of one user. It is kept for ever, so it has only the user's pseudonym."""

    SUBJECT = "seatrial.index.erasure.{pseudonym}"

    @property
    def cutoff(self) -> datetime:
        """What the user sent up to this time is erased. Another machine's clock may have stamped it."""
        return self.requested_at + _CLOCK_SKEW
