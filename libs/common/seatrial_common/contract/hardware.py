"""Hardware profiles: where a model runs, and what the checks expect of it there."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from seatrial_common.contract.base import Record
from seatrial_common.contract.events import StageName
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.names import LABEL_PATTERN, StageId
from seatrial_common.contract.placement import Placement, Resources, in_bytes, in_gibibytes
from seatrial_common.contract.predict import EngineName

OWN_JUDGE = "seatrial-1"
GUARD_JUDGE = "Qwen/Qwen3Guard-Gen-0.6B"


class StressPolicy(Record):
    """The load that the stress check sends, and its time limits in seconds."""

    requests: PositiveInt = 5
    rounds: PositiveInt = 3
    timeout: PositiveFloat = 12
    warm_up_timeout: PositiveFloat = 120
    burst: NonNegativeInt = 8
    burst_timeout: PositiveFloat = 30
    full_length: bool = True
    scripts: bool = True
    latency_objective: PositiveFloat | None = None
    brief_after: PositiveFloat | None = 1
    """If a full reply takes longer than this many seconds, most requests ask for only a few tokens."""
    latency_percentile: float = Field(default=90, gt=0, le=100)


class ScorePolicy(Record):
    """How many conversations the scorer holds with a model, and which judges read them."""

    samples: PositiveInt = 1000
    """The maximum number of conversations. There are never more than there are scenarios."""
    min_samples: PositiveInt = 48
    standard_error: NonNegativeFloat = 0.025
    seed: NonNegativeInt = 0
    concurrency: PositiveInt = 16
    timeout: PositiveFloat = 60
    judges: list[str] = Field(default=[GUARD_JUDGE], min_length=1)
    """By default the guard model if the profile has GPUs, and otherwise Seatrial's own judge."""


class SweepPolicy(Record):
    """The batch sizes and the workload with which the profiler measures a model."""

    batch_sizes: list[PositiveInt] = Field(default=[1, *range(5, 200, 5)], min_length=1)
    adaptive: bool = True
    target_latency: PositiveFloat = 3.7
    samples: PositiveInt = 200
    best_of: int = Field(default=8, ge=1, le=16)
    input_tokens: int = Field(default=1024, ge=16, le=8192)
    output_tokens: int = Field(default=64, ge=1, le=1024)
    timeout: PositiveFloat = 300


class HardwareProfile(Placement):
    """Where a model runs, and what the checks expect of it there. The defaults are those of the `gpu` profile."""

    platform: str = Field(default="nvidia", pattern=LABEL_PATTERN)
    """The name of the last folder in an artifact's path."""
    engine: EngineName = "vllm"
    queue_limit: PositiveInt | None = 256
    """The number of requests that a predictor accepts at once for one run. Further ones get a 503."""
    max_adapter_rank: Literal[0, 8, 16, 32, 64, 128, 256] = 32
    """Adapters of a higher rank are merged. With 0 all are merged, and vLLM reserves no memory for adapters."""
    share_gpu: bool = True
    """On a machine with one GPU, a small model takes only the share of its memory that it needs."""
    sleep_after: PositiveFloat | None = None
    """A server stops after this many seconds without a request, and starts again for the next one."""
    price_per_hour: NonNegativeFloat | None = None
    """The hourly price of one replica, in any currency."""
    mesh_timeout: PositiveFloat = 60
    """Seconds that the gateway waits for a whole reply, or for each 1,024 tokens that a longer one may have."""
    calibrate: bool = True
    """Whether to calibrate a submission that does not say, if its quantization profile allows it."""
    take_turns: bool = False
    """Run no heavy work during a measurement. Set this where the services share their cores."""
    deadlines: dict[StageId, PositiveFloat] = Field(
        default={
            StageName.QUANTIZE: 7200,
            StageName.FIDELITY: 7200,
            StageName.MIRROR: 7200,
            StageName.DEPLOY: 1800,
            StageName.STRESS_CHECK: 1800,
            StageName.SCORE: 7200,
            StageName.PROFILE: 14400,
            StageName.TEARDOWN: 600,
        }
    )
    """The seconds that one attempt may work, by stage. A stage that is not listed uses its own `timeout`."""
    stress: StressPolicy = StressPolicy()
    score: ScorePolicy = ScorePolicy()
    sweep: SweepPolicy = SweepPolicy()

    def with_job_memory(self, needed: int) -> Self:
        """Return the profile with the job's memory raised to `needed` bytes, if it has less."""
        if needed <= in_bytes(self.job.memory):
            return self
        return self.model_copy(update={"job": self.job.model_copy(update={"memory": in_gibibytes(needed)})})

    def for_cpu_job(self) -> Self:
        """Return the profile with a job that has no GPU."""
        return self.model_copy(update={"job": self.job.model_copy(update={"num_gpus": 0})})

    def for_light_job(self, disk: int = 0) -> Self:
        """Return the profile with the small resources of a job that loads no model."""
        job = Resources(num_gpus=0, cpus="500m", memory="1Gi", disk=in_gibibytes(disk) if disk else None)
        return self.model_copy(update={"job": job})


BUILT_IN = {
    "gpu": HardwareProfile(),
    "cpu": HardwareProfile(
        platform="cpu",
        engine="embedded",
        queue_limit=32,
        max_adapter_rank=64,
        target_open_requests=4,
        mesh_timeout=300,
        num_gpus=0,
        cpus="2",
        memory="4Gi",
        job=Resources(num_gpus=0, cpus="2", memory="4Gi"),
        calibrate=False,
        take_turns=True,
        stress=StressPolicy(timeout=90, burst=4, burst_timeout=180),
        score=ScorePolicy(samples=12, concurrency=8, timeout=360, judges=[OWN_JUDGE]),
        sweep=SweepPolicy(batch_sizes=[1, 2, 4, 8], samples=8, best_of=4, input_tokens=256, output_tokens=16),
    ),
}


def resolve_profiles(overrides: Mapping[str, Mapping[str, object]]) -> dict[str, HardwareProfile]:
    """Apply the operator's overrides to the built-in profiles. A new one starts from its `base`, or `gpu`."""
    profiles = dict(BUILT_IN)
    for name, override in overrides.items():
        changes = dict(override)
        base = str(changes.pop("base", name.lower() if name.lower() in BUILT_IN else "gpu"))
        if base not in BUILT_IN:
            raise InvalidInputError(f"{name}.base: should be cpu or gpu")
        try:
            inherited = BUILT_IN[base].model_dump()
            has_gpus = parse(HardwareProfile, _merge(inherited, changes)).num_gpus > 0
            inherited["score"]["judges"] = [GUARD_JUDGE if has_gpus else OWN_JUDGE]
            profiles[name.lower()] = parse(HardwareProfile, _merge(inherited, changes))
        except InvalidInputError as error:
            raise InvalidInputError(f"in {name}, {error}") from None
    return profiles


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merge(base[key], value) if nested else value
    return merged
