"""Decides whether a request's prompt and reply are recorded."""

import asyncio
from contextlib import suppress

from seatrial_common.contract.recording import ARENA, Recording
from seatrial_common.errors import OutageError
from seatrial_common.messaging.bus import Bus
from seatrial_common.records.recordings import RecordingsChanged
from seatrial_gateway.mesh.targets import Plan, Target

_REFRESH_SECONDS = 1


class RecordingRules:
    """This replica's copy of the settings for models and the arena. An alias carries its own."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._seq = 0
        self.current = RecordingsChanged()

    def rule_for(self, plan: Plan, target: Target, draw: float) -> Recording | None:
        """Return the alias's, the blend's or the model's setting, whichever is first to sample this request.

        `draw` is the request's random number from 0 to 1.
        """
        models = self.current.models
        rules = (plan.alias and plan.alias.record, models.get(target.submission_id), models.get(target.model_id))
        return next((rule for rule in rules if rule and rule.content and draw < rule.sample), None)

    async def set(self, name: str, wanted: Recording, by: str | None) -> None:
        """Change the setting of a submission, or of the arena."""

        def decide(last: RecordingsChanged | None) -> RecordingsChanged | None:
            before = last or RecordingsChanged()
            models = {each: rule for each, rule in (before.models | {name: wanted}).items() if rule.content}
            after = before.model_copy(update={"arena": wanted} if name == ARENA else {"models": models})
            return None if after == before else after.model_copy(update={"by": by})

        await self._bus.update(RecordingsChanged, decide)
        await self.refresh()

    async def refresh(self) -> None:
        if (stored := await self._bus.last(RecordingsChanged)) and stored.seq > self._seq:
            self._seq, self.current = stored.seq, stored.event

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            with suppress(OutageError):
                await self.refresh()
