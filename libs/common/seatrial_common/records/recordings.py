"""The record of which models' prompts and replies are kept."""

from seatrial_common.contract.base import Event
from seatrial_common.contract.recording import Recordings


class RecordingsChanged(Event, Recordings):
    """An admin has changed what is recorded for a model or for the arena. It holds the settings of all of them."""

    SUBJECT = "seatrial.index.recordings"

    by: str | None = None
    """The name of the admin's key."""
