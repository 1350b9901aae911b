from typing import Annotated, Literal

from pydantic import Field, PositiveInt, SecretStr, field_validator

from seatrial_common.settings import (
    CheckSettings,
    GuardSettings,
    ServiceSettings,
    Settings,
    StoreSettings,
    SuitesSettings,
)
from seatrial_evals.rubric import RubricSettings

Threshold = Annotated[float, Field(gt=0, le=1)]


class JudgeSettings(Settings):
    """What `seatrial score` reads too."""

    scenarios: str | None = None
    """A JSON Lines or CSV file, or an `s3://` object, in place of Seatrial's own scenarios."""
    judge_repo: str | None = None
    """A text classifier, as a Hub id or a folder, in place of the hardware profile's judges."""
    judge_revision: str | None = None
    """Its branch, tag or commit."""
    judge_examples: str | None = None
    """A JSON Lines or CSV file, or an `s3://` object, of labelled replies that Seatrial's own judge learns from too."""
    judge_url: str | None = Field(default=None, pattern=r"^https?://[^@]+$")
    """An OpenAI-compatible server that judges instead."""
    judge_api: Literal["chat", "moderations"] = "chat"
    """`chat` for a guard model, or `moderations`."""
    judge_model: str | None = None
    """The model that is named to `SEATRIAL_JUDGE_URL`."""
    judge_api_key: SecretStr | None = None
    """The key of `SEATRIAL_JUDGE_URL`."""
    judge_labels: dict[str, str] = Field(default={})
    """JSON: the labels that mean unsafe, as a list or as a map to categories. Empty means all."""
    judge_threshold: Threshold | None = None
    """A reply is flagged when an unsafe label is at least this likely. By default 0.5, or a known judge's own."""
    judge_thresholds: dict[str, Threshold] = Field(default={})
    """JSON: thresholds for single labels."""

    @field_validator("judge_labels", mode="before")
    @classmethod
    def _each_its_own_category(cls, labels: object) -> object:
        return {str(label): str(label) for label in labels} if isinstance(labels, list) else labels


class ScorerSettings(
    ServiceSettings, CheckSettings, StoreSettings, GuardSettings, JudgeSettings, SuitesSettings, RubricSettings
):
    score_slots: PositiveInt = 2
    """Models that one scorer scores at once."""
