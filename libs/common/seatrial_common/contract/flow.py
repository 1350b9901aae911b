"""Which fact starts each stage, and how long the stage stays wanted."""

from dataclasses import dataclass

from seatrial_common.contract.events import Outcome, Released, RunEvent, StageName, StatusChanged
from seatrial_common.contract.status import Status


@dataclass(frozen=True)
class Cue:
    kind: type[RunEvent]
    subject: str
    during: Status | None
    """The stage is skipped once its run leaves this status. None: it is never skipped, and never gives up."""

    def starts(self, event: RunEvent) -> bool:
        if isinstance(event, StatusChanged):
            return event.status is self.during
        return not isinstance(event, Outcome) or event.outcome == "completed"


CUES = {
    StageName.QUANTIZE: Cue(StatusChanged, StatusChanged.at(), Status.PENDING),
    StageName.DEPLOY: Cue(Outcome, Outcome.at(stage=StageName.QUANTIZE), Status.PENDING),
    StageName.STRESS_CHECK: Cue(Outcome, Outcome.at(stage=StageName.DEPLOY), Status.PENDING),
    StageName.SCORE: Cue(StatusChanged, StatusChanged.at(), Status.DEPLOYED),
    StageName.PROFILE: Cue(StatusChanged, StatusChanged.at(), Status.DEPLOYED),
    StageName.TEARDOWN: Cue(Released, Released.at(), None),
}

GATES = tuple(stage for stage, cue in CUES.items() if cue.during is Status.PENDING)
"""The stages whose failure fails the submission, in order."""

MEASURES = tuple(stage for stage, cue in CUES.items() if cue.during is Status.DEPLOYED)
