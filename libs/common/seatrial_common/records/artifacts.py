"""What is known of a submission's source, and of the artifacts that were made from it."""

import hashlib
from datetime import datetime

from pydantic import Field

from seatrial_common.contract.base import Event, Record
from seatrial_common.contract.events import RunEvent
from seatrial_common.contract.profiles import Profile
from seatrial_common.contract.results import QuantizeResult, TriedProfile
from seatrial_common.records.listings import Listing


class AdapterSurvey(Record):
    identity: str | None
    """Of the adapter as it is served. Null if it is merged."""
    base_repo: str
    base_commit: str | None
    base_listing: Listing | None = None
    base_content: str | None
    rank: int
    notes: list[str]


class Survey(Record):
    identity: str
    """Of the artifact, which is its base's for an adapter that is not merged."""
    commit: str | None
    listing: Listing | None = None
    content: str | None
    """The digest of a folder or a prefix."""
    reward_commit: str | None
    reward_listing: Listing | None = None
    reward_bytes: int = 0
    source_bytes: int
    quantize_memory: int
    fidelity_memory: int
    adapter: AdapterSurvey | None = None
    adapter_bytes: int = 0
    private: bool = False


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


class Artifact(Event):
    """Making, taking and removing an artifact are each a compare-and-set here, so no two of them can cross."""

    SUBJECT = "seatrial.index.artifact.{identity}"

    identity: str
    maker: RunRef | None = None
    """None once it is removed. Until there is a result, others wait for as long as this run's stage lasts."""
    result: QuantizeResult | None = None
    user: RunRef | None = None
    """The last run to take it. The subject's history has the others."""


class Integrity(Event):
    SUBJECT = "seatrial.index.integrity.{artifact}"

    artifact: str
    """A digest of its URI."""
    suspect: bool
    """A predictor could not use it, and nobody has checked it since."""
    checked_up_to: datetime | None = None
    """By the store's clock: files that were written no later than this have matched the manifest."""


def artifact_key(uri: str) -> str:
    return hashlib.sha256(uri.encode()).hexdigest()[:32]
