"""Gives a plain async function the delivery guarantees of a stage."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import structlog
from pydantic import JsonValue

from seatrial_common.contract.base import Record
from seatrial_common.contract.control import Pause
from seatrial_common.contract.events import Outcome, Reason, Repeated, Rerun, RunEvent, StageName, StatusChanged
from seatrial_common.contract.flow import CUES, GATES, REPEATABLE, Cue
from seatrial_common.contract.remedies import with_usable_remedy
from seatrial_common.contract.status import Status
from seatrial_common.errors import FinalError, NotReadyError, OutageError, PlatformError, SeatrialError
from seatrial_common.messaging.broker import Delivery, RetryAfter, Subscription, UnreadableError
from seatrial_common.messaging.bus import Bus, is_outage
from seatrial_common.messaging.retries import backoff, classify
from seatrial_common.messaging.slots import Slots
from seatrial_common.messaging.stored import Stored
from seatrial_common.settings import ServiceSettings
from seatrial_common.stages.attempts import AttemptLog
from seatrial_common.stages.run import Run
from seatrial_common.telemetry import tracing
from seatrial_common.telemetry.metrics import STAGE_OUTCOMES, STAGE_RETRIES, STAGE_SECONDS, STAGE_WAITING

log = structlog.get_logger()

_WATCH_SECONDS = 0.5


@dataclass(frozen=True)
class Reused:
    """A stage is skipped because its result exists."""

    result: dict[str, JsonValue]
    reason: Reason


_Moot = Stored[Outcome] | Reason
"""Why a stage needs no more work: another worker's outcome, or a reason to skip it."""
_Ending = _Moot | Record | Reused | SeatrialError


@dataclass(frozen=True)
class Stage:
    name: StageName
    work: Callable[[Run], Awaitable[Record | Reused | RetryAfter]]
    """Gives the result, a `Reason` to skip, or a time to come back. May run again, and be cancelled at any await."""
    slots: int
    cleanup: Callable[[Run, Outcome], Awaitable[None]] | None = None
    """Runs at least once after the outcome that counts is stored, whatever it is."""
    admit: Callable[[Run], Awaitable[RetryAfter | None]] | None = None
    """May send a run away for a while. It then holds no slot, and spends nothing."""


def reactions(stage: Stage, bus: Bus, settings: ServiceSettings) -> list[Subscription]:
    cues = {stage.name.value: CUES[stage.name]}
    if stage.name in REPEATABLE:
        cues[f"{stage.name}-rerun"] = replace(CUES[stage.name], kind=Rerun, subject=Rerun.at(stage=stage.name))
    workers = {name: _Worker(stage, cue, bus, settings) for name, cue in cues.items()}
    slots = Slots(stage.slots)
    return [
        Subscription(name, cues[name].subject, worker.handle, stage.slots, give_up=worker.give_up, shared_slots=slots)
        for name, worker in workers.items()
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

    async def handle(self, delivery: Delivery) -> RetryAfter | None:
        stage = self._stage
        cue = delivery.read(self._cue.kind)
        if not self._cue.starts(cue):
            return None
        run, pause, moot = await asyncio.gather(
            Run.of(self._bus, self._settings, cue, stage.name), self._bus.get(Pause, stage=stage.name), self._moot(cue)
        )
        if pause and pause.paused and not moot:
            with run.traced("paused", delivery.headers):
                moot = await self._sit_out(pause, run, cue)
        if stage.admit and not moot and (later := await stage.admit(run)):
            return later
        with run.traced(stage.name.value, delivery.headers):
            ending = moot or await self._attempt(run, cue, delivery.repeated)
            if isinstance(ending, RetryAfter):
                return ending
            outcome = await self._conclude(run, ending)
            if stage.cleanup:
                await stage.cleanup(run, outcome)
        return None

    async def give_up(self, delivery: Delivery, reason: Reason) -> None:
        """Ends the stage as failed, with as little of the run as it can. A teardown stays open, for a replay to end."""
        cue = delivery.read(self._cue.kind)
        name = self._stage.name
        if self._cue.during and self._cue.starts(cue):
            again = f"run `seatrial rerun {cue.submission_id} {name}`" if name in REPEATABLE else "redeploy"
            remedy = f"{reason.remedy} Once the cause is mended, {again}."
            ending = {"outcome": "failed", "seconds": 0, "reason": {**vars(reason), "stage": name, "remedy": remedy}}
            kind = Repeated if isinstance(cue, Rerun) else Outcome
            where = cue.model_dump(include={"submission_id", "run", "take"})
            await self._bus.append_once(kind.model_validate({**where, "stage": name, **ending}))

    async def _sit_out(self, pause: Pause, run: Run, cue: RunEvent) -> _Moot | None:
        """No run of a paused stage could use the slot, and by keeping it this one keeps the queue in order."""
        async with run.waiting("paused", f"Paused by an operator{f': {pause.why}' if pause.why else ''}"):
            while True:
                await asyncio.sleep(_WATCH_SECONDS)
                switch = await self._bus.get(Pause, stage=run.stage)
                if (moot := await self._moot(cue)) or not (switch and switch.paused):
                    return moot

    async def _moot(self, cue: RunEvent) -> _Moot | None:
        name = self._stage.name
        kind = Repeated if isinstance(cue, Rerun) else Outcome
        stored, status = await asyncio.gather(
            self._bus.last(kind, **{**vars(cue), "stage": name}),
            self._bus.get(StatusChanged, submission_id=cue.submission_id),
        )
        if stored or not self._cue.during:
            return stored
        if status is None:
            raise UnreadableError(f"{cue.submission_id} has no status")
        if status.run == cue.run and status.status in self._cue.during:
            return None
        why = f"The submission is {status.status}." if status.run == cue.run else f"Run {status.run} has begun."
        return Reason(code="no_longer_wanted", message=why, stage=name)

    async def _attempt(self, run: Run, cue: RunEvent, repeated: bool) -> _Ending | RetryAfter:
        ledger = AttemptLog(run)
        try:
            # A first delivery has spent nothing, so it goes on record only if it lasts or fails.
            crashes = (await ledger.open()).crashes if repeated else 0
            if crashes >= self._settings.max_crashes and self._cue.during:
                raise FinalError(
                    "crash_loop",
                    f"The {run.stage} worker died {crashes} times on this run.",
                    "Check the service's memory limit and logs, then redeploy.",
                )
            if isinstance(ending := await self._work_while_wanted(run, cue, ledger), RetryAfter):
                await ledger.close()
            return ending
        except asyncio.CancelledError:
            with suppress(TimeoutError):  # A shutdown is no crash, but it cannot wait for an absent bus.
                await asyncio.wait_for(ledger.close(), 2)
            raise
        except Exception as error:
            # Work often fails because its run was stopped under it.
            return await self._moot(cue) or await self._after_failure(run, ledger, error)

    async def _after_failure(self, run: Run, ledger: AttemptLog, cause: Exception) -> SeatrialError | RetryAfter:
        error = classify(cause, self._settings)
        spent = await ledger.open()
        if isinstance(error, OutageError) or is_outage(cause):
            return await self._wait(run, ledger, "outage", f"Paused: {error.message}")
        if isinstance(error, NotReadyError) and (spent.waiting != error.waiting or spent.waited < error.seconds):
            return await self._wait(run, ledger, error.waiting, f"Waiting: {error.message}")
        tracing.mark_failed(error.message)
        if error.code == "internal_error" and not isinstance(cause, SeatrialError):
            log.error("Unexpected error", exc_info=cause)
        failures = (await ledger.close(failed=True)).failures
        mendable = isinstance(error, PlatformError) and failures < self._settings.max_attempts
        if self._cue.during and not mendable:
            return error
        delay = backoff(failures, self._settings)
        STAGE_RETRIES.labels(run.stage).inc()
        log.warning("Attempt failed; retrying", attempt=failures, code=error.code, error=error.message)
        await run.progress(f"Retrying in {delay:.0f} s: {error.message}", waiting="retry")
        return RetryAfter(delay)

    async def _wait(self, run: Run, ledger: AttemptLog, cause: str, message: str) -> RetryAfter:
        """The run gives up its slot and spends no attempt. It comes back after as long again as it has waited."""
        waited = (await ledger.close(waiting=cause)).waited
        settings = self._settings
        delay = min(settings.retry_delay_max, max(settings.retry_delay, waited)) * random.uniform(0.5, 1)
        log.info(message)
        await run.progress(message, waiting=cause)
        (gauge := STAGE_WAITING.labels(run.stage, cause)).inc()
        asyncio.get_running_loop().call_later(delay, gauge.dec)
        return RetryAfter(delay)

    async def _work_while_wanted(self, run: Run, cue: RunEvent, ledger: AttemptLog) -> _Ending | RetryAfter:
        work = asyncio.create_task(self._work(run))
        try:
            while not (await asyncio.wait([work], timeout=_WATCH_SECONDS))[0]:
                await ledger.open()
                if moot := await self._moot(cue):
                    return moot
            return work.result()
        finally:
            if work.cancel():
                await asyncio.gather(work, return_exceptions=True)

    async def _work(self, run: Run) -> Record | Reused | RetryAfter:
        log.info("Stage started")
        async with run.timed():
            return await self._stage.work(run)

    async def _conclude(self, run: Run, ending: _Ending) -> Outcome:
        """The outcome that counts."""
        match ending:
            case Stored():
                return ending.event
            case SeatrialError():
                stays_live = run.stage not in GATES or (await run.status()).status is Status.DEPLOYED
                ours = _outcome(
                    run, "failed", reason=with_usable_remedy(ending.reason(run.stage), run.submission, stays_live)
                )
            case Reason():
                ours = _outcome(run, "skipped", reason=ending)
            case Reused():
                ours = _outcome(run, "skipped", reason=ending.reason, result=ending.result)
            case _:
                ours = _outcome(run, "completed", result=ending.model_dump(mode="json"))
        if (outcome := (await self._bus.append_once(ours)).event) == ours:
            _record(outcome)
        return outcome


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
