"""Gives a plain async function the delivery guarantees of a stage."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import structlog
from pydantic import JsonValue

from seatrial_common import tracing
from seatrial_common.attempts import Ledger, backoff
from seatrial_common.bus import Bus
from seatrial_common.consumer import Delivery, Later, Reaction
from seatrial_common.contract.base import Record
from seatrial_common.contract.control import Pause
from seatrial_common.contract.events import Outcome, Reason, Repeated, Rerun, StageName
from seatrial_common.contract.flow import CUES, REPEATABLE, Cue
from seatrial_common.errors import FinalError, OutageError, PlatformError, SeatrialError, typed
from seatrial_common.metrics import STAGE_OUTCOMES, STAGE_RETRIES, STAGE_SECONDS, STAGE_WAITING
from seatrial_common.run import Run
from seatrial_common.settings import ServiceSettings

log = structlog.get_logger()

_WATCH_SECONDS = 0.5


@dataclass(frozen=True)
class Reused:
    """A stage is skipped because its result exists."""

    result: dict[str, JsonValue]
    reason: Reason


@dataclass(frozen=True)
class Stage:
    name: StageName
    work: Callable[[Run], Awaitable[Record | Reused | Later]]
    """Gives the result, a `Reason` to skip, or a time to come back. May run again, and be cancelled at any await."""
    slots: int
    cleanup: Callable[[Run, Outcome], Awaitable[None]] | None = None
    """Runs at least once after the outcome that counts is stored, whatever it is."""
    admit: Callable[[Run], Awaitable[Later | None]] | None = None
    """May send a run away for a while. It then holds no slot, and spends nothing."""


def reactions(stage: Stage, bus: Bus, settings: ServiceSettings) -> list[Reaction]:
    cues = {stage.name.value: CUES[stage.name]}
    if stage.name in REPEATABLE:
        cues[f"{stage.name}-rerun"] = replace(CUES[stage.name], kind=Rerun, subject=Rerun.at(stage=stage.name))
    return [
        Reaction(name, cue.subject, _Worker(stage, cue, bus, settings).handle, stage.slots)
        for name, cue in cues.items()
    ]


class _Worker:
    def __init__(self, stage: Stage, cue: Cue, bus: Bus, settings: ServiceSettings) -> None:
        self._stage = stage
        self._cue = cue
        self._bus = bus
        self._settings = settings
        STAGE_RETRIES.labels(stage.name)
        STAGE_WAITING.labels(stage.name, "outage")
        for outcome, fault in (("completed", ""), ("skipped", ""), ("failed", "submission"), ("failed", "platform")):
            STAGE_OUTCOMES.labels(stage.name, outcome, fault)  # A series that starts at 1 shows no increase.

    async def handle(self, delivery: Delivery) -> Later | None:
        event = delivery.read(self._cue.kind)
        if not self._cue.starts(event):
            return None
        run = await Run.of(self._bus, self._settings, event, self._stage.name)
        await self._sit_out_pause(run, delivery)
        if self._stage.admit and not await self._moot(run) and (later := await self._stage.admit(run)):
            return later
        with run.traced(self._stage.name.value, delivery.headers):
            ending = await self._moot(run) or await self._attempt(run)
            if isinstance(ending, Later):
                return ending
            outcome = (await self._bus.append_once(ending)).event
            if outcome is ending:
                _record(outcome)
            if self._stage.cleanup:
                try:
                    await self._stage.cleanup(run, outcome)
                except SeatrialError as error:
                    log.warning("Cleaning up must wait", error=error.message)
                    return Later(self._settings.retry_delay_max)
        return None

    async def _sit_out_pause(self, run: Run, delivery: Delivery) -> None:
        """The run keeps its slot, so those behind it keep their order."""

        async def paused() -> Pause | None:
            pause = await self._bus.get(Pause, stage=run.stage)
            return pause if pause and pause.paused and not await self._moot(run) else None

        if pause := await paused():
            with run.traced("paused", delivery.headers):
                async with run.waiting("paused", f"Paused by an operator{f': {pause.why}' if pause.why else ''}"):
                    while await paused():
                        await asyncio.sleep(_WATCH_SECONDS)

    async def _moot(self, run: Run) -> Outcome | None:
        """The outcome of a stage that needs no more work: another worker's, or a skip."""
        if (stored := await run.outcome()) or not self._cue.during:
            return stored
        status = await run.status()
        if status.run == run.number and status.status in self._cue.during:
            return None
        why = f"The submission is {status.status}." if status.run == run.number else f"Run {status.run} has begun."
        return _outcome(run, "skipped", reason=Reason(code="no_longer_wanted", message=why, stage=run.stage))

    async def _attempt(self, run: Run) -> Outcome | Later:
        ledger = Ledger(run)
        try:
            crashes = (await ledger.open()).crashes
            if crashes >= self._settings.max_crashes and self._cue.during:
                raise FinalError(
                    "crash_loop",
                    f"The {run.stage} worker died {crashes} times on this run.",
                    "Check the service's memory limit and logs, then redeploy.",
                )
            if isinstance(ending := await self._work_while_wanted(run), Later):
                await ledger.close(failed=False)
            return ending
        except asyncio.CancelledError:
            with suppress(TimeoutError):  # A shutdown is no crash, but it cannot wait for an absent bus.
                await asyncio.wait_for(ledger.close(failed=False), 2)
            raise
        except Exception as error:
            # Work often fails because its run was stopped under it.
            return await self._moot(run) or await self._after_failure(run, ledger, error)

    async def _after_failure(self, run: Run, ledger: Ledger, cause: Exception) -> Outcome | Later:
        error = typed(cause)
        tracing.mark_failed(error.message)
        if error.code == "internal_error" and not isinstance(cause, SeatrialError):
            log.error("Unexpected error", exc_info=cause)
        failures = (await ledger.close(failed=True)).failures
        mendable = isinstance(error, PlatformError) and failures < self._settings.max_attempts
        if self._cue.during and not mendable:
            return _outcome(run, "failed", reason=error.reason(run.stage))
        delay = backoff(failures, self._settings)
        STAGE_RETRIES.labels(run.stage).inc()
        log.warning("Attempt failed; retrying", attempt=failures, code=error.code, error=error.message)
        await run.progress(f"Retrying in {delay:.0f} s: {error.message}", waiting="retry")
        return Later(delay)

    async def _work_while_wanted(self, run: Run) -> Outcome | Later:
        work = asyncio.create_task(self._work_through_outages(run))
        try:
            while not (await asyncio.wait([work], timeout=_WATCH_SECONDS))[0]:
                if moot := await self._moot(run):
                    return moot
            match work.result():
                case Later() as later:
                    return later
                case Reason() as reason:
                    return _outcome(run, "skipped", reason=reason)
                case Reused() as reused:
                    return _outcome(run, "skipped", reason=reused.reason, result=reused.result)
                case result:
                    return _outcome(run, "completed", result=result.model_dump(mode="json"))
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)

    async def _work_through_outages(self, run: Run) -> Record | Reused | Later:
        """An outage keeps its slot, so the stage as a whole pauses instead of failing its way through the queue."""
        log.info("Stage started")
        outages = 0
        while True:
            try:
                async with run.timed():
                    return await self._stage.work(run)
            except Exception as cause:
                if not isinstance(error := typed(cause), OutageError):
                    raise
            outages += 1
            async with run.waiting("outage", f"Paused: {error.message}"):
                await asyncio.sleep(backoff(outages, self._settings))


def _outcome(run: Run, outcome: str, **details: object) -> Outcome:
    identity = {"submission_id": run.id, "run": run.number, "stage": run.stage, "take": run.take}
    kind = Outcome if run.take is None else Repeated
    return kind.model_validate({**identity, "outcome": outcome, "seconds": run.seconds, **details})


def _record(outcome: Outcome) -> None:
    reason = outcome.reason
    STAGE_OUTCOMES.labels(outcome.stage, outcome.outcome, (reason and reason.fault) or "").inc()
    if reason is None:
        STAGE_SECONDS.labels(outcome.stage).observe(outcome.seconds)
        log.info("Stage completed", seconds=outcome.seconds)
    elif outcome.outcome == "skipped":
        log.info("Stage skipped", why=reason.message)
    else:
        log.error("Stage failed", code=reason.code, error=reason.message, remedy=reason.remedy)
