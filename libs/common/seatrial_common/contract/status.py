"""The state machine of a submission's status."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class Status(StrEnum):
    """The status of a submission."""

    PENDING = "pending"
    DEPLOYED = "deployed"
    FAILED = "failed"
    INACTIVE = "inactive"
    TORNDOWN = "torndown"


LIVE = (Status.PENDING, Status.DEPLOYED)


class Trigger(StrEnum):
    """An event or request that can change a status."""

    CHECK_PASSED = "check-passed"
    STAGE_FAILED = "stage-failed"
    DEACTIVATE = "deactivate"
    TEARDOWN = "teardown"
    TORN_DOWN = "torn-down"
    REDEPLOY = "redeploy"


class Release(Enum):
    """When a run's service is released for teardown."""

    NOW = auto()
    AFTER_GRACE = auto()


@dataclass(frozen=True)
class Step:
    """A transition: the new status, when to release the service, and whether a new run starts."""

    status: Status
    release: Release | None = None
    next_run: bool = False


_REDEPLOYED = Step(Status.PENDING, next_run=True)
_STOPPED = Step(Status.INACTIVE, Release.NOW)

_TABLE = {
    (Status.PENDING, Trigger.CHECK_PASSED): Step(Status.DEPLOYED),
    (Status.PENDING, Trigger.STAGE_FAILED): Step(Status.FAILED, Release.NOW),
    (Status.PENDING, Trigger.DEACTIVATE): _STOPPED,
    (Status.PENDING, Trigger.TEARDOWN): _STOPPED,
    (Status.DEPLOYED, Trigger.DEACTIVATE): Step(Status.INACTIVE, Release.AFTER_GRACE),
    (Status.DEPLOYED, Trigger.TEARDOWN): _STOPPED,
    (Status.INACTIVE, Trigger.TEARDOWN): _STOPPED,
    (Status.INACTIVE, Trigger.TORN_DOWN): Step(Status.TORNDOWN),
    (Status.INACTIVE, Trigger.REDEPLOY): _REDEPLOYED,
    (Status.FAILED, Trigger.REDEPLOY): _REDEPLOYED,
    (Status.TORNDOWN, Trigger.REDEPLOY): _REDEPLOYED,
}


def decide(status: Status, trigger: Trigger) -> Step | None:
    """Return the transition that a trigger causes in a status, or None if it has no effect there."""
    return _TABLE.get((status, trigger))


def statuses_for(action: str) -> list[Status]:
    """Return the statuses in which a client may request that action."""
    if action in (Trigger.DEACTIVATE, Trigger.TEARDOWN, Trigger.REDEPLOY):
        return [status for status in Status if decide(status, Trigger(action))]
    return [Status.DEPLOYED] if action == "rerun" else list(Status)
