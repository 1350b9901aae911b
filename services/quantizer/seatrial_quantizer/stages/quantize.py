"""The quantize stage: reuses an intact artifact, waits for one that is being made, or else makes it in a job."""

import asyncio
from dataclasses import replace
from functools import partial

from seatrial_common.contract.events import Outcome
from seatrial_common.contract.profiles import Profile
from seatrial_common.contract.results import AdapterResult, FidelityResult, QuantizeResult
from seatrial_common.errors import PlatformError
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.records.artifacts import (
    Artifact,
    PreflightRecord,
    PreflightResult,
    ProfileSearchState,
    SourceCheck,
)
from seatrial_common.stages import cores
from seatrial_common.stages.run import Run
from seatrial_common.storage.store import Store
from seatrial_quantizer.adapters.repos import request_for_base
from seatrial_quantizer.preflight import memory
from seatrial_quantizer.settings import QuantizerSettings
from seatrial_quantizer.stages.fidelity import Fidelity, is_fidelity_gate
from seatrial_quantizer.stages.ownership import ResultOrRetry, obtain, run_ref, wait_for_maker
from seatrial_quantizer.stages.preflight import Preflight, refuse_forbidden_source
from seatrial_quantizer.stages.search import ProfileSearch
from seatrial_quantizer.stages.specs import (
    attempts_prefix,
    job_spec,
    quantizer_spec,
    side_job,
)
from seatrial_quantizer.stages.verification import is_intact
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import JobSpec, Runtime, Workload
from seatrial_runtimes.progress import run_job
from seatrial_runtimes.shares import job_share
from seatrial_runtimes.specs import workload_of


class Quantizer:
    def __init__(self, runtime: Runtime, budget: Budget, settings: QuantizerSettings) -> None:
        self._runtime = runtime
        self._budget = budget
        self._settings = settings
        self._store = Store(settings)
        self._preflight = Preflight(runtime, self._store, settings)
        self._fidelity = Fidelity(runtime, budget, settings)

    async def admit(self, run: Run) -> RetryAfter | None:
        """Wait, without taking a slot, for GPUs or for another run that is making the same artifact."""
        preflights = await _preflights_of(run)
        artifact = await run.bus.get(Artifact, identity=preflights[-1].identity) if preflights else None
        if artifact is None or artifact.result or artifact.maker is None:
            return None
        if artifact.maker != run_ref(run):
            return await wait_for_maker(run, artifact)
        return await self._budget.admit(run, share=job_share(preflights[-1], run.hardware, self._settings))

    async def quantize(self, run: Run) -> QuantizeResult | RetryAfter:
        refuse_forbidden_source(run.submission, self._settings)
        if (profile := run.submission.profile) != "auto":
            return await self._quantize_in(run, profile)
        if before := await _earlier_result(run):  # One id is one model, so a redeploy does not choose again.
            result = await self._quantize_in(run, before.profile)
            return result if isinstance(result, RetryAfter) else result.model_copy(update={"tried": before.tried})
        steps = partial(self._preflight.check, run), partial(self._obtain_profile, run), partial(self._measure, run)
        return await ProfileSearch(run, *steps, self._fidelity.unmet_bounds, partial(self._clear_jobs, run)).result()

    async def _quantize_in(self, run: Run, profile: Profile) -> ResultOrRetry:
        """Obtain the artifact in one profile. A run from before fidelity became a gate must meet its bounds here."""
        preflight = await self._preflight.recorded(run, profile)
        result = await self._obtain_profile(run, profile, preflight)
        if isinstance(result, RetryAfter) or not self._settings.gated or is_fidelity_gate(run):
            return result
        if isinstance(measured := await self._measure(run, result, preflight), RetryAfter):
            return measured
        self._fidelity.refuse_if_beyond_bounds(measured, result)
        return result

    async def _measure(
        self, run: Run, result: QuantizeResult, preflight: PreflightResult
    ) -> FidelityResult | RetryAfter:
        return await self._fidelity.claim_gpus(run, result, preflight) or await self._fidelity.get_or_measure(
            run, result, preflight, side_job(run, "trial")
        )

    async def _clear_jobs(self, run: Run) -> None:
        may_have_measured = run.submission.profile == "auto" or self._settings.gated
        for role in ("preflight", "adapter", *(["trial"] if may_have_measured else [])):
            await self._runtime.delete(side_job(run, role))
        await self._runtime.delete(workload_of(run.submission, run.number, run.stage))

    async def _obtain_profile(self, run: Run, profile: Profile, preflight: PreflightResult) -> ResultOrRetry:
        """Reuse or make the artifact in one profile, along with any adapter that is served unmerged."""
        if preflight.public is not None:
            check = SourceCheck(submission_id=run.id, public=preflight.public)
            await run.bus.update(SourceCheck, lambda last: None if last == check else check, submission_id=run.id)
        adapter = preflight.adapter
        stored = None
        if adapter and adapter.identity:  # It comes first, since a fault of its own shows in seconds.
            stored = await obtain(run, self._store, adapter.identity, partial(self._store_adapter, run, preflight))
        if isinstance(stored, RetryAfter):
            return stored
        result = await obtain(run, self._store, preflight.identity, partial(self._make, run, preflight, profile))
        if isinstance(result, RetryAfter):
            return result
        run_fields = preflight.model_dump(include={"commit", "reward_commit", "reward_bytes", "private"})
        run_fields |= {"gated": self._settings.gated, "mirrored": self._settings.mirror_org is not None}
        if adapter:
            run_fields["adapter"] = AdapterResult(**vars(adapter), uri=stored.artifact_uri if stored else None)
            run_fields["notes"] = [*([] if run.submission.merge_adapter else adapter.notes), *result.notes]
        return result.model_copy(update=run_fields)

    async def clean_up(self, run: Run, _outcome: Outcome) -> None:
        """Remove the run's jobs, and every upload except those that the artifact records name."""
        await self._clear_jobs(run)
        await self._budget.release(workload_of(run.submission, run.number, run.stage).owner)
        winners = tuple(each.result.artifact_uri for each in await _artifacts_of(run) if each.result)
        attempts = attempts_prefix(run.submission, run.number, self._settings.s3_bucket)
        await asyncio.to_thread(self._store.remove, attempts, keep=winners)

    async def _make(self, run: Run, preflight: PreflightResult, profile: Profile) -> ResultOrRetry:
        share = job_share(preflight, run.hardware, self._settings)
        if retry := await self._budget.admit(run, share=share):
            return retry
        await self._budget.hold(run, share=share)
        await run.progress("Starting the job")
        request = self._preflight.request(run, profile, preflight)
        request = request_for_base(request) if preflight.adapter and preflight.adapter.identity else request
        spec = quantizer_spec(
            run.submission, run.number, run.hardware.with_job_memory(preflight.quantize_memory), request
        )
        return await self._run_job(run, replace(spec, gpu_share=share))

    async def _store_adapter(self, run: Run, preflight: PreflightResult) -> ResultOrRetry:
        hardware = run.hardware.for_light_job().with_job_memory(memory.adapter_job_bytes(preflight.adapter_bytes))
        request = self._preflight.request(run, None, preflight)
        spec = job_spec(run.submission, side_job(run, "adapter"), hardware, "seatrial_quantizer.adapters.job", request)
        return await self._run_job(run, spec)

    async def _run_job(self, run: Run, spec: JobSpec) -> QuantizeResult:
        async with cores.shared_lease(run):
            result = QuantizeResult.model_validate(await run_job(self._runtime, spec, run))
        if not await is_intact(run.bus, self._store, result.artifact_uri):
            await self._runtime.delete(Workload(kind="job", name=spec.name, owner=spec.owner))
            remedy = "Give the service and its jobs the same SEATRIAL_S3_* settings."
            raise PlatformError(
                "artifact_missing", f"The job wrote {result.artifact_uri}, which is gone or damaged.", remedy
            )
        return result


async def _preflights_of(run: Run) -> list[PreflightResult]:
    """Return the run's preflight results. Under `auto`, there is one for each profile so far."""
    if run.submission.profile == "auto" and (search := await run.get(ProfileSearchState)):
        return list(search.surveys.values())
    return [record.survey] if (record := await run.get(PreflightRecord)) else []


async def _artifacts_of(run: Run) -> list[Artifact]:
    """Return the run's artifact records, including those that `auto` rejected, which another run may be using."""
    identities = [
        name for each in await _preflights_of(run) for name in (each.identity, each.adapter and each.adapter.identity)
    ]
    return [found for each in identities if each and (found := await run.bus.get(Artifact, identity=each))]


async def _earlier_result(run: Run) -> QuantizeResult | None:
    for number in range(run.number - 1, 0, -1):
        if (outcome := await run.get(Outcome, stage=run.stage, run=number)) and outcome.result:
            return QuantizeResult.model_validate(outcome.result)
    return None
