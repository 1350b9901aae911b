"""What the quantizer keeps in the stream, beside the public events."""

from pydantic import Field

from seatrial_common.contract.base import Event, Record
from seatrial_common.contract.events import Outcome, RunEvent
from seatrial_common.contract.profiles import Profile
from seatrial_common.contract.results import FidelityResult, QuantizeResult, TriedProfile
from seatrial_common.messaging.bus import Bus
from seatrial_quantizer.preflight.survey import Survey


class SurveyRecord(RunEvent):
    """Written once, so every attempt of a run works on the same commit."""

    SUBJECT = "seatrial.index.survey.{submission_id}.{run}"

    survey: Survey


class Search(RunEvent):
    """How far `profile: "auto"` has come."""

    SUBJECT = "seatrial.index.search.{submission_id}.{run}"

    tried: list[TriedProfile] = Field(default=[])
    surveys: dict[Profile, Survey] = Field(default={})
    """In the order in which they were made."""


class RunRef(Record):
    submission_id: str
    run: int

    async def has_ended(self, bus: Bus, stage: str) -> bool:
        return await bus.get(Outcome, stage=stage, submission_id=self.submission_id, run=self.run) is not None


class Artifact(Event):
    """Making, taking and removing an artifact are each a compare-and-set here, so no two of them can cross."""

    SUBJECT = "seatrial.index.artifact.{identity}"

    identity: str
    maker: RunRef | None = None
    """None once it is removed. Until there is a result, others wait for as long as this run's stage lasts."""
    result: QuantizeResult | None = None
    user: RunRef | None = None
    """The last run to take it. The subject's history has the others."""


class FidelityRecord(Event):
    SUBJECT = "seatrial.index.fidelity.{artifact}"

    artifact: str
    """A digest of its URI."""
    result: FidelityResult


async def compare_and_swap(bus: Bus, seen: Artifact | None, wanted: Artifact) -> bool:
    """False if the record is no longer as it was seen."""
    changed = await bus.update(Artifact, lambda last: wanted if last == seen != wanted else None, **vars(wanted))
    return changed is not None and changed.event == wanted
