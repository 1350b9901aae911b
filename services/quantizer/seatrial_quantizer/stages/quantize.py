"""The quantize stage: reuses an intact artifact, waits for one that is being made, or else makes it in a job."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from seatrial_common.contract.events import Outcome
from seatrial_common.contract.profiles import Profile
from seatrial_common.contract.repos import is_folder, is_on_the_hub, is_s3
from seatrial_common.contract.results import AdapterResult, FidelityResult, QuantizeResult
from seatrial_common.contract.submission import Submission
from seatrial_common.errors import PlatformError, SubmissionError
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.queries.outcomes import has_ended
from seatrial_common.records.artifacts import (
    Artifact,
    PreflightRecord,
    PreflightResult,
    ProfileSearchState,
    RunRef,
    SourceCheck,
)
from seatrial_common.stages import cores
from seatrial_common.stages.run import Run
from seatrial_common.storage.folders import is_under_prefix
from seatrial_common.storage.store import Store
from seatrial_quantizer.adapters.repos import request_for_base
from seatrial_quantizer.preflight import memory
from seatrial_quantizer.preflight.checks import NeedsTorchError, check_reward, pin_request, run_preflight
from seatrial_quantizer.request import QuantizeRequest
from seatrial_quantizer.settings import QuantizerSettings
from seatrial_quantizer.stages.fidelity import Fidelity, is_fidelity_gate
from seatrial_quantizer.stages.ownership import compare_and_swap
from seatrial_quantizer.stages.search import ProfileSearch
from seatrial_quantizer.stages.specs import ARTIFACTS, attempts_prefix, job_spec, quantize_request, quantizer_spec
from seatrial_quantizer.stages.verification import is_intact
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import JobSpec, Runtime, Workload
from seatrial_runtimes.progress import run_job
from seatrial_runtimes.shares import job_share
from seatrial_runtimes.specs import workload_of

ResultOrRetry = QuantizeResult | RetryAfter

_HUB_REFUSALS = ("repo_not_found", "repo_gated")
_TRIES = 3
"""The tries for each Hub request. They are few, since the worker waits out a longer outage and reports it."""


class Quantizer:
    def __init__(self, runtime: Runtime, budget: Budget, settings: QuantizerSettings) -> None:
        self._runtime = runtime
        self._budget = budget
        self._settings = settings
        self._store = Store(settings)
        self._fidelity = Fidelity(runtime, budget, settings)

    async def admit(self, run: Run) -> RetryAfter | None:
        """Wait, without taking a slot, for GPUs or for another run that is making the same artifact."""
        preflights = await _preflights_of(run)
        artifact = await run.bus.get(Artifact, identity=preflights[-1].identity) if preflights else None
        if artifact is None or artifact.result or artifact.maker is None:
            return None
        if artifact.maker != _run_ref(run):
            return await _wait_for_maker(run, artifact)
        return await self._budget.admit(run, share=job_share(preflights[-1], run.hardware, self._settings))

    async def quantize(self, run: Run) -> QuantizeResult | RetryAfter:
        if self._settings.mirror_org and run.submission.hf_token_secret == self._settings.mirror_token_secret:
            message = "That secret is the operator's, and can read everyone's mirrored models."
            raise SubmissionError("secret_reserved", message, "Name another in hf_token_secret.")
        for repo in filter(None, (run.submission.model_repo, run.submission.base_repo)):
            if is_s3(repo) and not is_under_prefix(repo, self._settings.model_prefixes):
                message = f"{repo} is outside SEATRIAL_MODEL_PREFIXES."
                raise SubmissionError("outside_roots", message, "Copy the model under one of those prefixes.")
        if run.submission.is_from_a_developer:
            self._refuse_stored_artifacts(run.submission)
        if (profile := run.submission.profile) != "auto":
            preflight = await self._recorded_preflight(run, self._request(run, profile))
            return await self._enforce_bounds(run, await self._obtain_profile(run, profile, preflight), preflight)
        if before := await _earlier_result(run):  # One id is one model, so a redeploy does not choose again.
            preflight = await self._recorded_preflight(run, self._request(run, before.profile))
            result = await self._enforce_bounds(
                run, await self._obtain_profile(run, before.profile, preflight), preflight
            )
            return result if isinstance(result, RetryAfter) else result.model_copy(update={"tried": before.tried})
        steps = partial(self._preflight_profile, run), partial(self._obtain_profile, run), partial(self._measure, run)
        return await ProfileSearch(run, *steps, self._fidelity.unmet_bounds, partial(self._clear_jobs, run)).result()

    def _refuse_stored_artifacts(self, submission: Submission) -> None:
        """Refuse a source in the platform's own store of artifacts, which holds every developer's private weights."""
        artifacts = f"s3://{self._settings.s3_bucket}/{ARTIFACTS}"
        for place in (f"{submission.model_repo}/{submission.subfolder or ''}/", f"{submission.base_repo}/"):
            if place.startswith(artifacts):
                message = f"Only an admin may submit a model from {artifacts}."
                raise SubmissionError("outside_roots", message, "Submit the repo that the artifact was made from.")

    async def _enforce_bounds(self, run: Run, result: ResultOrRetry, preflight: PreflightResult) -> ResultOrRetry:
        """Apply the operator's bounds on fidelity to a run that was accepted before they were declared as a gate."""
        if isinstance(result, RetryAfter) or not self._settings.gated or is_fidelity_gate(run):
            return result
        if isinstance(measured := await self._measure(run, result, preflight), RetryAfter):
            return measured
        self._fidelity.refuse_if_beyond_bounds(measured, result)
        return result

    async def _preflight_profile(self, run: Run, profile: Profile, earlier: PreflightResult | None) -> PreflightResult:
        request = self._request(run, profile)
        return await self._preflight(run, pin_request(request, earlier) if earlier else request)

    async def _measure(
        self, run: Run, result: QuantizeResult, preflight: PreflightResult
    ) -> FidelityResult | RetryAfter:
        return await self._fidelity.claim_gpus(run, result, preflight) or await self._fidelity.get_or_measure(
            run, result, preflight, _side_job(run, "trial")
        )

    async def _clear_jobs(self, run: Run) -> None:
        may_have_measured = run.submission.profile == "auto" or self._settings.gated
        for role in ("preflight", "adapter", *(["trial"] if may_have_measured else [])):
            await self._runtime.delete(_side_job(run, role))
        await self._runtime.delete(workload_of(run.submission, run.number, run.stage))

    async def _obtain_profile(self, run: Run, profile: Profile, preflight: PreflightResult) -> ResultOrRetry:
        """Reuse or make the artifact in one profile, along with any adapter that is served unmerged."""
        if preflight.public is not None:
            check = SourceCheck(submission_id=run.id, public=preflight.public)
            await run.bus.update(SourceCheck, lambda last: None if last == check else check, submission_id=run.id)
        adapter = preflight.adapter
        stored = None
        if adapter and adapter.identity:  # It comes first, since a fault of its own shows in seconds.
            stored = await self._obtain(run, adapter.identity, partial(self._store_adapter, run, preflight))
        if isinstance(stored, RetryAfter):
            return stored
        result = await self._obtain(run, preflight.identity, partial(self._make, run, preflight, profile))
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

    def _request(self, run: Run, profile: Profile | None = None) -> QuantizeRequest:
        return quantize_request(run.submission, run.number, run.hardware, self._settings, profile)

    async def _obtain(self, run: Run, identity: str, make: Callable[[], Awaitable[ResultOrRetry]]) -> ResultOrRetry:
        """Reuse the artifact with this identity, wait for the run that is making it, or claim it and call `make`."""
        this_run = _run_ref(run)
        while True:
            artifact = await run.bus.get(Artifact, identity=identity)
            if artifact and artifact.result and await self._is_intact(run, artifact.result):
                if await compare_and_swap(run.bus, artifact, artifact.model_copy(update={"user": this_run})):
                    return artifact.result.model_copy(update={"reused": artifact.maker != this_run})
            elif artifact and not artifact.result and (retry := await _wait_for_maker(run, artifact)):
                return retry
            elif await compare_and_swap(run.bus, artifact, claim := Artifact(identity=identity, maker=this_run)):
                if isinstance(result := await make(), RetryAfter):
                    return result
                await compare_and_swap(run.bus, claim, claim.model_copy(update={"result": result, "user": this_run}))

    async def _make(self, run: Run, preflight: PreflightResult, profile: Profile) -> ResultOrRetry:
        share = job_share(preflight, run.hardware, self._settings)
        if retry := await self._budget.admit(run, share=share):
            return retry
        await self._budget.hold(run, share=share)
        await run.progress("Starting the job")
        request = pin_request(self._request(run, profile), preflight)
        request = request_for_base(request) if preflight.adapter and preflight.adapter.identity else request
        spec = quantizer_spec(
            run.submission, run.number, run.hardware.with_job_memory(preflight.quantize_memory), request
        )
        return await self._run_job(run, replace(spec, gpu_share=share))

    async def _store_adapter(self, run: Run, preflight: PreflightResult) -> ResultOrRetry:
        hardware = run.hardware.for_light_job().with_job_memory(memory.adapter_job_bytes(preflight.adapter_bytes))
        request = pin_request(self._request(run), preflight)
        spec = job_spec(run.submission, _side_job(run, "adapter"), hardware, "seatrial_quantizer.adapters.job", request)
        return await self._run_job(run, spec)

    async def _run_job(self, run: Run, spec: JobSpec) -> QuantizeResult:
        async with cores.shared_lease(run):
            result = QuantizeResult.model_validate(await run_job(self._runtime, spec, run))
        if not await self._is_intact(run, result):
            await self._runtime.delete(Workload(kind="job", name=spec.name, owner=spec.owner))
            remedy = "Give the service and its jobs the same SEATRIAL_S3_* settings."
            raise PlatformError(
                "artifact_missing", f"The job wrote {result.artifact_uri}, which is gone or damaged.", remedy
            )
        return result

    async def _is_intact(self, run: Run, result: QuantizeResult) -> bool:
        return await is_intact(run.bus, self._store, result.artifact_uri)

    async def _recorded_preflight(self, run: Run, request: QuantizeRequest) -> PreflightResult:
        """Return the run's preflight result, and record it on first use.

        A redeploy keeps the commit that earlier runs served, even if the branch has moved.
        """
        if record := await run.get(PreflightRecord):
            return record.survey
        preflight = await _earlier_preflight(run)
        artifact = await run.bus.get(Artifact, identity=preflight.identity) if preflight else None
        if not (preflight and artifact and artifact.result and await self._is_intact(run, artifact.result)):
            preflight = await self._preflight(run, pin_request(request, preflight) if preflight else request)
        elif (pinned := pin_request(request, preflight)).token_repos is not None and preflight.reward_commit:
            # The predictor downloads the reward model again, now with the operator's token.
            await asyncio.to_thread(check_reward, pinned, _TRIES)
        return (
            await run.bus.append_once(PreflightRecord(submission_id=run.id, run=run.number, survey=preflight))
        ).event.survey

    async def _preflight(self, run: Run, request: QuantizeRequest) -> PreflightResult:
        """Run the preflight in this process, or in a job if it needs a named secret, torch, or a whole folder read."""
        await run.progress("Checking the repo")
        with _suggesting_the_operators_token(request):
            return await self._run_preflight(run, request)

    async def _run_preflight(self, run: Run, request: QuantizeRequest) -> PreflightResult:
        if not (run.submission.hf_token_secret or is_folder(request.source) or is_folder(request.base_repo or "")):
            with suppress(NeedsTorchError), run.span("preflight"):
                return await asyncio.to_thread(run_preflight, request, _TRIES)
        job = _side_job(run, "preflight")
        spec = job_spec(run.submission, job, run.hardware.for_light_job(), "seatrial_quantizer.preflight.job", request)
        async with cores.shared_lease(run):
            return PreflightResult.model_validate(await run_job(self._runtime, spec, run))


@contextmanager
def _suggesting_the_operators_token(request: QuantizeRequest) -> Iterator[None]:
    """Add to the remedy of a refusal by the Hub that the operator's token could be allowed for the repo."""
    try:
        yield
    except SubmissionError as error:
        if request.token_repos is not None and is_on_the_hub(request.source) and error.code in _HUB_REFUSALS:
            error.remedy = f"{error.remedy} Or ask the operator to allow it in SEATRIAL_HF_TOKEN_REPOS."
        raise


def _run_ref(run: Run) -> RunRef:
    return RunRef(submission_id=run.id, run=run.number)


def _side_job(run: Run, role: str) -> Workload:
    return workload_of(run.submission, run.number, run.stage).model_copy(update={"name": f"{run.name}-{role}"})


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


async def _wait_for_maker(run: Run, artifact: Artifact) -> RetryAfter | None:
    """Report that the run waits, and return a delay, if another run is still making the artifact."""
    maker = artifact.maker
    if maker is None or maker == _run_ref(run) or await has_ended(run.bus, run.stage, maker.submission_id, maker.run):
        return None
    submission = await run.bus.get(Submission, submission_id=maker.submission_id)
    name = (
        maker.submission_id
        if submission and submission.developer_uid == run.submission.developer_uid
        else "another run"
    )
    await run.progress(f"Waiting for {name}, which makes the same artifact", waiting="twin")
    return RetryAfter(1)


async def _earlier_preflight(run: Run) -> PreflightResult | None:
    """Return the preflight result of the submission's last run that made or reused an artifact."""
    for number in range(run.number - 1, 0, -1):
        outcome = await run.get(Outcome, stage=run.stage, run=number)
        if outcome and outcome.result and (record := await run.get(PreflightRecord, run=number)):
            return record.survey
    return None


async def _earlier_result(run: Run) -> QuantizeResult | None:
    for number in range(run.number - 1, 0, -1):
        if (outcome := await run.get(Outcome, stage=run.stage, run=number)) and outcome.result:
            return QuantizeResult.model_validate(outcome.result)
    return None
