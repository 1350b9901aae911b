"""The work that a stage has done so far, kept for a week."""

from collections.abc import Awaitable, Callable

from pydantic import JsonValue

from seatrial_common.contract.base import Event, M
from seatrial_common.messaging.bus import Bus


class JournalEntry(Event):
    SUBJECT = "seatrial.saved.{scope}.{key}"
    STREAM = "SAVED"

    scope: str
    key: str
    record: dict[str, JsonValue]


class StreamJournal:
    def __init__(self, bus: Bus, scope: str) -> None:
        self._bus = bus
        self._scope = scope

    async def once(self, key: str, kind: type[M], work: Callable[[], Awaitable[M]]) -> M:
        saved = await self._bus.get(JournalEntry, scope=self._scope, key=key)
        if saved is None:
            record = (await work()).model_dump(mode="json", by_alias=True)
            saved = (await self._bus.append_once(JournalEntry(scope=self._scope, key=key, record=record))).event
        return kind.model_validate(saved.record)
