"""The public events that follow a submission."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from seatrial_common.contract.base import Event, NotBool, OffsetTime, Record, now
from seatrial_common.contract.names import StageId, SubmissionId
from seatrial_common.contract.status import Status
from seatrial_common.contract.suites import MAX_SUITES, SuiteName

Fault = Literal["submission", "platform"]


class StageName(StrEnum):
    """The names of the default stages. Other stages have names that are not listed here."""

    QUANTIZE = "quantize"
    FIDELITY = "fidelity"
    MIRROR = "mirror"
    DEPLOY = "deploy"
    STRESS_CHECK = "stress-check"
    SCORE = "score"
    PROFILE = "profile"
    TEARDOWN = "teardown"


class Reason(Record):
    """Why something happened, and what to do about it."""

    code: str
    message: str
    remedy: str | None = None
    stage: str | None = None
    fault: Fault | None = None


class Requested(Event):
    """A request to deactivate, tear down, redeploy, pin, unpin, share or unshare a submission, or to rerun a stage."""

    SUBJECT = "submission.requested.{action}"

    submission_id: SubmissionId
    run: Annotated[int, Field(ge=1), NotBool] | None = None
    """Refuse the request unless this is the current run."""
    stage: StageId | None = None
    """The stage to repeat, for `rerun`."""
    suites: list[SuiteName] = Field(default=[], max_length=MAX_SUITES)
    """For a rerun of `evaluate`: run only these suites, chosen by the submission or not, and keep the other results."""
    force: bool = False
    """Deactivate or tear down the submission even though an alias holds it."""


class Receipt(Event):
    """The answer to the submission or request that is stored at the stream sequence `seq`."""

    SUBJECT = "submission.receipt.{seq}"

    seq: int
    verdict: Literal["accepted", "duplicate", "rejected"]
    submission_id: str | None = None
    run: int | None = None
    """The run that the message acts on. A redeploy starts the one after it."""
    reason: Reason | None = None
    """Why the message was rejected, or how a duplicate's body differed from the first."""


class Rejected(Event):
    """A message on `submission.created` was not a valid submission."""

    SUBJECT = "submission.rejected"

    request_id: str | None
    created_seq: int
    reason: Reason


class RunEvent(Event):
    """An event about one run of a submission."""

    submission_id: SubmissionId
    run: int
    time: datetime = Field(default_factory=now)


class StatusChanged(RunEvent):
    """A submission has a new status."""

    SUBJECT = "submission.status.{submission_id}"

    request_id: str | None
    kind: str
    model_repo: str | None
    provider: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """For a hosted model, its provider."""
    model_name: str | None
    developer_uid: str | None
    status: Status
    previous: Status | None
    reason: Reason | None = None
    endpoint: str | None = None
    """The predictor's URL, while `deployed`. If it moves later, `submission.endpoint` gives the new one."""
    trace_id: str | None = None
    cause_seq: int
    """The stream sequence of the event that caused the change."""
    release_at: datetime | None = None
    """The time at which the run's service is released for teardown."""
    required_score: float | None = None
    """While `deployed`, the family-friendly score that the model needs before the gateway sends it requests."""
    score_floor: float | None = None
    """While `deployed`, the family-friendly score below which the model is taken out of service."""
    allowed_unmeasured: list[str] = Field(default=[])
    """The categories of harm that may go unmeasured when `required_score` and `score_floor` are checked."""
    labels: dict[str, str] = Field(default={})
    flow_seq: int = 0
    """The stream sequence of the stage declarations that the run follows. 0 means the default stages."""

    def is_shown_to(self, developer: str | None) -> bool:
        """Return whether the status lets a developer see the submission. Another's must not be private either."""
        return self.status is Status.DEPLOYED or self.developer_uid == developer


class Outcome(RunEvent):
    """A stage of a run has ended. This is published once."""

    SUBJECT = "submission.stage.{stage}.{submission_id}.{run}"

    stage: str
    outcome: Literal["completed", "failed", "skipped"]
    seconds: float
    """How long the last attempt worked, not counting the time that it waited."""
    result: dict[str, JsonValue] | None = None
    """The stage's result. A stage that was skipped to reuse a result has it too, and a failed one may have one."""
    reason: Reason | None = None


NO_LONGER_WANTED = "no_longer_wanted"
"""The code of an outcome's reason when the stage was skipped because its run had ended."""


class Rerun(RunEvent):
    """A request to repeat a stage was accepted."""

    SUBJECT = "submission.rerun.{stage}.{submission_id}.{run}"

    stage: str
    take: int
    """The stream sequence of the request for the rerun."""
    suites: list[str] = Field(default=[])
    """The suites that the request named."""


class Repeated(Outcome):
    """A rerun of a stage has ended, and its result replaces the earlier ones. This is published once."""

    SUBJECT = "submission.repeated.{stage}.{submission_id}.{run}.{take}"

    take: int


class EndpointMoved(RunEvent):
    """The run's predictor answers at this URL. This is published again whenever the predictor moves."""

    SUBJECT = "submission.endpoint.{submission_id}.{run}"

    endpoint: str


class Health(StrEnum):
    """Whether the predictor of a live run is answering requests."""

    HEALTHY = "healthy"
    UNHEALTHY = "unhealthy"
    ASLEEP = "asleep"


class HealthChanged(RunEvent):
    """A live run has started or stopped answering, or the reason why it does not answer has changed."""

    SUBJECT = "submission.health.{submission_id}.{run}"

    health: Health
    reason: Reason | None = None

    @property
    def needs_waking(self) -> bool:
        """Whether the run sleeps until a `Wake`.

        A run that Knative has scaled to zero has no `reason`, and is woken by the request itself.
        """
        return self.health is Health.ASLEEP and self.reason is not None


class Wake(RunEvent):
    """A request is waiting for a run that is asleep, so its server should start."""

    SUBJECT = "submission.wake.{submission_id}.{run}"


UNRECOVERABLE = "unrecoverable"
"""The reason code, in a health event and then in a status, for a predictor that will not be restarted again."""


class Released(RunEvent):
    """The run's service is no longer needed, and can be torn down. This is published once."""

    SUBJECT = "submission.released.{submission_id}.{run}"

    kind: str = "model"


class Pinned(Event):
    """A submission was pinned, which exempts it from being retired, or was unpinned."""

    SUBJECT = "submission.pinned.{submission_id}"

    submission_id: SubmissionId
    pinned: bool
    cause_seq: int


class Progress(RunEvent):
    """What a stage is doing or waiting for."""

    SUBJECT = "submission.progress.{stage}.{submission_id}.{run}"
    STREAM = "PROGRESS"

    stage: str
    message: str
    done: int | None = None
    total: int | None = None
    """The amount of work, of which `done` is finished. While weights are quantized, both count source bytes."""
    tensors_done: int | None = None
    tensors_total: int | None = None
    seconds_left: float | None = None
    waiting: str | None = None
    """What the stage is waiting for, such as `turn`, `outage` or `retry`. Waiting does not use up its timeout."""


class LogLine(Event):
    """A line that a service logged about one submission."""

    SUBJECT = "submission.log.{submission_id}"
    STREAM = "LOGS"

    submission_id: SubmissionId
    timestamp: OffsetTime
    level: str
    service: str
    entry: str
    trace_id: str | None = None
    fields: dict[str, JsonValue] = Field(default={})
