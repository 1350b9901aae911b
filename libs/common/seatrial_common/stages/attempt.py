"""Makes one attempt at a stage: runs it under a deadline, stops it if it is not wanted, and decides on a retry."""

import asyncio
import random
from contextlib import nullcontext, suppress
from dataclasses import dataclass

import structlog

from seatrial_common.contract.events import NO_LONGER_WANTED, Outcome, Reason, Repeated, StatusChanged
from seatrial_common.contract.status import Status
from seatrial_common.errors import FinalError, NotReadyError, OutageError, PlatformError, SeatrialError
from seatrial_common.messaging.attempts import AttemptCounter
from seatrial_common.messaging.bus import is_outage
from seatrial_common.messaging.retries import backoff, classify
from seatrial_common.messaging.stored import Stored
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.settings import ServiceSettings
from seatrial_common.stages.outcomes import Result, checked_result
from seatrial_common.stages.run import Run
from seatrial_common.stages.stage import Failed, Reused, Stage
from seatrial_common.stages.waking import kept_awake
from seatrial_common.telemetry import tracing
from seatrial_common.telemetry.metrics import STAGE_RETRIES, STAGE_WAITING

log = structlog.get_logger()

WATCH_SECONDS = 0.5

Skip = Stored[Outcome] | Reason
"""Why a stage needs no more work: another worker's outcome, or a reason to skip it."""
Ending = Skip | Result | Reused | Failed | SeatrialError


def _reason_to_skip(run: Run, status: StatusChanged, wanted_while: tuple[Status, ...]) -> Reason | None:
    if not wanted_while or (status.run == run.number and status.status in wanted_while):
        return None
    why = f"The submission is {status.status}." if status.run == run.number else f"Run {status.run} has begun."
    return Reason(code=NO_LONGER_WANTED, message=why, stage=run.stage)


@dataclass(frozen=True)
class Attempt:
    """Runs a stage's function once, for one delivery of the event that made the stage ready."""

    stage: Stage
    run: Run
    attempts: AttemptCounter
    settings: ServiceSettings
    wanted_while: tuple[Status, ...]

    async def make(self, repeated: bool) -> Ending | RetryAfter:
        """Do the work, and return how the stage ended or when to try again. `repeated` is set for a redelivery."""
        try:
            # A first delivery has no crashes to read, so it is recorded only if it lasts or fails.
            if repeated and (so_far := await self.attempts.begin()).keeps_crashing and not self.stage.retry_until_done:
                raise FinalError(
                    "crash_loop",
                    f"The {self.run.stage} worker died {so_far.crashes} times on this run.",
                    "Check the service's memory limit and logs, then redeploy.",
                )
            if isinstance(ending := await self._work_while_wanted(), RetryAfter):
                await self.attempts.end()
            return ending
        except asyncio.CancelledError:
            with suppress(TimeoutError):  # A shutdown is no crash, but it cannot wait for an absent bus.
                await asyncio.wait_for(self.attempts.end(), 2)
            raise
        except Exception as error:
            # Work often fails because its run was stopped under it.
            return await self.reason_to_stop() or await self._after_failure(error)

    async def reason_to_stop(self) -> Skip | None:
        """Return the stage's outcome if it has one already, or the reason why the run no longer wants it."""
        run = self.run
        subject = {"stage": run.stage, "submission_id": run.id, "run": run.number, "take": run.take}
        kind: type[Outcome] = Outcome if run.take is None else Repeated
        stored, status = await asyncio.gather(run.bus.last(kind, **subject), run.status())
        return stored or _reason_to_skip(run, status, self.wanted_while)

    async def _work_while_wanted(self) -> Ending | RetryAfter:
        """Do the work, and cancel it if the stage gets an outcome elsewhere or the run no longer wants it."""
        work = asyncio.create_task(self._work())
        try:
            while not (await asyncio.wait([work], timeout=WATCH_SECONDS))[0]:
                await self.attempts.begin()
                if skip := await self.reason_to_stop():
                    return skip
            return work.result()
        finally:
            if work.cancel():
                await asyncio.gather(work, return_exceptions=True)

    async def _work(self) -> Ending | RetryAfter:
        log.info("Stage started")
        await self.run.progress("Working")  # The last progress says that it waits, and the stage may report none.
        may_use_the_model = self.run.endpoint and self.wanted_while  # After its release, nothing would wake it.
        try:
            async with kept_awake(self.run) if may_use_the_model else nullcontext(), self.run.timed():
                ending = await self.stage.work(self.run)
        except (SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            raise RuntimeError(f"the stage's function raised {type(error).__name__}") from error
        if isinstance(ending, Failed):
            return Failed(ending.error, checked_result(self.run.stage, ending.result))
        return ending if isinstance(ending, Reason | Reused | RetryAfter) else checked_result(self.run.stage, ending)

    async def _after_failure(self, cause: Exception) -> SeatrialError | RetryAfter:
        """Return when to try again, or the error if the stage must fail."""
        error = classify(cause, self.settings)
        blocked = (await self.attempts.begin()).blocked
        if isinstance(error, OutageError) or is_outage(cause):
            return await self._wait("outage", f"Paused: {error.message}")
        if isinstance(error, NotReadyError) and not (
            blocked and blocked.cause == error.waiting and blocked.seconds >= error.seconds
        ):
            return await self._wait(error.waiting, f"Waiting: {error.message}")
        tracing.mark_failed(error.code)
        if error.code == "internal_error" and not isinstance(cause, SeatrialError):
            log.error("Unexpected error", exc_info=cause)
        failures = (await self.attempts.end(failed=True)).failures
        may_retry = isinstance(error, PlatformError) and failures < self.settings.max_attempts
        if not (may_retry or self.stage.retry_until_done):
            return error
        delay = backoff(failures, self.settings)
        STAGE_RETRIES.labels(self.run.stage).inc()
        log.warning("Attempt failed; retrying", attempt=failures, code=error.code, error=error.message)
        await self.run.progress(f"Retrying in {delay:.0f} s: {error.message}", waiting="retry")
        return RetryAfter(delay)

    async def _wait(self, cause: str, message: str) -> RetryAfter:
        """Give up the slot without counting a failure, and come back after about as long as the run has waited."""
        blocked = (await self.attempts.end(blocked_on=cause)).blocked
        waited = blocked.seconds if blocked else 0
        delay = min(self.settings.retry_delay_max, max(self.settings.retry_delay, waited)) * random.uniform(0.5, 1)
        log.info(message)
        await self.run.progress(message, waiting=cause)
        (gauge := STAGE_WAITING.labels(self.run.stage, cause)).inc()
        asyncio.get_running_loop().call_later(delay, gauge.dec)
        return RetryAfter(delay)
