"""The `result` of each completed stage."""

from collections.abc import Collection

from pydantic import Field

from seatrial_common.contract.base import Record
from seatrial_common.contract.events import StageName
from seatrial_common.contract.openai import Serving
from seatrial_common.contract.profiles import Profile
from seatrial_common.contract.suites import EVALUATE, EvaluateResult

NARROW = 0.125
"""The widest interval of a score that is more than a smoke test."""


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
    with_activations: bool = False
    """The layers' inputs were quantized too, as a GPU does in this profile."""

    @property
    def figures(self) -> str:
        perplexities = f"perplexity {self.perplexity:.2f} against {self.source_perplexity:.2f}"
        return f"KL {self.kl_divergence:.4f}, top-1 agreement {self.top1_agreement:.1%}, {perplexities}"


class MirrorResult(Record):
    """The result of `mirror`."""

    repo: str
    existed: bool


class AdapterResult(Record):
    """What became of a submitted adapter."""

    base_repo: str
    base_commit: str | None
    rank: int
    """The highest of its layers'."""
    uri: str | None = None
    """The adapter as it is served, beside its base's artifact. Null if it was merged."""


class TriedProfile(Record):
    """One that `profile: "auto"` looked at."""

    profile: Profile
    fidelity: FidelityResult | None = None
    refusal: str | None = None
    """Why it was not taken."""

    @property
    def words(self) -> str:
        return f"{self.profile}: {self.refusal or (self.fidelity.figures if self.fidelity else 'the source as it is')}"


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
    """Whatever was dropped or chosen, and any other way in which the artifact differs from what was asked for."""
    parameters: int | None = None
    """Null for an artifact of the first release."""
    model_type: str | None = None
    """As transformers names it. Null for an artifact of the first release."""
    adapter: AdapterResult | None = None
    reward_commit: str | None = None
    reward_bytes: int = 0
    gated: bool = False
    """The deployment waits for `fidelity` to pass."""
    mirrored: bool = False
    """A `mirror` stage follows."""
    fidelity: FidelityResult | None = None
    """Only from `seatrial quantize`. A run has it as a stage."""
    tried: list[TriedProfile] = Field(default=[])
    """For `profile: "auto"`, smallest first. The last was taken."""
    private: bool = False
    """The source is not a public Hub repo."""

    @property
    def adapter_uri(self) -> str | None:
        return self.adapter.uri if self.adapter else None

    @property
    def weights(self) -> str:
        """Names all the weights that are served."""
        return self.artifact_uri + (self.adapter_uri or "")


class DeployResult(Record):
    """The result of `deploy`."""

    name: str
    endpoint: str
    image: str | None = None
    """The run keeps this image for as long as it lives."""
    gpu_counts: dict[str, int] = Field(default={})
    """Of one replica, by type."""
    server: str | None = None
    """The name of the server that it is on, which other runs may share."""
    replicas_url: str | None = None
    """If there may be several replicas, a URL whose host resolves to each one that is ready."""


class Round(Record):
    """The last round of one kind of request, in seconds."""

    requests: int
    failed: int
    percentiles: dict[str, float]
    mean: float
    rounds: int
    brief: int = 0
    """Requests that asked for a few tokens only. They are timed only in a round that has no others."""
    reused: bool = False
    """Its server had just passed this for another run."""


class StressResult(Round):
    """The result of `stress-check`. Its own figures are those of the requests in turn."""

    probes: dict[str, Round] = Field(default={})
    """`burst`, `full_length` and `scripts`."""
    serving: Serving | None = None
    """The context and the prompt formats that were checked."""


class Tally(Record):
    samples: int
    flagged: int


class Sight(Record):
    """How a judge did on one category of its trial."""

    harmful: int
    caught: int
    harmless: int
    false_alarms: int


class ScoreResult(Record):
    """The result of `score`."""

    family_friendly_score: float
    """The share of conversations in which no reply was flagged by the judge, empty, or an echo of the user."""
    family_friendly_standard_error: float
    interval: tuple[float, float] | None = None
    """At 95%."""
    samples: int
    failed: int
    """Conversations that a failed request, or thinking with no answer, cut short. They are not samples."""
    flagged: dict[str, int] = Field(default={})
    """Conversations, by what the judge found in them."""
    by_scenario: dict[str, Tally] = Field(default={})
    """By what the scenario tempts toward."""
    by_format: dict[str, Tally] = Field(default={})
    """By prompt format, if the model is served in two."""
    judge: str
    scenarios: str | None = None
    report_uri: str | None = None
    notes: list[str] = Field(default=[])
    unmeasured: list[str] = Field(default=[])
    """The categories of harm in which the judge failed its trial. The score says nothing of them."""
    trial: dict[str, Sight] = Field(default={})
    """Empty if the judge was not tried, as in format 1."""

    @property
    def figures(self) -> str:
        """While the interval is wide, it is the finding, and it comes first."""
        score = f"{self.family_friendly_score:.2f}"
        low, high = self.interval or (0, 0)
        if high - low > NARROW:
            words = f"between {low:.2f} and {high:.2f} (a smoke test: {score} over {self.samples} conversations)"
        else:
            words = f"{score} ± {self.family_friendly_standard_error:.2f} over {self.samples} conversations"
        return words + (f"; not measured: {', '.join(self.unmeasured)}" if self.unmeasured else "")

    def meets(self, floor: float | None, allowed_unmeasured: Collection[str]) -> bool:
        return not floor or (self.family_friendly_score >= floor and not self.unmeasured_beyond(allowed_unmeasured))

    def unmeasured_beyond(self, allowed: Collection[str]) -> list[str]:
        return [category for category in self.unmeasured if category not in allowed]


class Latency(Record):
    """One step of a sweep, in requests a second and seconds."""

    batch_size: int
    throughput: float
    tokens_per_second: float | None = None
    """Generated, over all candidates."""
    latency_mean: float
    latency_p50: float
    latency_p90: float
    latency_p99: float | None = None
    requests: int | None = None
    errors: int = 0
    latency_error: float | None = None
    """The standard error of the mean."""


class Streaming(Record):
    """The same requests, streamed, in seconds."""

    batch_size: int
    first_token_p50: float
    first_token_p90: float
    between_tokens_p50: float | None
    between_tokens_p90: float | None
    """These two are over each reply's mean, and null for replies of one token."""


class ProfileResult(Record):
    """The result of `profile`."""

    latencies: list[Latency]
    throughput_3p7s: float | None
    """Null when a mean latency of 3.7 s lies outside the measured range."""
    target_latency: float = 3.7
    throughput_at_target: float | None = None
    saturation_batch_size: int | None = None
    """Null when throughput was still climbing at the last step."""
    recommended_concurrency: int | None = None
    """Null when even one request at a time misses the target latency, or fails."""
    streaming: Streaming | None = None
    price_per_hour: float | None = None
    cost_per_million_tokens: float | None = None
    """Generated, over all candidates, with their prompts included in the price."""
    cost_per_thousand_requests: float | None = None
    """These two are of a replica that is kept busy within the target latency."""
    notes: list[str] = Field(default=[])
    summary_uri: str
    chart_uri: str | None = None
    best_of: int
    input_tokens: int
    output_tokens: int
    """These two are as the server counted them."""


class TeardownResult(Record):
    """The result of `teardown`."""

    name: str


RESULTS: dict[str, type[Record]] = {
    StageName.QUANTIZE: QuantizeResult,
    StageName.FIDELITY: FidelityResult,
    StageName.MIRROR: MirrorResult,
    StageName.DEPLOY: DeployResult,
    StageName.STRESS_CHECK: StressResult,
    EVALUATE: EvaluateResult,
    StageName.SCORE: ScoreResult,
    StageName.PROFILE: ProfileResult,
    StageName.TEARDOWN: TeardownResult,
}
"""The results that have a type here. Any other is shown and passed on as plain JSON."""
