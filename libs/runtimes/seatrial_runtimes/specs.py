"""A run's workloads: their names, owners and specs."""

from seatrial_common.contract import names
from seatrial_common.contract.events import StageName
from seatrial_common.contract.hardware import HardwareProfile
from seatrial_common.contract.predict import PACKED_FAMILIES, PredictorConfig
from seatrial_common.contract.results import QuantizeResult
from seatrial_common.contract.submission import Submission
from seatrial_common.records.workloads import Owner
from seatrial_common.telemetry import tracing
from seatrial_runtimes.port import ServiceSpec, Workload

_BESIDE_THE_WEIGHTS = 2**30
"""Half for torch and the tokenizer, and half for keys and values."""


def workload_of(submission: Submission, run: int, stage: str) -> Workload:
    """What a built-in stage of a run starts."""
    stage = StageName(stage)
    owner = Owner(submission_id=submission.submission_id, uid=submission.uid, run=run, stage=stage)
    name = names.service_name(submission.submission_id, run)
    if stage is StageName.QUANTIZE:
        return Workload(kind="job", name=names.quantizer_name(name), owner=owner)
    if stage in (StageName.FIDELITY, StageName.MIRROR):
        return Workload(kind="job", name=f"{name}-{stage}", owner=owner)
    return Workload(kind="service", name=names.profiler_name(name) if stage is StageName.PROFILE else name, owner=owner)


def hub_secrets(submission: Submission, run: int) -> dict[str, str]:
    name = submission.hf_token_secret
    return {"HF_TOKEN": name} if name and not (run > 1 and name.startswith(names.UPLOADED_TOKEN)) else {}


def service_spec(
    submission: Submission,
    workload: Workload,
    hardware: HardwareProfile,
    quantized: QuantizeResult,
    image: str | None = None,
) -> ServiceSpec:
    measured = workload.owner.stage is StageName.PROFILE
    return ServiceSpec(
        name=workload.name,
        owner=workload.owner,
        hardware=hardware,
        secrets=hub_secrets(submission, workload.owner.run) if submission.reward_repo else {},
        trace_id=tracing.trace_id(),
        image=image,
        fixed_size=measured,
        download_bytes=quantized.bytes + quantized.reward_bytes,
        memory=_memory_of(quantized),
        config=PredictorConfig(
            artifact=quantized.artifact_uri,
            submission_id=submission.submission_id,
            generation_params=submission.generation_params,
            formatter=submission.formatter,
            chat_template_kwargs=submission.chat_template_kwargs,
            explicit=submission.explicit,
            chat_style=submission.chat_style,
            reward_repo=submission.reward_repo,
            reward_commit=quantized.reward_commit,
            reward_formatter=submission.reward_formatter,
            max_cached_responses=submission.max_cached_responses,
            engine=hardware.engine,
            num_gpus=hardware.num_gpus,
            queue_limit=None if measured else hardware.queue_limit,
            adapter=quantized.adapter_uri,
            max_adapter_rank=quantized.adapter.rank if quantized.adapter and quantized.adapter.uri else 0,
        ),
    )


def _memory_of(quantized: QuantizeResult) -> int:
    """A reward model, and a family that is not kept packed, are held in float32, and NVFP4 in bytes."""
    each = 4 if quantized.model_type not in PACKED_FAMILIES else 1 if quantized.profile == "nvfp4" else 0
    expanded = each * (quantized.parameters or 0)
    return _BESIDE_THE_WEIGHTS + quantized.bytes + expanded + 2 * quantized.reward_bytes
