"""A submission, as it is sent and as it is accepted."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from seatrial_common.contract.base import Event, now
from seatrial_common.contract.generation import (
    AnyFormatter,
    ChatStyle,
    Formatter,
    GenerationParams,
    TemplateVariables,
    explicit_settings,
)
from seatrial_common.contract.names import LABEL_PATTERN, SubmissionId
from seatrial_common.contract.predict import SpareReplies
from seatrial_common.contract.profiles import Profile, ProfileOrAuto
from seatrial_common.contract.repos import split_repo, subfolder_in, tidy_subfolder
from seatrial_common.contract.suites import MAX_SUITES, SuiteName


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


Repo = Annotated[str, AfterValidator(lambda typed: split_repo(typed)[0])]
Subfolder = Annotated[str, AfterValidator(tidy_subfolder)]
ShortText = Annotated[str, StringConstraints(min_length=1, max_length=256)]
Revision = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^\w[\w./+@-]*$", max_length=256)]
Labels = Annotated[
    dict[
        Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^=]+$", max_length=63)],
        Annotated[str, StringConstraints(strip_whitespace=True, max_length=256)],
    ],
    Field(max_length=32),
]


class _Fields(Event):
    model_repo: Repo
    """A model or a PEFT adapter: a Hub id or URL, a folder under `SEATRIAL_MODEL_ROOTS`, or an `s3://` prefix under
    `SEATRIAL_MODEL_PREFIXES`."""
    request_id: ShortText | None = None
    """Repeats of one developer's `request_id` are one submission."""
    revision: Revision | None = None
    """A branch, tag or commit."""
    subfolder: Subfolder | None = None
    """Where in the repo the model is."""
    base_repo: Repo | None = None
    """An adapter's base, if it is not the one in its config."""
    base_revision: Revision | None = None
    merge_adapter: bool = False
    """Merge the adapter into its base, and quantize the whole."""
    dedicated: bool = False
    """Give it a server of its own."""
    model_name: ShortText | None = None
    developer_uid: ShortText | None = None
    profile: ProfileOrAuto = Profile.S0
    """`auto` takes the smallest that keeps the operator's bound on fidelity and fits the hardware."""
    calibrate: bool | None = None
    """For `q4`, `q4z`, `nvfp4` and `w8a8`. The default is the hardware profile's."""
    fidelity: bool = True
    """False skips the measurement, unless the operator has set a gate."""
    generation_params: GenerationParams = GenerationParams()
    formatter: AnyFormatter = Formatter()
    chat_template_kwargs: TemplateVariables = Field(default={})
    """Variables for the repo's chat template. A request's own override them."""
    reward_repo: Repo | None = None
    """A sequence classifier that picks the best candidate. Without one, mean log-probability does."""
    reward_formatter: AnyFormatter | None = None
    max_cached_responses: SpareReplies = 0
    """Runners-up that a predictor keeps, to answer a repeated request at once."""
    hf_token_secret: str | None = Field(default=None, pattern=LABEL_PATTERN)
    """The name of a secret that holds a Hub token, never the token."""
    labels: Labels = Field(default={})
    """Text keys and values, to filter by."""
    suites: list[SuiteName] = Field(default=[], max_length=MAX_SUITES)
    """The operator's evaluation suites to run, beside any that are required."""


class Created(_Fields):
    """Someone wants a model served."""

    SUBJECT = "submission.created"

    hardware: str | None = None
    """A hardware profile's name. The default is the operator's."""

    @field_validator("profile", "hardware", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value.strip().lower() if isinstance(value, str) else value

    @field_validator(
        "revision",
        "subfolder",
        "base_repo",
        "base_revision",
        "model_name",
        "developer_uid",
        "reward_repo",
        "hf_token_secret",
        mode="before",
    )
    @classmethod
    def _blank_is_absent(cls, value: object) -> object:
        return None if _is_blank(value) else value

    @field_validator("reward_repo", mode="before")
    @classmethod
    def _is_a_whole_repo(cls, typed: object) -> object:
        if (
            isinstance(typed, str)
            and typed.strip()
            and (split_repo(typed)[1] not in (None, "main") or subfolder_in(typed))
        ):
            raise ValueError("should name a repo, with no revision or subfolder")
        return typed

    @field_validator("subfolder")
    @classmethod
    def _the_root_is_none(cls, subfolder: str | None) -> str | None:
        return subfolder or None

    @field_validator("suites", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @model_validator(mode="before")
    @classmethod
    def _from_its_url(cls, body: object) -> object:
        if not isinstance(body, dict):
            return body
        linked = {}
        with suppress(ValueError):  # The field's own validator names this fault beside the others.
            if isinstance(typed := body.get("model_repo"), str):
                linked = {"revision": split_repo(typed)[1], "subfolder": subfolder_in(typed)}
            if isinstance(typed := body.get("base_repo"), str):
                linked["base_revision"] = split_repo(typed)[1]
        return body | {key: value for key, value in linked.items() if _is_blank(body.get(key))}

    def accepted(self, submission_id: str, uid: str, default_hardware: str, created_seq: int) -> "Submission":
        own = {"submission_id": submission_id, "uid": uid, "created_seq": created_seq, "time": now()}
        settled = {"hardware": self.hardware or default_hardware, "explicit": explicit_settings(self)}
        return Submission.model_validate(vars(self) | own | settled)


class Submission(_Fields):
    """The whole validated submission, defaults filled in."""

    SUBJECT = "submission.accepted.{submission_id}"

    submission_id: SubmissionId
    uid: str
    """Tells this submission from one that had the same id on another stream."""
    kind: Literal["model"] = "model"
    hardware: str
    created_seq: int
    time: datetime
    explicit: list[str]
    """The generation parameters that the submitter set, and `formatter` if they chose one. Only those apply to
    OpenAI's routes."""
    chat_style: ChatStyle = "assistant"
    """With `roleplay`, the chat route treats the system message as a persona, and the model thinks only on request."""
    model_repo: str
    """As it was accepted. It is not checked again, so a record still opens if the rules for names get stricter."""
    reward_repo: str | None = None
    """A sequence classifier that picks the best candidate. Without one, mean log-probability does."""
