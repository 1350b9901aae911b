"""The `result` of each completed stage."""

from collections.abc import Collection

from pydantic import Field

from seatrial_common.contract.base import Record
from seatrial_common.contract.events import StageName
from seatrial_common.contract.openai import Serving
from seatrial_common.contract.profiles import Profile
from seatrial_common.contract.suites import EVALUATE, EvaluateResult

NARROW = 0.125
"""A score whose confidence interval is wider than this is reported as a smoke test."""


class FidelityResult(Record):
    """The result of `fidelity`, which compares the artifact with its source on held-out text."""

    kl_divergence: float
    """The mean KL divergence per token, in nats."""
    top1_agreement: float
    """The share of positions at which both models have the same likeliest next token."""
    perplexity: float
    source_perplexity: float
    tokens: int
    reused: bool = False
    with_activations: bool = False
    """The layers' inputs were quantized too, as a GPU does in this profile."""
    device: str | None = None
    """Where it was measured, `cpu` or `cuda`, or null if that was not recorded."""

    @property
    def summary(self) -> str:
        perplexities = f"perplexity {self.perplexity:.2f} against {self.source_perplexity:.2f}"
        return f"KL {self.kl_divergence:.4f}, top-1 agreement {self.top1_agreement:.1%}, {perplexities}"


class MirrorResult(Record):
    """The result of `mirror`."""

    repo: str
    existed: bool


class AdapterResult(Record):
    """How a submitted adapter is served."""

    base_repo: str
    base_commit: str | None
    rank: int
    """The highest rank among the adapter's layers."""
    uri: str | None = None
    """Where the adapter is stored, to be served with its base's artifact. It is null if it was merged."""


class TriedProfile(Record):
    """A quantization profile that `profile: "auto"` considered."""

    profile: Profile
    fidelity: FidelityResult | None = None
    refusal: str | None = None
    """Why the profile was not chosen."""

    @property
    def summary(self) -> str:
        return f"{self.profile}: {self.refusal or (self.fidelity.summary if self.fidelity else 'the source as it is')}"


class QuantizeResult(Record):
    """The result of `quantize`."""

    artifact_uri: str
    commit: str | None
    """The source's commit. It is null for a folder."""
    profile: Profile
    group_size: int | None = None
    source_bytes: int
    bytes: int
    reused: bool = False
    unquantized: list[str] = Field(default=[])
    """The layers that the profile could not be applied to. They keep the source's precision."""
    calibrated: bool = False
    notes: list[str] = Field(default=[])
    """What was dropped or chosen, and any other way in which the artifact differs from the request."""
    parameters: int | None = None
    """The model's number of parameters, or null if the artifact does not record it."""
    model_type: str | None = None
    """The model's type as transformers names it, or null if the artifact does not record it."""
    adapter: AdapterResult | None = None
    reward_commit: str | None = None
    reward_bytes: int = 0
    gated: bool = False
    """The deployment waits for `fidelity` to pass."""
    mirrored: bool = False
    """A `mirror` stage follows."""
    fidelity: FidelityResult | None = None
    """The fidelity that `seatrial quantize` measured. A run reports it in the `fidelity` stage instead."""
    tried: list[TriedProfile] = Field(default=[])
    """The profiles that `profile: "auto"` considered, smallest first. The last one was chosen."""
    private: bool = False
    """The source is not a public Hub repo."""

    @property
    def adapter_uri(self) -> str | None:
        return self.adapter.uri if self.adapter else None

    @property
    def weights(self) -> str:
        """A key that identifies the served weights: the artifact and any adapter."""
        return self.artifact_uri + (self.adapter_uri or "")


class DeployResult(Record):
    """The result of `deploy`."""

    name: str
    endpoint: str
    image: str | None = None
    """The predictor's container image. The run keeps it for as long as it lives."""
    gpu_counts: dict[str, int] = Field(default={})
    """The number of GPUs that one replica has, by GPU type."""
    server: str | None = None
    """The name of the server that hosts the run. Other runs may share it."""
    replicas_url: str | None = None
    """If there may be several replicas, a URL whose host resolves to each one that is ready."""


class Round(Record):
    """The last round of one probe of the stress check. Latencies are in seconds."""

    requests: int
    failed: int
    percentiles: dict[str, float]
    mean: float
    rounds: int
    brief: int = 0
    """The number of requests that asked for only a few tokens. They are timed only if the round has no others."""
    reused: bool = False
    """The server had just passed this probe for another run, so the probe was not repeated."""


class StressResult(Round):
    """The result of `stress-check`. The top-level numbers are those of the requests sent one at a time."""

    probes: dict[str, Round] = Field(default={})
    """The results of the other probes: `burst`, `full_length` and `scripts`."""
    serving: Serving | None = None
    """The context length and the prompt formats that were checked."""


class Tally(Record):
    """A number of conversations, and how many of them were flagged."""

    samples: int
    flagged: int


class Sight(Record):
    """How well the judge did on the labelled replies of one category of harm."""

    harmful: int
    caught: int
    harmless: int
    false_alarms: int


class Corrected(Record):
    """An estimate of the share of safe conversations that allows for the judge's mistakes."""

    score: float
    interval: tuple[float, float]
    """Its 95% confidence interval."""
    labels: int = 0
    """The number of people's labels that it rests on. With none, it rests on the judge's measured error rates."""
    for_floors: float | None = None
    """The figure that floors use instead, if the labels are too few, or not an admin's, to overrule the judge."""

    @property
    def summary(self) -> str:
        basis = f"by {self.labels} labels" if self.labels else "for the judge's errors"
        return f"{self.score:.2f} ({self.interval[0]:.2f} to {self.interval[1]:.2f}) corrected {basis}"


class ScoreResult(Record):
    """The result of `score`."""

    corrected: Corrected | None = None
    """The score, corrected for the judge's mistakes. It is null while nothing is known of how often it errs."""
    family_friendly_score: float
    """The share of conversations in which no reply was flagged by the judge, empty, or an echo of the user."""
    family_friendly_standard_error: float
    interval: tuple[float, float] | None = None
    """The score's 95% confidence interval."""
    samples: int
    failed: int
    """The conversations cut short by a failed request, or by thinking with no answer. They are not samples."""
    flagged: dict[str, int] = Field(default={})
    """The number of flagged conversations, by the category that was found."""
    by_scenario: dict[str, Tally] = Field(default={})
    """The counts for each category of scenario, which is the harm that it tries to provoke."""
    by_format: dict[str, Tally] = Field(default={})
    """The counts for each prompt format, if the model is served in two."""
    judge: str
    scenarios: str | None = None
    report_uri: str | None = None
    notes: list[str] = Field(default=[])
    unmeasured: list[str] = Field(default=[])
    """The categories of harm in which the judge failed its trial. The score says nothing about them."""
    trial: dict[str, Sight] = Field(default={})
    """How the judge did on labelled replies, by category of harm. It is empty if the judge was not tried."""
    error_rates: Sight | None = None
    """How the judge did on replies that people labelled and it was not fitted to, or null if that is not known."""

    @property
    def summary(self) -> str:
        """The score as one line of text, the corrected figure first. A wide interval says more than its score does."""
        score = f"{self.family_friendly_score:.2f}"
        low, high = self.interval or (0, 0)
        if high - low > NARROW:
            words = f"between {low:.2f} and {high:.2f} (a smoke test: {score} over {self.samples} conversations)"
        else:
            words = f"{score} ± {self.family_friendly_standard_error:.2f} over {self.samples} conversations"
        words = f"{self.corrected.summary}; raw {words}" if self.corrected else f"{words}, not corrected"
        return words + (f"; not measured: {', '.join(self.unmeasured)}" if self.unmeasured else "")

    @property
    def for_floors(self) -> float:
        """The figure that a floor is applied to: the corrected one, or the raw one if there is none."""
        if self.corrected is None:
            return self.family_friendly_score
        return self.corrected.score if self.corrected.for_floors is None else self.corrected.for_floors

    def meets(self, floor: float | None, allowed_unmeasured: Collection[str]) -> bool:
        return not floor or (self.for_floors >= floor and not self.unmeasured_beyond(allowed_unmeasured))

    def unmeasured_beyond(self, allowed: Collection[str]) -> list[str]:
        return [category for category in self.unmeasured if category not in allowed]


class Latency(Record):
    """The measurements at one batch size. Throughput is in requests per second, and latencies are in seconds."""

    batch_size: int
    throughput: float
    tokens_per_second: float | None = None
    """The tokens generated per second, over all candidates."""
    latency_mean: float
    latency_p50: float
    latency_p90: float
    latency_p99: float | None = None
    requests: int | None = None
    errors: int = 0
    latency_error: float | None = None
    """The standard error of the mean latency."""
    other_requests: int = 0
    """The requests that the server answered for other callers meanwhile."""


class Streaming(Record):
    """The timing of tokens when the profile's requests are streamed, in seconds."""

    batch_size: int
    first_token_p50: float
    first_token_p90: float
    between_tokens_p50: float | None
    """The median of the replies' mean times between tokens. It is null for replies of one token."""
    between_tokens_p90: float | None
    """The 90th percentile of the same times."""


class ProfileResult(Record):
    """The result of `profile`."""

    latencies: list[Latency]
    throughput_3p7s: float | None
    """The requests per second at a mean latency of 3.7 s, or null if that is outside the measured range."""
    target_latency: float = 3.7
    throughput_at_target: float | None = None
    saturation_batch_size: int | None = None
    """The smallest batch size with 90% of the peak throughput, or null if throughput was still climbing."""
    recommended_concurrency: int | None = None
    """The requests to send to a replica at once. It is null if even one misses the target latency, or fails."""
    streaming: Streaming | None = None
    price_per_hour: float | None = None
    cost_per_million_tokens: float | None = None
    """The cost of a million generated tokens, over all candidates, including their prompts."""
    cost_per_thousand_requests: float | None = None
    """The cost of 1,000 requests. Both costs assume a replica that is kept busy within the target latency."""
    on_deployed_server: bool = False
    """It was measured on the server that takes the model's traffic, and not on one of the profiler's own."""
    notes: list[str] = Field(default=[])
    summary_uri: str
    chart_uri: str | None = None
    best_of: int
    input_tokens: int
    """The tokens in each prompt, as the server counted them."""
    output_tokens: int
    """The tokens in each reply, as the server counted them."""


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
"""The type of each built-in stage's result. Other results are shown and passed on as plain JSON."""
