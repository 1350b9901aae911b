"""The store for results that are saved so that their work need not be done again."""

import hashlib
from collections.abc import Awaitable, Callable

from pydantic import BaseModel
from pydantic_core import to_json

from seatrial_common.contract.base import M
from seatrial_common.messaging.bus import Bus
from seatrial_common.records.saved_work import PermanentResult, SavedResult


class SavedWork:
    """Results by key, within one scope. They are kept for a week, or for good if `permanent` is set.

    A scope and a key must each be one token of a NATS subject. `key_of` makes one from anything else.
    """

    def __init__(self, bus: Bus, scope: str, *, permanent: bool = False) -> None:
        self._bus = bus
        self._scope = scope
        self._record_type = PermanentResult if permanent else SavedResult

    async def get(self, key: str, kind: type[M]) -> M | None:
        saved = await self._bus.get(self._record_type, scope=self._scope, key=key)
        return kind.model_validate(saved.record) if saved else None

    async def put(self, key: str, result: BaseModel) -> None:
        """Save a result, in place of any earlier one under the key."""
        await self._bus.put(self._record(key, result))

    async def once(self, key: str, kind: type[M], work: Callable[[], Awaitable[M]]) -> M:
        """Return the saved result, or do the work and save its result. Of two workers, the first to finish counts."""
        if (saved := await self.get(key, kind)) is not None:
            return saved
        stored = await self._bus.append_once(self._record(key, await work()))
        return kind.model_validate(stored.event.record)

    def _record(self, key: str, result: BaseModel) -> SavedResult:
        return self._record_type(scope=self._scope, key=key, record=result.model_dump(mode="json", by_alias=True))


def key_of(*parts: object) -> str:
    """Return a key that is the same whenever the parts are the same as JSON."""
    return hashlib.sha256(to_json(parts)).hexdigest()[:32]
