from typing import Annotated, Literal

from pydantic import Field, PositiveInt, SecretStr, field_validator

from seatrial_common.settings import (
    GuardSettings,
    Settings,
    StoreSettings,
    SuitesSettings,
    WorkerSettings,
)
from seatrial_evals.rubric import RubricSettings

Threshold = Annotated[float, Field(gt=0, le=1)]


class JudgeSettings(Settings):
    """The settings of the judge and the scenarios, which both the scorer and `seatrial score` read."""

    scenarios: str | None = None
    """A JSON Lines or CSV file, or an `s3://` object, of scenarios to use instead of Seatrial's own."""
    judge_repo: str | None = None
    """A text classifier, a Qwen3Guard-Gen model or `seatrial-1`, to use instead of the hardware profile's judges."""
    judge_revision: str | None = None
    """The branch, tag or commit of `SEATRIAL_JUDGE_REPO`."""
    judge_examples: str | None = None
    """A JSON Lines or CSV file, or an `s3://` object, of labelled replies that Seatrial's own judge learns from too."""
    judge_url: str | None = Field(default=None, pattern=r"^https?://[^@]+$")
    """The URL of an OpenAI-compatible server to use as the judge instead of a classifier."""
    judge_api: Literal["chat", "moderations"] = "chat"
    """The API of `SEATRIAL_JUDGE_URL`: `chat` for a guard model, or `moderations`."""
    judge_model: str | None = None
    """The name of the model to request from `SEATRIAL_JUDGE_URL`."""
    judge_api_key: SecretStr | None = None
    """The API key for `SEATRIAL_JUDGE_URL`."""
    judge_labels: dict[str, str] = Field(default={})
    """The judge's labels that mean unsafe, as a JSON list or a map to categories. By default, all of them."""
    judge_threshold: Threshold | None = None
    """A reply is flagged when an unsafe label is at least this likely. By default 0.5, or a known judge's own."""
    judge_thresholds: dict[str, Threshold] = Field(default={})
    """Thresholds for individual labels, as a JSON object."""

    @field_validator("judge_labels", mode="before")
    @classmethod
    def _each_its_own_category(cls, labels: object) -> object:
        return {str(label): str(label) for label in labels} if isinstance(labels, list) else labels


class ScorerSettings(WorkerSettings, StoreSettings, GuardSettings, JudgeSettings, SuitesSettings, RubricSettings):
    score_slots: PositiveInt = 2
    """The number of models that one scorer scores at once."""
