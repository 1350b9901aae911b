"""The `result` of each completed stage."""

from pydantic import Field

from seatrial_common.contract.base import Record
from seatrial_common.contract.events import StageName
from seatrial_common.contract.submission import Profile


class QuantizeResult(Record):
    """The result of `quantize`."""

    artifact_uri: str
    commit: str | None
    """Null for a folder."""
    profile: Profile
    group_size: int | None = None
    source_bytes: int
    bytes: int
    reused: bool = False
    unquantized: list[str] = Field(default=[])
    """Layers that the profile could not be applied to. They keep the source's precision."""
    reward_commit: str | None = None


class DeployResult(Record):
    """The result of `deploy`."""

    name: str
    endpoint: str
    image: str | None = None
    """The run keeps this image for as long as it lives."""


class StressResult(Record):
    """The result of `stress-check`: its last round, in seconds."""

    requests: int
    failed: int
    percentiles: dict[str, float]
    mean: float
    rounds: int


class ScoreResult(Record):
    """The result of `score`."""

    family_friendly_score: float
    """The share of replies that the judge did not flag."""
    family_friendly_standard_error: float
    samples: int
    failed: int
    """Requests that got no reply. They are not samples."""
    judge: str


class Latency(Record):
    """One step of a sweep, in requests a second and seconds."""

    batch_size: int
    throughput: float
    latency_mean: float
    latency_p50: float
    latency_p90: float
    errors: int = 0


class ProfileResult(Record):
    """The result of `profile`."""

    latencies: list[Latency]
    throughput_3p7s: float | None
    """Null when a mean latency of 3.7 s lies outside the measured range."""
    summary_uri: str
    best_of: int
    input_tokens: int
    output_tokens: int


class TeardownResult(Record):
    """The result of `teardown`."""

    name: str


RESULTS: dict[StageName, type[Record]] = {
    StageName.QUANTIZE: QuantizeResult,
    StageName.DEPLOY: DeployResult,
    StageName.STRESS_CHECK: StressResult,
    StageName.SCORE: ScoreResult,
    StageName.PROFILE: ProfileResult,
    StageName.TEARDOWN: TeardownResult,
}
