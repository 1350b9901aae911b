"""Builds the requests and the job specs of a run."""

import uuid

from seatrial_common.contract.base import Record
from seatrial_common.contract.events import StageName
from seatrial_common.contract.hardware import HardwareProfile
from seatrial_common.contract.names import service_name
from seatrial_common.contract.profiles import CALIBRATED, Profile
from seatrial_common.contract.submission import Submission
from seatrial_common.records.predictors import hub_secrets
from seatrial_common.stages.run import Run
from seatrial_common.telemetry import tracing
from seatrial_quantizer.request import QuantizeRequest, Target
from seatrial_quantizer.settings import QuantizerSettings
from seatrial_runtimes.gpus import compute_capability, gpu_memory
from seatrial_runtimes.port import JobSpec, Workload
from seatrial_runtimes.specs import workload_of

ARTIFACTS = "artifacts/"
SMALLEST_FIRST = (Profile.Q4, Profile.Q4Z, Profile.S0, Profile.NONE)
"""What `auto` tries. `t0` is as large as `s0`, and less faithful."""


def quantize_request(
    submission: Submission,
    run: int,
    hardware: HardwareProfile,
    settings: QuantizerSettings,
    profile: Profile | None = None,
) -> QuantizeRequest:
    """Build a submission's request, with `profile` in place of `auto`.

    Each call names a new destination, so that no two attempts write to the same prefix.
    """
    profile = profile or (SMALLEST_FIRST[0] if submission.profile == "auto" else submission.profile)
    calibrate = hardware.calibrate if submission.calibrate is None else submission.calibrate
    attempt = attempts_prefix(submission, run, settings.s3_bucket) + uuid.uuid4().hex[:8]
    params = submission.generation_params
    return QuantizeRequest(
        source=submission.model_repo,
        revision=submission.revision,
        subfolder=submission.subfolder,
        base_repo=submission.base_repo,
        base_revision=submission.base_revision,
        merge_adapter=submission.merge_adapter,
        destination=f"{attempt}/{hardware.platform}/",
        profile=profile,
        calibrate=calibrate and profile in CALIBRATED,
        calibration_text=settings.calibration_text,
        calibration_tokens=settings.calibration_tokens,
        platform=hardware.platform,
        target=Target(
            engine=hardware.engine,
            num_gpus=hardware.num_gpus,
            job_gpus=0 if settings.quantize_device == "cpu" else hardware.job.num_gpus,
            gpu_memory=gpu_memory(hardware, settings),
            capability=compute_capability(hardware, settings) if hardware.num_gpus else None,
            max_adapter_rank=hardware.max_adapter_rank if hardware.download == "s3" else 0,
            shares_server=not submission.dedicated,
        ),
        device=settings.quantize_device,
        reward_repo=submission.reward_repo,
        context=params.max_input_tokens + params.max_output_tokens,
        max_bytes=settings.max_source_size,
        roots=settings.model_roots,
        token_repos=token_repos(submission, run, settings),
    )


def token_repos(submission: Submission, run: int, settings: QuantizerSettings) -> list[str] | None:
    """Return where a run may use its Hub token, or None for anywhere. Only the operator's token is restricted."""
    return settings.hf_token_repos if submission.is_from_a_developer and not hub_secrets(submission, run) else None


def job_spec(
    submission: Submission, job: Workload, hardware: HardwareProfile, module: str, job_input: Record
) -> JobSpec:
    secrets = hub_secrets(submission, job.owner.run)
    trace = tracing.trace_id()
    return JobSpec(
        name=job.name,
        owner=job.owner,
        hardware=hardware,
        secrets=secrets,
        trace_id=trace,
        module=module,
        input=job_input,
    )


def quantizer_spec(submission: Submission, run: int, hardware: HardwareProfile, request: QuantizeRequest) -> JobSpec:
    job = workload_of(submission, run, StageName.QUANTIZE)
    return job_spec(submission, job, hardware, "seatrial_quantizer.job", request)


def attempts_prefix(submission: Submission, run: int, bucket: str) -> str:
    return f"s3://{bucket}/{ARTIFACTS}{service_name(submission.submission_id, run)}-{submission.uid}/"


def side_job(run: Run, role: str) -> Workload:
    """Return a job that a stage runs besides its main one, such as the preflight."""
    return workload_of(run.submission, run.number, run.stage).model_copy(update={"name": f"{run.name}-{role}"})
