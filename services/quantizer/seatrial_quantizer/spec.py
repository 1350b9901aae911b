"""The job that quantizes a run's model."""

import uuid

from seatrial_common import tracing
from seatrial_common.contract.events import StageName
from seatrial_common.contract.hardware import HardwareProfile
from seatrial_common.contract.names import service_name
from seatrial_common.contract.submission import Submission
from seatrial_quantizer.order import Order
from seatrial_quantizer.settings import QuantizerSettings
from seatrial_runtimes.port import JobSpec
from seatrial_runtimes.specs import hub_secrets, workload_of


def job_spec(
    submission: Submission,
    run: int,
    hardware: HardwareProfile,
    settings: QuantizerSettings,
    commit: str | None = None,
) -> JobSpec:
    """Each call names a new prefix, so that no two attempts write to one."""
    job = workload_of(submission, run, StageName.QUANTIZE)
    order = Order(
        source=submission.model_repo,
        revision=commit or submission.revision,
        destination=f"{attempts_prefix(submission, run, settings)}{uuid.uuid4().hex[:8]}/{hardware.platform}/",
        profile=submission.profile,
        reward_repo=submission.reward_repo,
        roots=settings.model_roots,
    )
    return JobSpec(
        name=job.name,
        owner=job.owner,
        hardware=hardware,
        secrets=hub_secrets(submission),
        trace_id=tracing.trace_id(),
        module="seatrial_quantizer.job",
        input=order,
    )


def attempts_prefix(submission: Submission, run: int, settings: QuantizerSettings) -> str:
    return f"s3://{settings.s3_bucket}/artifacts/{service_name(submission.submission_id, run)}-{submission.uid}/"
