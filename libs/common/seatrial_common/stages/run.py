"""One run of a submission, as a stage sees it."""

import asyncio
import hashlib
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from typing import Any, Self, overload

import structlog
from structlog.typing import FilteringBoundLogger
from yarl import URL

from seatrial_common.contract import names
from seatrial_common.contract.base import E, M, R
from seatrial_common.contract.events import EndpointMoved, Outcome, Progress, RunEvent, StageName, StatusChanged
from seatrial_common.contract.flow import Flow
from seatrial_common.contract.hardware import HardwareProfile
from seatrial_common.contract.providers import HOSTED_RUNS_PATH
from seatrial_common.contract.results import RESULTS
from seatrial_common.contract.submission import Submission
from seatrial_common.errors import MAX_MESSAGE, FinalError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.saved_work import SavedWork
from seatrial_common.messaging.subscriptions import UnreadableError
from seatrial_common.queries.aliases import alias_named
from seatrial_common.queries.gateway import read_gateway_address
from seatrial_common.queries.outcomes import current_outcome
from seatrial_common.queries.report import RunReport, read_report
from seatrial_common.queries.server_tokens import run_token, token_seed
from seatrial_common.redaction import redact
from seatrial_common.settings import HardwareSettings
from seatrial_common.stages.endpoint_client import EndpointClient
from seatrial_common.telemetry import tracing
from seatrial_common.telemetry.metrics import STAGE_WAITING

log = structlog.get_logger()


DEFAULT_TIMEOUT = 1800
_BUILT_IN_FLOW = Flow()


class Run:
    """What a stage is given. `id`, `number`, `submission`, `endpoint`, `token` and `log` are there to be read."""

    def __init__(self, bus: Bus, settings: HardwareSettings, submission: Submission, number: int, stage: str) -> None:
        self.bus = bus
        self.submission = submission
        self.number = number
        self.stage = stage
        self.take: int | None = None
        """Set for a rerun."""
        self.id = submission.submission_id
        self.name = names.service_name(self.id, number)
        self.endpoint: str | None = None
        """The base URL of the run's predictor, from `deploy` on. For a hosted model the gateway plays that part."""
        self.token: str | None = None
        """The bearer token that the predictor demands. `client` sends it."""
        self.log: FilteringBoundLogger = log
        """Its lines show in `seatrial logs`."""
        self.flow = _BUILT_IN_FLOW
        """The stages that the run has pinned."""
        self.timeout: float = DEFAULT_TIMEOUT
        self.waiting_for: str | None = None
        """What its last progress said that it waits for."""
        self._settings = settings
        self._deadline: asyncio.Timeout | None = None
        self._started: float | None = None

    @classmethod
    async def of(cls, bus: Bus, settings: HardwareSettings, event: RunEvent, stage: str) -> Self:
        """Load the run that an event is about."""
        submission = await bus.get(Submission, submission_id=event.submission_id)
        if submission is None:
            raise UnreadableError(f"no submission {event.submission_id} was accepted")
        return cls(bus, settings, submission, event.run, stage)

    @property
    def hardware(self) -> HardwareProfile:
        return self._settings.profile(self.submission.hardware)

    @property
    def client(self) -> EndpointClient:
        """An HTTP client of the run's predictor, as in `async with run.client.post("/predict", json=body)`."""
        if self.endpoint is None:
            remedy = "Let the stage follow `deploy` or a later stage, with `uses_model=True`. Then redeploy."
            raise FinalError("no_endpoint", f"The {self.stage} stage has no predictor to call.", remedy)
        return EndpointClient(self.endpoint, self.token)

    @property
    def seconds(self) -> float:
        """How long this attempt has worked, without its waits."""
        return 0.0 if self._started is None else round(time.monotonic() - self._started, 3)

    async def get(self, kind: type[E], /, **tokens: object) -> E | None:
        """Return the last event of a kind about this run."""
        return await self.bus.get(kind, **{"submission_id": self.id, "run": self.number, **tokens})

    async def locate(self, host: str | None = None) -> tuple[str | None, str | None]:
        """Return the run's endpoint and token as they are now. Before `deploy` has given it them, both are None.

        `host` is where this process reaches predictors, if not at the host in their endpoints.
        """
        if moved := await self.get(EndpointMoved):
            endpoint = str(URL(moved.endpoint).with_host(host)) if host else moved.endpoint
            return endpoint, await run_token(self.bus, self.id, self.number)
        if self.submission.provider and await self.get(Outcome, stage=StageName.DEPLOY):
            announced = await read_gateway_address(self.bus)
            if gateway := getattr(self._settings, "gateway_url", None) or (announced and announced.url):
                token = (await token_seed(self.bus)).token_for_hosted(self.id, self.number)
                return f"{gateway.rstrip('/')}{HOSTED_RUNS_PATH}{self.id}/{self.number}", token
        return None, None

    async def status(self) -> StatusChanged:
        """Return the submission's status, which may be a later run's."""
        status = await self.get(StatusChanged)
        if status is None:
            raise UnreadableError(f"{self.id} has no status")
        return status

    @overload
    async def result(self, kind: str) -> dict[str, Any]: ...

    @overload
    async def result(self, kind: type[R]) -> R: ...

    async def result(self, kind: str | type[R]) -> dict[str, Any] | R:
        """Return an earlier stage's result: as JSON if given the stage's name, or typed if given a built-in result."""
        stage = kind if isinstance(kind, str) else next((name for name in RESULTS if RESULTS[name] is kind), None)
        if stage is None:
            remedy = 'Ask by the name of its stage, as in `Model.model_validate(await run.result("name"))`.'
            raise FinalError("missing_stage", f"{kind} is no built-in stage's result.", remedy)
        if (result := await self._result_of(stage)) is None:
            message = f"The stream holds no result of {stage} for this run. It was skipped, or has not ended."
            raise FinalError("missing_stage", message, "See that this stage follows that one, then redeploy.")
        return result if isinstance(kind, str) else kind.model_validate(result)

    async def report_of(self, submission_id: str) -> RunReport | None:
        """Return the report of another submission, given its id or an alias that points to it."""
        if (alias := await alias_named(self.bus, submission_id)) and alias.submission_id:
            submission_id = alias.submission_id
        return await read_report(self.bus, submission_id) if re.fullmatch(names.ID_PATTERN, submission_id) else None

    async def once(self, key: str, kind: type[M], work: Callable[[], Awaitable[M]]) -> M:
        """Do the work and save its result, or return what was saved before a restart or retry. A rerun starts anew."""
        scope = f"{self.submission.uid}-{self.number}-{self.stage}-{self.take or 0}"
        return await SavedWork(self.bus, scope).once(hashlib.sha256(key.encode()).hexdigest()[:32], kind, work)

    async def progress(
        self,
        message: str,
        done: int | None = None,
        total: int | None = None,
        waiting: str | None = None,
        **more: float | None,
    ) -> None:
        """Show what the stage is doing, in reports and the console."""
        self.waiting_for = waiting
        subject = {"submission_id": self.id, "run": self.number, "stage": self.stage}
        fields = {"message": redact(message)[:MAX_MESSAGE], "done": done, "total": total, "waiting": waiting, **more}
        await self._publish(Progress.model_validate(subject | fields))

    def span(self, name: str, **attributes: str | int | float) -> AbstractContextManager[object]:
        """Show a part of the work in the run's trace."""
        return tracing.child(name, attributes)

    @contextmanager
    def traced(self, name: str, parent: Mapping[str, str]) -> Iterator[None]:
        """Attach the enclosed spans and log lines to this run."""
        with (
            tracing.span(name, parent, submission_id=self.id, run=self.number),
            structlog.contextvars.bound_contextvars(submission_id=self.id, run=self.number, stage=self.stage),
        ):
            yield

    @asynccontextmanager
    async def timed(self) -> AsyncIterator[None]:
        """Time one attempt, and fail it at its stage's deadline."""
        profile = self._settings.profiles.get(self.submission.hardware)
        limit = profile.deadlines.get(self.stage, self.timeout) if profile else self.timeout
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
        """Show why the run waits, and stop its clock and deadline meanwhile."""
        log.info(message)
        await self.progress(message, waiting=cause)
        deadline = self._deadline
        began = time.monotonic()
        due = deadline.when() if deadline and not deadline.expired() else None
        if deadline and due is not None:
            deadline.reschedule(None)
        try:
            with STAGE_WAITING.labels(self.stage, cause).track_inprogress(), tracing.child(f"waits: {cause}"):
                yield
        finally:
            waited = time.monotonic() - began
            if self._started is not None:
                self._started += waited
            if deadline and due is not None:
                deadline.reschedule(due + waited)

    async def _result_of(self, stage: str) -> dict[str, Any] | None:
        if not re.fullmatch(names.STAGE_PATTERN, stage):
            return None
        stored = await current_outcome(self.bus, stage, self.id, self.number, self.flow)
        return stored.event.result if stored else None

    async def _publish(self, progress: Progress) -> None:
        await self.bus.publish_best_effort(progress)
