"""The public events that follow a submission."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from seatrial_common.contract.base import Event, NotBool, OffsetTime, Record, now
from seatrial_common.contract.names import StageId, SubmissionId
from seatrial_common.contract.status import Status

Fault = Literal["submission", "platform"]


class StageName(StrEnum):
    """The names of the first built-in stages. Any stage may have a name that is not here."""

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
    """Someone wants a submission deactivated, torn down, redeployed, pinned or unpinned, or a stage of it repeated."""

    SUBJECT = "submission.requested.{action}"

    submission_id: SubmissionId
    run: Annotated[int, Field(ge=1), NotBool] | None = None
    """Refuse the request unless this is the current run."""
    stage: StageId | None = None
    """For `rerun`."""
    force: bool = False
    """Deactivate it or tear it down though an alias holds it."""


class Receipt(Event):
    """The answer to the `created` or request stored at sequence `seq`."""

    SUBJECT = "submission.receipt.{seq}"

    seq: int
    verdict: Literal["accepted", "duplicate", "rejected"]
    submission_id: str | None = None
    run: int | None = None
    """The run that the message acts on. A redeploy starts the one after it."""
    reason: Reason | None = None
    """Why it was rejected, or how a duplicate's body differed from the first."""


class Rejected(Event):
    """A message on `submission.created` was not a valid submission."""

    SUBJECT = "submission.rejected"

    request_id: str | None
    created_seq: int
    reason: Reason


class RunEvent(Event):
    submission_id: SubmissionId
    run: int
    time: datetime = Field(default_factory=now)


class StatusChanged(RunEvent):
    """A submission has a new status."""

    SUBJECT = "submission.status.{submission_id}"

    request_id: str | None
    kind: str
    model_repo: str | None
    model_name: str | None
    developer_uid: str | None
    status: Status
    previous: Status | None
    reason: Reason | None = None
    endpoint: str | None = None
    """Set while `deployed`. If it moves later, `submission.endpoint` says where."""
    trace_id: str | None = None
    cause_seq: int
    """The sequence of the event that caused the change."""
    release_at: datetime | None = None
    """When the run's service stops being wanted."""
    required_score: float | None = None
    """Set while `deployed` if the mesh must send it nothing until it has a family-friendly score of at least this."""
    score_floor: float | None = None
    """Set while `deployed` if a lower family-friendly score will take it out of service."""
    allowed_unmeasured: list[str] = Field(default=[])
    """The categories of harm that the judge need not see for those two to be met."""
    labels: dict[str, str] = Field(default={})
    flow_seq: int = 0
    """The sequence of the stage declarations that the run has pinned. With 0 it has only the built-in stages."""

    def is_shown_to(self, developer: str | None) -> bool:
        """Of anyone else's submissions, a developer learns only of those that are deployed."""
        return self.status is Status.DEPLOYED or self.developer_uid == developer


class Outcome(RunEvent):
    """A stage of a run has ended. Written once."""

    SUBJECT = "submission.stage.{stage}.{submission_id}.{run}"

    stage: str
    outcome: Literal["completed", "failed", "skipped"]
    seconds: float
    """How long the last attempt worked. Waiting is left out."""
    result: dict[str, JsonValue] | None = None
    """A stage that is skipped because the same result exists has that result too, and one that failed may have one."""
    reason: Reason | None = None


NO_LONGER_WANTED = "no_longer_wanted"
"""The code of an outcome's reason when the stage was skipped because its run had ended."""


class Rerun(RunEvent):
    """A request to repeat a stage was accepted."""

    SUBJECT = "submission.rerun.{stage}.{submission_id}.{run}"

    stage: str
    take: int
    """The sequence of the request."""


class Repeated(Outcome):
    """A rerun has ended. Written once. Its result replaces the earlier ones."""

    SUBJECT = "submission.repeated.{stage}.{submission_id}.{run}.{take}"

    take: int


class EndpointMoved(RunEvent):
    """The run's predictor answers here. Published again whenever it moves."""

    SUBJECT = "submission.endpoint.{submission_id}.{run}"

    endpoint: str


class Health(StrEnum):
    """Whether a live run answers now."""

    HEALTHY = "healthy"
    UNHEALTHY = "unhealthy"
    ASLEEP = "asleep"


class HealthChanged(RunEvent):
    """A live run has begun or ceased to answer, or has ceased for another reason."""

    SUBJECT = "submission.health.{submission_id}.{run}"

    health: Health
    reason: Reason | None = None

    @property
    def needs_waking(self) -> bool:
        """One that Knative has scaled to zero has no reason, and is woken by the request itself."""
        return self.health is Health.ASLEEP and self.reason is not None


class Wake(RunEvent):
    """Someone has a request for a run that is asleep."""

    SUBJECT = "submission.wake.{submission_id}.{run}"


UNRECOVERABLE = "unrecoverable"
"""The code of a health's reason, and then of a status's, once nothing more is tried to bring the predictor back."""


class Released(RunEvent):
    """The run's service is no longer wanted. Written once."""

    SUBJECT = "submission.released.{submission_id}.{run}"

    kind: str = "model"


class Pinned(Event):
    """A submission is exempt from being retired, or is so no longer."""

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
    """While weights are quantized, these two count the source's bytes."""
    tensors_done: int | None = None
    tensors_total: int | None = None
    seconds_left: float | None = None
    waiting: str | None = None
    """Set while the stage waits and its clock stands still: `turn`, `outage`, `retry` and the like."""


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
