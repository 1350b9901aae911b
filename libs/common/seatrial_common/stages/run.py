"""One run of a submission, as a stage sees it."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Self

import structlog

from seatrial_common.contract import names
from seatrial_common.contract.base import E, R
from seatrial_common.contract.events import Outcome, Progress, Rerun, RunEvent, StageName, StatusChanged
from seatrial_common.contract.hardware import HardwareProfile
from seatrial_common.contract.results import RESULTS
from seatrial_common.contract.submission import Submission
from seatrial_common.errors import FinalError
from seatrial_common.messaging.broker import UnreadableError
from seatrial_common.messaging.bus import Bus
from seatrial_common.settings import HardwareSettings
from seatrial_common.telemetry import tracing
from seatrial_common.telemetry.metrics import STAGE_WAITING

log = structlog.get_logger()


class Run:
    def __init__(
        self, bus: Bus, settings: HardwareSettings, submission: Submission, number: int, stage: StageName
    ) -> None:
        self.bus = bus
        self.submission = submission
        self.number = number
        self.stage = stage
        self.take: int | None = None
        """Set for a rerun."""
        self.id = submission.submission_id
        self.name = names.service_name(self.id, number)
        self._settings = settings
        self._deadline: asyncio.Timeout | None = None
        self._started: float | None = None

    @classmethod
    async def of(cls, bus: Bus, settings: HardwareSettings, event: RunEvent, stage: StageName) -> Self:
        submission = await bus.get(Submission, submission_id=event.submission_id)
        if submission is None:
            raise UnreadableError(f"no submission {event.submission_id} was accepted")
        run = cls(bus, settings, submission, event.run, stage)
        run.take = event.take if isinstance(event, Rerun) else None
        return run

    @property
    def hardware(self) -> HardwareProfile:
        return self._settings.profile(self.submission.hardware)

    @property
    def seconds(self) -> float:
        """How long this attempt has worked, without its waits."""
        return 0.0 if self._started is None else round(time.monotonic() - self._started, 3)

    async def get(self, kind: type[E], /, **tokens: object) -> E | None:
        """The last event of a kind about this run."""
        return await self.bus.get(kind, **{"submission_id": self.id, "run": self.number, **tokens})

    async def status(self) -> StatusChanged:
        """The submission's status, which may be a later run's."""
        status = await self.get(StatusChanged)
        if status is None:
            raise UnreadableError(f"{self.id} has no status")
        return status

    async def result(self, kind: type[R]) -> R:
        """The result of an earlier stage of this run."""
        stage = next(stage for stage, result in RESULTS.items() if result is kind)
        outcome = await self.get(Outcome, stage=stage)
        if outcome is None or outcome.result is None:
            raise FinalError("missing_stage", f"The stream holds no result of {stage} for this run.", "Redeploy.")
        return kind.model_validate(outcome.result)

    async def progress(
        self,
        message: str,
        done: int | None = None,
        total: int | None = None,
        waiting: str | None = None,
        **more: float | None,
    ) -> None:
        where = Progress(submission_id=self.id, run=self.number, stage=self.stage, message=message)
        await self.bus.tell(where.model_copy(update={"done": done, "total": total, "waiting": waiting, **more}))

    @contextmanager
    def traced(self, name: str, parent: Mapping[str, str]) -> Iterator[None]:
        """Ties the spans and log lines within to this run."""
        with (
            tracing.span(name, parent, submission_id=self.id, run=self.number),
            structlog.contextvars.bound_contextvars(submission_id=self.id, run=self.number, stage=self.stage),
        ):
            yield

    @asynccontextmanager
    async def timed(self) -> AsyncIterator[None]:
        """Holds one attempt to its stage's deadline."""
        limit = self.hardware.deadlines[self.stage]
        self._started = time.monotonic()
        deadline = self._deadline = asyncio.timeout(limit)
        try:
            async with deadline:
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
            raise FinalError(
                "deadline_exceeded",
                f"The {self.stage} stage did not end within {limit:g} s.",
                f"Redeploy, or raise deadlines.{self.stage} in the {self.submission.hardware} hardware profile.",
            ) from None
        finally:
            self._deadline = None

    @asynccontextmanager
    async def waiting(self, cause: str, message: str) -> AsyncIterator[None]:
        """Shows why the run waits, and stops its clock and deadline meanwhile."""
        log.info(message)
        await self.progress(message, waiting=cause)
        deadline = self._deadline
        began = time.monotonic()
        due = deadline.when() if deadline and not deadline.expired() else None
        if deadline and due is not None:
            deadline.reschedule(None)
        try:
            with STAGE_WAITING.labels(self.stage, cause).track_inprogress():
                yield
        finally:
            waited = time.monotonic() - began
            if self._started is not None:
                self._started += waited
            if deadline and due is not None:
                deadline.reschedule(due + waited)
