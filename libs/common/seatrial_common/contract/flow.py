"""Which fact starts each stage, and how long the stage stays wanted."""

from dataclasses import dataclass

from seatrial_common.contract.events import Outcome, Released, RunEvent, StageName, StatusChanged
from seatrial_common.contract.status import Status


@dataclass(frozen=True)
class Cue:
    kind: type[RunEvent]
    subject: str
    during: tuple[Status, ...]
    """The stage is skipped once its run leaves these statuses. With none it is never skipped, and never gives up."""

    def starts(self, event: RunEvent) -> bool:
        if isinstance(event, StatusChanged | Released) and event.kind == "blend":
            return False
        if isinstance(event, StatusChanged):
            return event.status in self.during
        return not isinstance(event, Outcome) or event.outcome == "completed"


_PENDING = (Status.PENDING,)
_DEPLOYED = (Status.DEPLOYED,)

CUES = {
    StageName.QUANTIZE: Cue(StatusChanged, StatusChanged.at(), _PENDING),
    StageName.FIDELITY: Cue(Outcome, Outcome.at(stage=StageName.QUANTIZE), _PENDING + _DEPLOYED),
    StageName.MIRROR: Cue(Outcome, Outcome.at(stage=StageName.QUANTIZE), _PENDING + _DEPLOYED),
    StageName.DEPLOY: Cue(Outcome, Outcome.at(stage=StageName.QUANTIZE), _PENDING),
    StageName.STRESS_CHECK: Cue(Outcome, Outcome.at(stage=StageName.DEPLOY), _PENDING),
    StageName.SCORE: Cue(StatusChanged, StatusChanged.at(), _DEPLOYED),
    StageName.PROFILE: Cue(StatusChanged, StatusChanged.at(), _DEPLOYED),
    StageName.TEARDOWN: Cue(Released, Released.at(), ()),
}

GATES = (StageName.QUANTIZE, StageName.FIDELITY, StageName.DEPLOY, StageName.STRESS_CHECK)
"""The stages whose failure fails a pending submission, in order. Fidelity works that early only under a gate."""

MEASURES = (StageName.FIDELITY, StageName.SCORE, StageName.PROFILE)
"""The stages that a deployed run's report waits for."""

REPEATABLE = (StageName.SCORE, StageName.PROFILE)
