"""A submission, as it is sent and as it is accepted."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    StringConstraints,
    ValidationInfo,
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
from seatrial_common.contract.template_checks import check_templates
from seatrial_common.contract.visibility import Visibility


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


Repo = Annotated[str, AfterValidator(lambda text: split_repo(text)[0])]
Subfolder = Annotated[str, AfterValidator(tidy_subfolder)]
ShortText = Annotated[str, StringConstraints(min_length=1, max_length=256)]
Revision = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^\w[\w./+@-]*$", max_length=256)]
ProviderName = Annotated[
    str, StringConstraints(strip_whitespace=True, pattern=r"^[a-z0-9]+([_-][a-z0-9]+)*$", max_length=40)
]
HostedName = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\x00-\x1f\x7f]+$", max_length=256)]
Labels = Annotated[
    dict[
        Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^=]+$", max_length=63)],
        Annotated[str, StringConstraints(strip_whitespace=True, max_length=256)],
    ],
    Field(max_length=32),
]

_NEED_WEIGHTS = (
    *("revision", "subfolder", "base_repo", "base_revision", "merge_adapter", "dedicated", "profile", "calibrate"),
    *("formatter", "chat_template_kwargs", "reward_repo", "reward_formatter", "max_cached_responses"),
    "hf_token_secret",
)
"""The fields that mean nothing for a hosted model."""


def _is_none(value: object) -> bool:
    return value is None


class Owned(Event):
    """The fields that say whose a model or a blend is, and who else may call it."""

    developer_uid: ShortText | None = None
    visibility: Visibility | None = None
    """`team` answers every developer, and `private` only its owner, admins and callers of its aliases. The default is
    `team` if all of its weights can be downloaded without a token."""
    as_admin: bool = False
    """Give it an admin's rights although it names a developer: the operator's Hub token, and any model as a blend's
    member. The gateway sets this when admins submit in their own name."""

    @property
    def is_from_a_developer(self) -> bool:
        return self.developer_uid is not None and not self.as_admin


class _Fields(Owned):
    provider: ProviderName | None = Field(default=None, exclude_if=_is_none)
    """For a hosted model, in place of `model_repo`: the name of one of the operator's providers."""
    model: HostedName | None = Field(default=None, exclude_if=_is_none)
    """The provider's name for the hosted model."""
    model_repo: Repo | None = Field(default=None, validate_default=True)
    """A model or a PEFT adapter: a Hub id or URL, a folder under `SEATRIAL_MODEL_ROOTS`, or an `s3://` prefix under
    `SEATRIAL_MODEL_PREFIXES`. It is required unless `provider` and `model` are given."""
    request_id: ShortText | None = None
    """An idempotency key. Messages from one developer with the same `request_id` make one submission."""
    revision: Revision | None = None
    """The branch, tag or commit of `model_repo`."""
    subfolder: Subfolder | None = None
    """The folder of the repo that holds the model."""
    base_repo: Repo | None = None
    """An adapter's base model, if it is not the one that the adapter's config names."""
    base_revision: Revision | None = None
    merge_adapter: bool = False
    """Merge the adapter into its base model, and quantize the result."""
    dedicated: bool = False
    """Give the model a server of its own instead of a shared one."""
    model_name: ShortText | None = None
    profile: ProfileOrAuto = Profile.S0
    """The quantization profile. `auto` picks the smallest that meets the operator's fidelity bound and fits."""
    calibrate: bool | None = None
    """Whether to calibrate `q4`, `q4z`, `nvfp4` or `w8a8`. The hardware profile sets the default."""
    fidelity: bool = True
    """Set this to false to skip measuring fidelity, unless the operator has made it a gate."""
    generation_params: GenerationParams = GenerationParams()
    system_prompt: str | None = Field(default=None, max_length=32_768, exclude_if=_is_none)
    """The system message of a chat that has none, and the `memory` of a `/predict` request that has no persona."""
    formatter: AnyFormatter = Formatter()
    chat_template_kwargs: TemplateVariables = Field(default={})
    """Variables for the repo's chat template. A request's variables override them."""
    reward_repo: Repo | None = None
    """A sequence classifier that picks the best candidate. Without one, mean log-probability does."""
    reward_formatter: AnyFormatter | None = None
    max_cached_responses: SpareReplies = 0
    """The number of unused candidates that a predictor keeps, to answer a repeated request at once."""
    hf_token_secret: str | None = Field(default=None, pattern=LABEL_PATTERN)
    """The name of a secret that holds a Hub token, never the token."""
    labels: Labels = Field(default={})
    """Text keys and values that submissions can be filtered by."""
    suites: list[SuiteName] = Field(default=[], max_length=MAX_SUITES)
    """The operator's evaluation suites to run, in addition to the required ones."""


class Created(_Fields):
    """A request to serve a model."""

    SUBJECT = "submission.created"

    hardware: str | None = None
    """The name of a hardware profile. The operator sets the default."""

    @field_validator("profile", "hardware", "visibility", "provider", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value.strip().lower() if isinstance(value, str) else value

    @field_validator(
        "provider",
        "model",
        "system_prompt",
        "revision",
        "subfolder",
        "base_repo",
        "base_revision",
        "model_name",
        "developer_uid",
        "reward_repo",
        "hf_token_secret",
        "visibility",
        mode="before",
    )
    @classmethod
    def _blank_is_absent(cls, value: object) -> object:
        return None if _is_blank(value) else value

    @field_validator("model_repo", mode="before")
    @classmethod
    def _one_source(cls, repo: object, info: ValidationInfo[object]) -> object:
        provider, model = (info.data.get(name, "invalid") for name in ("provider", "model"))
        if provider and not _is_blank(repo):
            raise ValueError("should be left out, because provider and model take its place")
        if model and not provider:
            raise ValueError("give this and no model, or else provider and model")
        if repo is None and not provider:
            raise ValueError("required")
        return None if provider else repo

    @model_validator(mode="after")
    def _fits_a_provider(self) -> Self:
        if self.provider:
            faults = [] if self.model else ["model: required with provider"]
            unusable = [name for name in _NEED_WEIGHTS if getattr(self, name) != Created.model_fields[name].default]
            params = self.generation_params
            unusable += ["generation_params.max_input_tokens"] * ("max_input_tokens" in params.model_fields_set)
            unusable += ["generation_params.best_of"] * ("best_of" in params.model_fields_set and params.best_of > 1)
            if faults := faults + [f"{name}: does not apply to a hosted model" for name in unusable]:
                raise ValueError("; ".join(faults))
        return self

    @property
    def source(self) -> str:
        """Where the model is: its repo, or `provider:model`, which no repo can be named."""
        return self.model_repo or f"{self.provider}:{self.model}"

    @field_validator("reward_repo", mode="before")
    @classmethod
    def _is_a_whole_repo(cls, text: object) -> object:
        if isinstance(text, str) and text.strip() and (split_repo(text)[1] not in (None, "main") or subfolder_in(text)):
            raise ValueError("should name a repo, with no revision or subfolder")
        return text

    @field_validator("formatter", "reward_formatter")
    @classmethod
    def _templates_are_filled_in(cls, formatter: AnyFormatter | None) -> AnyFormatter | None:
        return check_templates(formatter)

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
    def _fill_in_from_url(cls, body: object) -> object:
        if not isinstance(body, dict):
            return body
        from_url = {}
        with suppress(ValueError):  # The field's own validator names this fault beside the others.
            if isinstance(text := body.get("model_repo"), str):
                from_url = {"revision": split_repo(text)[1], "subfolder": subfolder_in(text)}
            if isinstance(text := body.get("base_repo"), str):
                from_url["base_revision"] = split_repo(text)[1]
        return body | {key: value for key, value in from_url.items() if _is_blank(body.get(key))}

    def accepted(self, submission_id: str, uid: str, default_hardware: str, created_seq: int) -> "Submission":
        assigned = {"submission_id": submission_id, "uid": uid, "created_seq": created_seq, "time": now()}
        resolved = {"hardware": self.hardware or default_hardware, "explicit": explicit_settings(self)}
        return Submission.model_validate(vars(self) | assigned | resolved | {"model_repo": self.source})


class Submission(_Fields):
    """A submission that has been validated and accepted, with its defaults filled in."""

    SUBJECT = "submission.accepted.{submission_id}"

    submission_id: SubmissionId
    uid: str
    """A unique id, which tells this submission from one with the same `submission_id` on another stream."""
    kind: Literal["model"] = "model"
    hardware: str
    created_seq: int
    time: datetime
    explicit: list[str]
    """The generation parameters that the submitter set, and `formatter` if they chose one. Only those apply to
    OpenAI's routes."""
    chat_style: ChatStyle = "assistant"
    """With `roleplay`, the chat route treats the system message as a persona, and the model thinks only on request."""
    # Not validated again, so that a stored record still opens if the rules for names get stricter.
    model_repo: str
    """The model's location, in the form in which it was accepted. For a hosted model it is `provider:model`."""
    reward_repo: str | None = None
    """A sequence classifier that picks the best candidate. Without one, mean log-probability does."""
