"""The fidelity stage: measures each artifact once, and holds a run to the operator's gate."""

from typing import assert_never

from seatrial_common.contract.events import Outcome, Reason, StageName
from seatrial_common.contract.profiles import CALIBRATED, Profile
from seatrial_common.contract.results import FidelityResult, QuantizeResult
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.saved_work import SavedWork
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.records.artifacts import Survey, SurveyRecord, artifact_key
from seatrial_common.records.listings import pinned
from seatrial_common.stages import turns
from seatrial_common.stages.run import Run
from seatrial_quantizer.preflight.survey import pin_request
from seatrial_quantizer.settings import QuantizerSettings
from seatrial_quantizer.stages.specs import job_spec, quantize_request
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime, Workload
from seatrial_runtimes.progress import run_job
from seatrial_runtimes.specs import workload_of


class Fidelity:
    def __init__(self, runtime: Runtime, budget: Budget, settings: QuantizerSettings) -> None:
        self._runtime = runtime
        self._budget = budget
        self._settings = settings

    async def admit(self, run: Run) -> RetryAfter | None:
        """Wait for GPUs, unless there is nothing to measure."""
        quantized = await run.result(QuantizeResult)
        if self._is_turned_off(run) or await _on_record(run, quantized):
            return None
        return await self._budget.admit(run)

    async def measure(self, run: Run) -> FidelityResult | Reason:
        quantized = await run.result(QuantizeResult)
        if self._is_turned_off(run):
            return Reason(code="not_asked_for", message="Fidelity is turned off.", stage=run.stage)
        known = await run.get(SurveyRecord)
        job = workload_of(run.submission, run.number, run.stage)
        result = await self.of(run, quantized, known.survey if known else None, job)
        if is_fidelity_gate(run):
            self.refuse_if_beyond_bounds(result, quantized)
        return result

    async def of(self, run: Run, quantized: QuantizeResult, survey: Survey | None, job: Workload) -> FidelityResult:
        """Measured in that job, unless it is on record."""
        if known := await _on_record(run, quantized):
            return known
        await self._budget.hold(run)
        async with turns.check_turn(run):
            return await _on_record(run, quantized) or await self._in_job(run, quantized, survey, job)

    def unmet_bounds(self, result: FidelityResult) -> str:
        """Those of the gate, or without one that of `auto`. Empty if it keeps them."""
        most = self._settings.fidelity_max_kl if self._settings.gated else self._settings.auto_max_kl
        least = self._settings.fidelity_min_agreement
        broken = [f"KL of at most {most:g}"] if most is not None and result.kl_divergence > most else []
        broken += [f"agreement of at least {least:.1%}"] if least and result.top1_agreement < least else []
        return " and ".join(broken)

    async def clean_up(self, run: Run, _outcome: Outcome) -> None:
        job = workload_of(run.submission, run.number, run.stage)
        await self._runtime.delete(job)
        await self._budget.release(job.owner)

    def _is_turned_off(self, run: Run) -> bool:
        return not is_fidelity_gate(run) and not (self._settings.fidelity and run.submission.fidelity)

    async def _in_job(
        self, run: Run, quantized: QuantizeResult, survey: Survey | None, job: Workload
    ) -> FidelityResult:
        hardware = run.hardware
        pins = {"destination": quantized.artifact_uri, "group_size": quantized.group_size}
        order = quantize_request(run.submission, run.number, hardware, self._settings, quantized.profile)
        order = order.model_copy(update={**pins, "revision": pinned(quantized.commit)})
        if survey:
            order = pin_request(order, survey)
            hardware = hardware.with_job_memory(survey.fidelity_memory)
        spec = job_spec(run.submission, job, hardware, "seatrial_quantizer.blockwise.job", order)

        async def measure() -> FidelityResult:
            return FidelityResult.model_validate(await run_job(self._runtime, spec, run))

        return await _saved_figures(run).once(artifact_key(quantized.weights), FidelityResult, measure)

    def refuse_if_beyond_bounds(self, result: FidelityResult, quantized: QuantizeResult) -> None:
        if self._settings.gated and (broken := self.unmet_bounds(result)):
            closer = _next_closer(quantized.profile)
            calibrate = " and calibrate: true" if closer in CALIBRATED else ""
            again = "calibrate: true, or with " if quantized.profile in CALIBRATED and not quantized.calibrated else ""
            raise SubmissionError(
                "fidelity_too_low",
                f"{quantized.profile} has {result.figures}. The operator asks for {broken}.",
                f"Submit it again with {again}profile {closer}{calibrate}.",
            )


def is_fidelity_gate(run: Run) -> bool:
    """Return whether the run's pinned flow holds it to the operator's bounds."""
    return run.flow.by_name[StageName.FIDELITY].gate


def _next_closer(profile: Profile) -> Profile:
    """The profile to try when this one strays too far from the source."""
    match profile:
        case Profile.Q4:
            return Profile.Q4Z
        case Profile.Q4Z | Profile.NVFP4 | Profile.T0 | Profile.FP8_BLOCK | Profile.W8A8:
            return Profile.S0
        case Profile.S0 | Profile.NONE:
            return Profile.NONE
    assert_never(profile)


def _saved_figures(run: Run) -> SavedWork:
    return SavedWork(run.bus, "fidelity", permanent=True)


async def _on_record(run: Run, quantized: QuantizeResult) -> FidelityResult | None:
    known = await _saved_figures(run).get(artifact_key(quantized.weights), FidelityResult)
    return known.model_copy(update={"reused": True}) if known else None
