"""Work whose result is saved so that it need not be done again."""

from pydantic import JsonValue

from seatrial_common.contract.base import Event


class SavedResult(Event):
    """The result of a piece of work, kept for a week."""

    SUBJECT = "seatrial.saved.{scope}.{key}"
    STREAM = "SAVED"

    scope: str
    """The kind of work, or the stage of a run that did it."""
    key: str
    record: dict[str, JsonValue]


class PermanentResult(SavedResult):
    """A saved result that never expires. Its scope must differ from the name of every other index."""

    SUBJECT = "seatrial.index.{scope}.{key}"
    STREAM = Event.STREAM
