"""Counts the failures, crashes and waits of a delivered message, across redeliveries and replicas."""

import uuid
from collections.abc import Callable

from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.subscriptions import Delivery
from seatrial_common.records.attempts import Attempts, Wait

Changes = dict[str, object] | None


class AttemptCounter:
    """Keeps a message's `Attempts` during one delivery. No call counts twice, even if its write is repeated."""

    def __init__(self, bus: Bus, consumer: str, delivery: Delivery) -> None:
        self._bus = bus
        self._delivery_number = delivery.number
        self._blank = Attempts(consumer=consumer, seq=delivery.seq)
        self._worker = uuid.uuid4().hex
        self._begun: Attempts | None = None

    async def read(self) -> Attempts:
        return await self._bus.get(Attempts, **vars(self._blank)) or self._blank

    async def begin(self) -> Attempts:
        """Record that an attempt is under way, and count a crash if the one before it never ended."""

        def changes(last: Attempts) -> Changes:
            if last.worker == self._worker:
                return None
            return {"worker": self._worker, "crashes": last.crashes + bool(last.worker), "idle": Wait(cause="restart")}

        self._begun = self._begun or await self._update(changes)
        return self._begun

    async def end(self, *, failed: bool = False, blocked_on: str | None = None) -> Attempts:
        """Record that the attempt has ended, unless it was never recorded as begun or another worker has taken over."""

        def changes(last: Attempts) -> Changes:
            if last.worker != self._worker:
                return None
            same_wait = last.blocked if last.blocked and last.blocked.cause == blocked_on else None
            blocked = same_wait or (Wait(cause=blocked_on) if blocked_on else None)
            return {"worker": None, "failures": last.failures + failed, "blocked": blocked}

        return await self._update(changes)

    async def handler_raised(self, *, counts: bool) -> Attempts:
        """Record that the handler raised. An error that does not count, such as an outage, does not break a row."""

        def changes(last: Attempts) -> Changes:
            if last.last_error_delivery == self._delivery_number:
                return None
            before = last.errors_in_a_row if last.last_error_delivery == self._delivery_number - 1 else 0
            return {"worker": None, "errors_in_a_row": before + counts, "last_error_delivery": self._delivery_number}

        return await self._update(changes)

    async def begin_idle(self, cause: str) -> None:
        """Record why the message is being handed back."""
        wait = Wait(cause=cause)
        await self._update(lambda last: None if last.idle == wait else {"idle": wait})

    async def reset(self) -> None:
        await self._bus.forget(self._blank)

    async def _update(self, changes_to: Callable[[Attempts], Changes]) -> Attempts:
        def decide(stored: Attempts | None) -> Attempts | None:
            last = stored or self._blank
            return last.model_copy(update=changes) if (changes := changes_to(last)) else None

        result = await self._bus.update(Attempts, decide, **vars(self._blank))
        return result.event if result else self._blank
