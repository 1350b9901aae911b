"""The settings of the quantizer service and its jobs."""

import json
from typing import Annotated

from pydantic import ByteSize, Field, NonNegativeFloat, PositiveInt, field_validator
from pydantic_settings import NoDecode

from seatrial_common.contract.names import LABEL_PATTERN
from seatrial_common.settings import RootsSettings, ServiceSettings, Settings
from seatrial_quantizer.request import Device
from seatrial_runtimes.settings import RuntimeSettings

_RepoOrOrganisation = Annotated[str, Field(pattern=r"^(\*|\w[\w.-]*(/(\*|\w[\w.-]*))?)$")]


class JobSettings(Settings):
    """The settings that the service shares with `seatrial quantize`."""

    quantize_device: Device = "auto"
    """The device to quantize on: `cpu`, `cuda`, or `auto`, which uses CUDA if it is available."""
    max_source_size: ByteSize = Field(default="200GB", gt=0)  # type: ignore[assignment]
    """The largest total size of weights that the quantizer accepts."""
    calibration_text: str | None = None
    """A file or `s3://` object to calibrate on instead of Seatrial's own text. It holds plain text, or chats in JSON
    Lines."""
    calibration_tokens: int = Field(default=32768, ge=256)
    """The most tokens of the calibration text that are used."""


class QuantizerSettings(ServiceSettings, RootsSettings, RuntimeSettings, JobSettings):
    quantize_slots: PositiveInt = 2
    """The number of jobs that one quantizer runs at once for each of its stages."""
    fidelity: bool = True
    """Whether to measure fidelity when it is not a gate."""
    fidelity_max_kl: NonNegativeFloat | None = None
    """The highest KL divergence with which a run may be deployed. Setting it makes `fidelity` a gate."""
    fidelity_min_agreement: float | None = Field(default=None, ge=0, le=1)
    """The lowest top-1 agreement with which a run may be deployed. Setting it makes `fidelity` a gate."""
    auto_max_kl: NonNegativeFloat = 0.05
    """The highest KL divergence that `profile: "auto"` accepts, if `fidelity` is not a gate."""
    mirror_org: str | None = Field(default=None, pattern=r"^\w[\w.-]*$")
    """A Hub organisation in which to keep a private copy of each model. Setting it turns on the `mirror` stage."""
    mirror_token_secret: str = Field(default="mirror", pattern=LABEL_PATTERN)
    """The name of the stored secret whose token may write to `SEATRIAL_MIRROR_ORG`."""
    hf_token_repos: Annotated[list[_RepoOrOrganisation], NoDecode] = Field(default=[])
    """The private or gated repos, and whole organisations, that developers may read with the operator's `HF_TOKEN`,
    separated by `,` or as a JSON list. `*` allows all."""

    @field_validator("hf_token_repos", mode="before")
    @classmethod
    def _split_repos(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        return json.loads(value) if value.lstrip().startswith("[") else value.replace(",", " ").split()

    @property
    def gated(self) -> bool:
        return self.fidelity_max_kl is not None or self.fidelity_min_agreement is not None
