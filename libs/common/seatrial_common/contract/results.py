"""The `result` of each completed stage."""

from pydantic import Field

from seatrial_common.contract.base import Record
from seatrial_common.contract.events import StageName
from seatrial_common.contract.submission import Profile


class FidelityResult(Record):
    """The result of `fidelity`: the artifact against its source, on held-out text."""

    kl_divergence: float
    """The mean over tokens, in nats."""
    top1_agreement: float
    """The share of tokens at which both find the same next token likeliest."""
    perplexity: float
    source_perplexity: float
    tokens: int
    reused: bool = False

    @property
    def figures(self) -> str:
        perplexities = f"perplexity {self.perplexity:.2f} against {self.source_perplexity:.2f}"
        return f"KL {self.kl_divergence:.4f}, top-1 agreement {self.top1_agreement:.1%}, {perplexities}"


class MirrorResult(Record):
    """The result of `mirror`."""

    repo: str
    existed: bool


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
    calibrated: bool = False
    notes: list[str] = Field(default=[])
    """Any other way in which the artifact differs from what was asked for."""
    reward_commit: str | None = None
    gated: bool = False
    """The deployment waits for `fidelity` to pass."""
    fidelity: FidelityResult | None = None
    """Only from `seatrial quantize`. A run has it as a stage."""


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
    StageName.FIDELITY: FidelityResult,
    StageName.MIRROR: MirrorResult,
    StageName.DEPLOY: DeployResult,
    StageName.STRESS_CHECK: StressResult,
    StageName.SCORE: ScoreResult,
    StageName.PROFILE: ProfileResult,
    StageName.TEARDOWN: TeardownResult,
}
