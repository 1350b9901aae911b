"""A blend: one id that answers with a member drawn at random for each reply."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_serializer

from seatrial_common.contract.base import Event, NotBool, Record
from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.names import SubmissionId
from seatrial_common.contract.submission import Created, Labels, ShortText, Submission


class Member(Record):
    submission_id: SubmissionId
    weight: Annotated[float, Field(ge=1e-6, le=1e6), NotBool] = 1
    generation_params: GenerationParams | None = None
    """They override the member's own, key by key, and a request's override them."""

    @field_serializer("generation_params")
    def _only_the_overrides(self, params: GenerationParams | None) -> dict[str, object] | None:
        return params.model_dump(exclude_unset=True) if params else None


def _each_once(members: list[Member]) -> list[Member]:
    if len({member.submission_id for member in members}) < len(members):
        raise ValueError("should name each submission once")
    return members


class _Fields(Event):
    members: Annotated[
        list[
            Annotated[Member, BeforeValidator(lambda each: {"submission_id": each} if isinstance(each, str) else each)]
        ],
        Field(min_length=1, max_length=64),
        AfterValidator(_each_once),
    ]
    """Deployed models. An id alone stands for a member of weight 1."""
    request_id: ShortText | None = None
    model_name: ShortText | None = None
    developer_uid: ShortText | None = None
    labels: Labels = Field(default={})


class BlendCreated(_Fields):
    """Someone wants deployed models served under one id."""

    SUBJECT = Created.SUBJECT


class Blend(_Fields):
    """A validated blend."""

    SUBJECT = Submission.SUBJECT

    submission_id: SubmissionId
    kind: Literal["blend"] = "blend"
    created_seq: int
    time: datetime
