"""The fidelity stage: measures each artifact once, and holds a run to the operator's gate."""

import asyncio
from dataclasses import replace
from typing import assert_never

from seatrial_common.contract.events import Outcome, Reason, StageName
from seatrial_common.contract.profiles import CALIBRATED, Profile
from seatrial_common.contract.results import FidelityResult, QuantizeResult
from seatrial_common.contract.status import Status
from seatrial_common.errors import FinalError, SubmissionError
from seatrial_common.messaging.saved_work import SavedWork
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.records.artifacts import PreflightRecord, PreflightResult, artifact_key
from seatrial_common.records.listings import pinned
from seatrial_common.stages import cores
from seatrial_common.stages.claims import Kind
from seatrial_common.stages.run import Run
from seatrial_quantizer.preflight.checks import pin_request
from seatrial_quantizer.settings import QuantizerSettings
from seatrial_quantizer.stages.specs import job_spec, quantize_request
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import JobSpec, Runtime, Workload
from seatrial_runtimes.progress import run_job
from seatrial_runtimes.shares import job_share
from seatrial_runtimes.specs import workload_of


class Fidelity:
    def __init__(self, runtime: Runtime, budget: Budget, settings: QuantizerSettings) -> None:
        self._runtime = runtime
        self._budget = budget
        self._settings = settings

    async def admit(self, run: Run) -> RetryAfter | None:
        """Wait for GPUs, unless there is nothing to measure."""
        quantized = await run.result(QuantizeResult)
        if self._is_turned_off(run):
            return None
        record = await run.get(PreflightRecord)
        return await self.claim_gpus(run, quantized, record.survey if record else None)

    async def claim_gpus(
        self, run: Run, quantized: QuantizeResult, preflight: PreflightResult | None
    ) -> RetryAfter | None:
        """Claim the GPUs that measuring an artifact needs, if any, and say when to ask again if they are taken."""
        if await _saved_result(run, quantized) or await self._must_use_cpu(run, quantized):
            return None
        return await self._budget.admit(run, share=job_share(preflight, run.hardware, self._settings))

    async def measure(self, run: Run) -> FidelityResult | Reason:
        quantized = await run.result(QuantizeResult)
        if self._is_turned_off(run):
            return Reason(code="not_asked_for", message="Fidelity is turned off.", stage=run.stage)
        record = await run.get(PreflightRecord)
        job = workload_of(run.submission, run.number, run.stage)
        result = await self.get_or_measure(run, quantized, record.survey if record else None, job)
        if is_fidelity_gate(run):
            self.refuse_if_beyond_bounds(result, quantized)
        return result

    async def get_or_measure(
        self, run: Run, quantized: QuantizeResult, preflight: PreflightResult | None, job: Workload
    ) -> FidelityResult:
        """Return an artifact's saved fidelity, or else measure it in the given job."""
        if saved := await _saved_result(run, quantized):
            return saved
        if not (on_cpu := await self._must_use_cpu(run, quantized)):
            await self._budget.hold(run, share=job_share(preflight, run.hardware, self._settings))

        async def step() -> FidelityResult:
            try:
                return await _saved_result(run, quantized) or await self._run_job(
                    run, quantized, preflight, job, on_cpu
                )
            except asyncio.CancelledError:
                if run.hardware.take_turns:  # The job outlives this call, and must not go on without the cores.
                    await self._runtime.pause_job(job.name)
                raise

        is_required = (await run.status()).status is Status.PENDING
        return await cores.Measurement(run, Kind.FIDELITY, is_required)(step)

    def unmet_bounds(self, result: FidelityResult) -> str:
        """Describe the bounds that a result breaks, if any. They are the gate's, or without a gate that of `auto`."""
        max_kl = self._settings.fidelity_max_kl if self._settings.gated else self._settings.auto_max_kl
        min_agreement = self._settings.fidelity_min_agreement
        broken = [f"KL of at most {max_kl:g}"] if max_kl is not None and result.kl_divergence > max_kl else []
        broken += (
            [f"agreement of at least {min_agreement:.1%}"]
            if min_agreement and result.top1_agreement < min_agreement
            else []
        )
        return " and ".join(broken)

    async def clean_up(self, run: Run, _outcome: Outcome) -> None:
        job = workload_of(run.submission, run.number, run.stage)
        await self._runtime.delete(job)
        await self._budget.release(job.owner)

    def _is_turned_off(self, run: Run) -> bool:
        return not is_fidelity_gate(run) and not (self._settings.fidelity and run.submission.fidelity)

    async def _must_use_cpu(self, run: Run, quantized: QuantizeResult) -> bool:
        """Return whether the run's server may hold all the GPUs that the job could have.

        The server of an unmerged adapter is its base's, which may be running before the adapter is deployed.
        """
        if self._budget.has_room_beside_service(run.hardware, StageName.FIDELITY):
            return False
        return bool(quantized.adapter_uri) or (await run.status()).status is not Status.PENDING

    async def _run_job(
        self, run: Run, quantized: QuantizeResult, preflight: PreflightResult | None, job: Workload, on_cpu: bool
    ) -> FidelityResult:
        async def measure() -> FidelityResult:
            spec = self._job_spec(run, quantized, preflight, job, on_cpu)
            try:
                result = await run_job(self._runtime, spec, run)
            except FinalError as error:  # Without a budget, only a cluster's scheduler knows that no GPU is free.
                if error.code != "no_capacity" or not spec.hardware.job.num_gpus:
                    raise
                result = await run_job(self._runtime, self._job_spec(run, quantized, preflight, job, on_cpu=True), run)
            return FidelityResult.model_validate(result)

        return await _saved_results(run).once(artifact_key(quantized.weights), FidelityResult, measure)

    def _job_spec(
        self, run: Run, quantized: QuantizeResult, preflight: PreflightResult | None, job: Workload, on_cpu: bool
    ) -> JobSpec:
        hardware = run.hardware.for_cpu_job() if on_cpu else run.hardware
        pins = {"destination": quantized.artifact_uri, "group_size": quantized.group_size}
        pins |= {"device": "cpu"} if on_cpu else {}
        request = quantize_request(run.submission, run.number, hardware, self._settings, quantized.profile)
        request = request.model_copy(update={**pins, "revision": pinned(quantized.commit)})
        if preflight:
            request = pin_request(request, preflight)
            hardware = hardware.with_job_memory(max(preflight.fidelity_memory, on_cpu * preflight.cpu_fidelity_memory))
        spec = job_spec(run.submission, job, hardware, "seatrial_quantizer.blockwise.job", request)
        return replace(spec, gpu_share=job_share(preflight, hardware, self._settings))

    def refuse_if_beyond_bounds(self, result: FidelityResult, quantized: QuantizeResult) -> None:
        if self._settings.gated and (broken := self.unmet_bounds(result)):
            closer = _next_closer(quantized.profile)
            calibrate = " and calibrate: true" if closer in CALIBRATED else ""
            again = "calibrate: true, or with " if quantized.profile in CALIBRATED and not quantized.calibrated else ""
            raise SubmissionError(
                "fidelity_too_low",
                f"{quantized.profile} has {result.summary}. The operator asks for {broken}.",
                f"Submit it again with {again}profile {closer}{calibrate}.",
            )


def is_fidelity_gate(run: Run) -> bool:
    """Return whether the run's pinned flow holds it to the operator's bounds."""
    return run.flow.by_name[StageName.FIDELITY].gate


def _next_closer(profile: Profile) -> Profile:
    """Return the profile to try when this one strays too far from the source."""
    match profile:
        case Profile.Q4:
            return Profile.Q4Z
        case Profile.Q4Z | Profile.NVFP4 | Profile.T0 | Profile.FP8_BLOCK | Profile.W8A8:
            return Profile.S0
        case Profile.S0 | Profile.NONE:
            return Profile.NONE
    assert_never(profile)


def _saved_results(run: Run) -> SavedWork:
    return SavedWork(run.bus, "fidelity", permanent=True)


async def _saved_result(run: Run, quantized: QuantizeResult) -> FidelityResult | None:
    saved = await _saved_results(run).get(artifact_key(quantized.weights), FidelityResult)
    return saved.model_copy(update={"reused": True}) if saved else None
