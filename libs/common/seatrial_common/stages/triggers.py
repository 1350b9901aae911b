"""The events that start a stage. Each kind has a durable of its own, and they share the stage's slots."""

from dataclasses import dataclass

from seatrial_common.contract.events import Outcome, Released, Rerun, RunEvent, StatusChanged
from seatrial_common.contract.flow import ACCEPTED, DEPLOYED, RELEASED, Declaration, Unblocked
from seatrial_common.contract.status import Status

OUTSIDE_PREFIX = "stage-"
"""Keeps the durables of an outside stage from having a name that is in use."""


@dataclass(frozen=True)
class Trigger:
    durable: str
    kind: type[RunEvent]
    subject: str
    status: Status | None = None

    def may_start(self, event: RunEvent) -> bool:
        """As far as the event alone tells."""
        if isinstance(event, StatusChanged | Released) and event.kind == "blend":
            return False
        if isinstance(event, StatusChanged):
            return event.status is self.status
        return not isinstance(event, Outcome) or event.outcome != "failed"


def triggers_of(stage: Declaration) -> list[Trigger]:
    """The first is what it follows."""
    name = stage.name
    # A name has no capital, so no outside stage's durable can be taken for another's.
    durable, rerun, unblocked = (
        (name, f"{name}-rerun", f"{name}-unblocked")
        if stage.built_in
        else (OUTSIDE_PREFIX + name, f"{OUTSIDE_PREFIX}{name}-Rerun", f"{OUTSIDE_PREFIX}{name}-Unblocked")
    )
    milestones = {
        ACCEPTED: Trigger(durable, StatusChanged, StatusChanged.at(), Status.PENDING),
        DEPLOYED: Trigger(durable, StatusChanged, StatusChanged.at(), Status.DEPLOYED),
        RELEASED: Trigger(durable, Released, Released.at()),
    }
    triggers = [milestones.get(stage.after) or Trigger(durable, Outcome, Outcome.at(stage=stage.after))]
    if stage.repeatable:
        triggers.append(Trigger(rerun, Rerun, Rerun.at(stage=name)))
    if stage.deferred or (stage.built_in and stage.after not in (DEPLOYED, RELEASED)):
        triggers.append(Trigger(unblocked, Unblocked, Unblocked.at(stage=name)))
    return triggers
