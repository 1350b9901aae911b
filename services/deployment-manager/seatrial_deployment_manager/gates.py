"""Publishes the facts for which runs wait: that a stage's gates have passed, or that one has been removed."""

import asyncio
from contextlib import suppress
from functools import partial

import structlog
from nats.js.errors import NotFoundError

from seatrial_common.contract.base import Event, now
from seatrial_common.contract.events import Outcome, Reason, RunEvent, StatusChanged
from seatrial_common.contract.flow import ACCEPTED, MILESTONES, Declaration, Flow, Unblocked
from seatrial_common.contract.status import Status
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.flow import current_flow, flow_to_pin, pinned_flow
from seatrial_common.queries.roster import Roster
from seatrial_common.stages.triggers import triggers_of
from seatrial_common.stages.waits import say_waiting
from seatrial_common.telemetry import tracing

log = structlog.get_logger()

_SECONDS = 2


class Gates:
    """Those of one run. An outcome is stored before it is handled, so the last of several to end sees them all."""

    def __init__(self, bus: Bus, event: RunEvent, flow: Flow) -> None:
        self._bus = bus
        self._event = event
        self._flow = flow
        self._where = {"submission_id": event.submission_id, "run": event.run}

    async def all_passed(self, outcome: Outcome) -> bool:
        """Whether this outcome is one of the last that `deployed` waited for."""
        last = self._flow.last_gates
        return outcome.stage in last and self._flow.has_passed(outcome) and await self._passed(*last - {outcome.stage})

    def is_awaited(self, name: str) -> bool:
        """Whether `announce` has anything to do once that stage or milestone is reached."""
        return any(self._waiting_for(name)) or any(not each.built_in for each in self._flow.followers(name))

    async def announce(self, name: str) -> None:
        """For a stage that has passed, or a milestone."""
        for follower in self._flow.followers(name):
            if not (follower.built_in or follower.name in self._flow.blocked):
                what = "gate" if follower.name in self._flow.gates else "stage"
                message = f"Waiting for the {follower.name} {what}'s worker"
                await say_waiting(self._bus, self._event, follower.name, "worker", message)
        for stage in self._waiting_for(name):
            gates = self._flow.blocked[stage.name]
            if await self._passed(stage.after, *gates) and (gates or not await self._is_pending()):
                await self._unblock(stage)

    async def open_all(self) -> None:
        """For a run that is past pending. Each stage that waited either starts or is skipped."""
        for name in self._flow.blocked:
            stage = self._flow.by_name[name]
            deployed = isinstance(self._event, StatusChanged) and self._event.status is Status.DEPLOYED
            if (deployed and stage.after in self._flow.gates) or await self._passed(stage.after):
                await self._unblock(stage)

    async def skip_removed(self, stage: Declaration) -> bool:
        """False if its turn has not come."""
        if not await self._passed(stage.after):
            return False
        reason = Reason(code="stage_removed", message="An operator has removed the stage.", stage=stage.name)
        ending = {"stage": stage.name, "outcome": "skipped", "seconds": 0, "reason": reason}
        await self._bus.append_once(Outcome.model_validate(self._where | ending))
        return True

    def _waiting_for(self, name: str) -> list[Declaration]:
        """A deferred stage that follows a gate is left to `open_all`, which always comes later."""
        flow = self._flow
        return [
            flow.by_name[stage]
            for stage, gates in flow.blocked.items()
            if name in gates or (flow.by_name[stage].after == name and (gates or name not in flow.gates))
        ]

    async def _passed(self, *names: str) -> bool:
        for name in names:
            if name not in MILESTONES and not self._flow.has_passed(await self._outcome(name)):
                return False
        return True

    async def _outcome(self, stage: str) -> Outcome | None:
        return await self._bus.get(Outcome, stage=stage, **self._where)

    async def _is_pending(self) -> bool:
        status = await self._bus.get(StatusChanged, **self._where)
        return status is not None and (status.run, status.status) == (self._event.run, Status.PENDING)

    async def _unblock(self, stage: Declaration) -> None:
        ours = Unblocked(submission_id=self._event.submission_id, run=self._event.run, stage=stage.name)
        if (await self._bus.append_once(ours)).event == ours and self._flow.blocked[stage.name]:
            before = await self._outcome(stage.after) or await self._bus.get(StatusChanged, **self._where)
            tracing.record(f"{stage.name} waits: gate", before.time if before else now(), ours.time, waiting="gate")


async def skip_removed_stages(bus: Bus, roster: Roster) -> None:
    """Lets the live runs that pinned a stage go on once an operator has removed it, and deletes its durables."""
    done: set[tuple[str, int, str]] = set()
    swept = None
    while True:
        current = await current_flow(bus)
        for status in list(roster.live.values()):
            pinned = await pinned_flow(bus, status)
            for stage in pinned.stages if status.kind == "model" and pinned.stages != current.stages else ():
                key = status.submission_id, status.run, stage.name
                due = pinned.milestone(stage.name) in (ACCEPTED, status.status)
                if due and not current.has(stage) and key not in done:
                    with tracing.span("skip a removed stage", await _trace_of(bus, status)):
                        if await Gates(bus, status, pinned).skip_removed(stage):
                            done.add(key)
        done = {key for key in done if key[0] in roster.live}
        if swept != (version := await flow_to_pin(bus)):
            await _delete_unused_durables(bus)
            swept = version
        await asyncio.sleep(_SECONDS)


async def _trace_of(bus: Bus, status: StatusChanged) -> dict[str, str]:
    stored = await bus.last(StatusChanged, submission_id=status.submission_id)
    return stored.headers if stored else {}


async def _delete_unused_durables(bus: Bus) -> None:
    """A worker declares its stage before its durables, so they are read in the opposite order."""
    consumers = await bus.retry_during_outage(lambda: bus.js.consumers_info(Event.STREAM))
    used = {trigger.durable for stage in (await current_flow(bus)).stages for trigger in triggers_of(stage)}
    ever = {
        trigger.durable async for flow in bus.history(Flow) for it in flow.event.stages for trigger in triggers_of(it)
    }
    for name in {each.name for each in consumers} & (ever - used):
        log.info("Deleting the durable of a removed stage", consumer=name)
        with suppress(NotFoundError):
            await bus.retry_during_outage(partial(bus.js.delete_consumer, Event.STREAM, name))
