"""A run's workloads: their names, owners and specs."""

from seatrial_common.contract import names
from seatrial_common.contract.events import StageName
from seatrial_common.contract.hardware import HardwareProfile
from seatrial_common.contract.results import QuantizeResult
from seatrial_common.contract.submission import Submission
from seatrial_common.records.predictors import predictor_spec
from seatrial_common.records.workloads import Owner
from seatrial_common.telemetry import tracing
from seatrial_runtimes.port import ServiceSpec, Workload


def workload_of(submission: Submission, run: int, stage: str) -> Workload:
    """Return the job or service that a built-in stage of a run starts."""
    stage = StageName(stage)
    owner = Owner(submission_id=submission.submission_id, uid=submission.uid, run=run, stage=stage)
    name = names.service_name(submission.submission_id, run)
    if stage is StageName.QUANTIZE:
        return Workload(kind="job", name=names.quantizer_name(name), owner=owner)
    if stage in (StageName.FIDELITY, StageName.MIRROR):
        return Workload(kind="job", name=f"{name}-{stage}", owner=owner)
    return Workload(kind="service", name=names.profiler_name(name) if stage is StageName.PROFILE else name, owner=owner)


def service_spec(
    submission: Submission,
    workload: Workload,
    hardware: HardwareProfile,
    quantized: QuantizeResult,
    image: str | None = None,
) -> ServiceSpec:
    """Describe a predictor that serves only this run. The profiler's has one replica and no queue limit."""
    measured = workload.owner.stage is StageName.PROFILE
    predictor = predictor_spec(submission, workload.owner.run, hardware, quantized)
    return ServiceSpec(
        name=workload.name,
        owner=workload.owner,
        hardware=hardware,
        trace_id=tracing.trace_id(),
        image=image,
        fixed_size=measured,
        **dict(predictor.with_config(queue_limit=None) if measured else predictor),
    )
