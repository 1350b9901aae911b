"""The quantize stage: takes the artifact if it is whole, waits if it is being made, and otherwise makes it in a job."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from seatrial_common.contract.events import Outcome
from seatrial_common.contract.profiles import Profile
from seatrial_common.contract.repos import is_folder, is_s3
from seatrial_common.contract.results import AdapterResult, FidelityResult, QuantizeResult
from seatrial_common.contract.submission import Submission
from seatrial_common.errors import PlatformError, SubmissionError
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.queries.outcomes import has_ended
from seatrial_common.records.artifacts import Artifact, RunRef, Search, Survey, SurveyRecord
from seatrial_common.stages import turns
from seatrial_common.stages.run import Run
from seatrial_common.storage.folders import is_under_prefix
from seatrial_common.storage.store import Store
from seatrial_quantizer.adapters.repos import order_for_base
from seatrial_quantizer.preflight import memory
from seatrial_quantizer.preflight import survey as preflight
from seatrial_quantizer.preflight.survey import NeedsTorchError, pin_request
from seatrial_quantizer.request import QuantizeRequest
from seatrial_quantizer.settings import QuantizerSettings
from seatrial_quantizer.stages.fidelity import Fidelity, is_fidelity_gate
from seatrial_quantizer.stages.ownership import compare_and_swap
from seatrial_quantizer.stages.search import ProfileSearch
from seatrial_quantizer.stages.specs import attempts_prefix, job_spec, quantize_request, quantizer_spec
from seatrial_quantizer.stages.verification import is_whole
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import JobSpec, Runtime, Workload
from seatrial_runtimes.progress import run_job
from seatrial_runtimes.specs import workload_of

Made = QuantizeResult | RetryAfter

_TRIES = 3
"""Few, since the worker waits out a longer absence of the Hub, and shows it."""


class Quantizer:
    def __init__(self, runtime: Runtime, budget: Budget, settings: QuantizerSettings) -> None:
        self._runtime = runtime
        self._budget = budget
        self._settings = settings
        self._store = Store(settings)
        self._fidelity = Fidelity(runtime, budget, settings)

    async def admit(self, run: Run) -> RetryAfter | None:
        """A run that waits for its twin or for GPUs needs no slot."""
        surveys = await _surveys_of(run)
        artifact = await run.bus.get(Artifact, identity=surveys[-1].identity) if surveys else None
        if artifact is None or artifact.result or artifact.maker is None:
            return None
        return await self._budget.admit(run) if artifact.maker == _user(run) else await _behind_twin(run, artifact)

    async def quantize(self, run: Run) -> QuantizeResult | RetryAfter:
        if self._settings.mirror_org and run.submission.hf_token_secret == self._settings.mirror_token_secret:
            message = "That secret is the operator's, and can read everyone's mirrored models."
            raise SubmissionError("secret_reserved", message, "Name another in hf_token_secret.")
        for repo in filter(None, (run.submission.model_repo, run.submission.base_repo)):
            if is_s3(repo) and not is_under_prefix(repo, self._settings.model_prefixes):
                message = f"{repo} is outside SEATRIAL_MODEL_PREFIXES."
                raise SubmissionError("outside_roots", message, "Copy the model under one of those prefixes.")
        if (profile := run.submission.profile) != "auto":
            survey = await self._surveyed(run, self._order(run, profile))
            return await self._within_bounds(run, await self._in_profile(run, profile, survey), survey)
        if before := await _made_before(run):  # One id is one model, so a redeploy does not choose again.
            survey = await self._surveyed(run, self._order(run, before.profile))
            made = await self._within_bounds(run, await self._in_profile(run, before.profile, survey), survey)
            return made if isinstance(made, RetryAfter) else made.model_copy(update={"tried": before.tried})
        steps = partial(self._survey_in, run), partial(self._in_profile, run), partial(self._measure, run)
        return await ProfileSearch(run, *steps, self._fidelity.unmet_bounds, partial(self._clear_jobs, run)).result()

    async def _within_bounds(self, run: Run, made: Made, survey: Survey) -> Made:
        """Apply the operator's bounds on fidelity to a run that was accepted before they were declared as a gate."""
        if isinstance(made, RetryAfter) or not self._settings.gated or is_fidelity_gate(run):
            return made
        if isinstance(measured := await self._measure(run, made, survey), RetryAfter):
            return measured
        self._fidelity.refuse_if_beyond_bounds(measured, made)
        return made

    async def _survey_in(self, run: Run, profile: Profile, earlier: Survey | None) -> Survey:
        order = self._order(run, profile)
        return await self._survey(run, pin_request(order, earlier) if earlier else order)

    async def _measure(self, run: Run, made: QuantizeResult, survey: Survey) -> FidelityResult | RetryAfter:
        return await self._budget.admit(run) or await self._fidelity.of(run, made, survey, _side_job(run, "trial"))

    async def _clear_jobs(self, run: Run) -> None:
        may_have_measured = run.submission.profile == "auto" or self._settings.gated
        for role in ("preflight", "adapter", *(["trial"] if may_have_measured else [])):
            await self._runtime.delete(_side_job(run, role))
        await self._runtime.delete(workload_of(run.submission, run.number, run.stage))

    async def _in_profile(self, run: Run, profile: Profile, survey: Survey) -> Made:
        adapter = survey.adapter
        stored = None
        if adapter and adapter.identity:  # It comes first, since a fault of its own shows in seconds.
            stored = await self._obtain(run, adapter.identity, partial(self._store_adapter, run, survey))
        if isinstance(stored, RetryAfter):
            return stored
        result = await self._obtain(run, survey.identity, partial(self._make, run, survey, profile))
        if isinstance(result, RetryAfter):
            return result
        own = survey.model_dump(include={"commit", "reward_commit", "reward_bytes", "private"})
        own |= {"gated": self._settings.gated, "mirrored": self._settings.mirror_org is not None}
        if adapter:
            own["adapter"] = AdapterResult(**vars(adapter), uri=stored.artifact_uri if stored else None)
            own["notes"] = [*([] if run.submission.merge_adapter else adapter.notes), *result.notes]
        return result.model_copy(update=own)

    async def clean_up(self, run: Run, _outcome: Outcome) -> None:
        """Removes the jobs, and every upload but those that the records name."""
        await self._clear_jobs(run)
        await self._budget.release(workload_of(run.submission, run.number, run.stage).owner)
        winners = tuple(each.result.artifact_uri for each in await _artifacts_of(run) if each.result)
        attempts = attempts_prefix(run.submission, run.number, self._settings.s3_bucket)
        await asyncio.to_thread(self._store.remove, attempts, keep=winners)

    def _order(self, run: Run, profile: Profile | None = None) -> QuantizeRequest:
        return quantize_request(run.submission, run.number, run.hardware, self._settings, profile)

    async def _obtain(self, run: Run, identity: str, make: Callable[[], Awaitable[Made]]) -> Made:
        me = _user(run)
        while True:
            seen = await run.bus.get(Artifact, identity=identity)
            if seen and seen.result and await self._is_whole(run, seen.result):
                if await compare_and_swap(run.bus, seen, seen.model_copy(update={"user": me})):
                    return seen.result.model_copy(update={"reused": seen.maker != me})
            elif seen and not seen.result and (later := await _behind_twin(run, seen)):
                return later
            elif await compare_and_swap(run.bus, seen, claim := Artifact(identity=identity, maker=me)):
                if isinstance(result := await make(), RetryAfter):
                    return result
                await compare_and_swap(run.bus, claim, claim.model_copy(update={"result": result, "user": me}))

    async def _make(self, run: Run, survey: Survey, profile: Profile) -> Made:
        if later := await self._budget.admit(run):
            return later
        await self._budget.hold(run)
        await run.progress("Starting the job")
        order = pin_request(self._order(run, profile), survey)
        order = order_for_base(order) if survey.adapter and survey.adapter.identity else order
        spec = quantizer_spec(run.submission, run.number, run.hardware.with_job_memory(survey.quantize_memory), order)
        async with turns.shared_turn(run):
            return await self._in_job(run, spec)

    async def _store_adapter(self, run: Run, survey: Survey) -> Made:
        hardware = run.hardware.for_light_job().with_job_memory(memory.to_store_adapter(survey.adapter_bytes))
        order = pin_request(self._order(run), survey)
        spec = job_spec(run.submission, _side_job(run, "adapter"), hardware, "seatrial_quantizer.adapters.job", order)
        return await self._in_job(run, spec)

    async def _in_job(self, run: Run, spec: JobSpec) -> QuantizeResult:
        result = QuantizeResult.model_validate(await run_job(self._runtime, spec, run))
        if not await self._is_whole(run, result):
            await self._runtime.delete(Workload(kind="job", name=spec.name, owner=spec.owner))
            remedy = "Give the service and its jobs the same SEATRIAL_S3_* settings."
            raise PlatformError(
                "artifact_missing", f"The job wrote {result.artifact_uri}, which is gone or damaged.", remedy
            )
        return result

    async def _is_whole(self, run: Run, result: QuantizeResult) -> bool:
        return await is_whole(run.bus, self._store, result.artifact_uri)

    async def _surveyed(self, run: Run, order: QuantizeRequest) -> Survey:
        """One id is one model: a redeploy serves what the earlier runs served, even if the branch has moved."""
        if known := await run.get(SurveyRecord):
            return known.survey
        survey = await _served_before(run)
        artifact = await run.bus.get(Artifact, identity=survey.identity) if survey else None
        if not (survey and artifact and artifact.result and await self._is_whole(run, artifact.result)):
            survey = await self._survey(run, pin_request(order, survey) if survey else order)
        return (
            await run.bus.append_once(SurveyRecord(submission_id=run.id, run=run.number, survey=survey))
        ).event.survey

    async def _survey(self, run: Run, order: QuantizeRequest) -> Survey:
        """Only a job can have a named secret, and reading a whole folder is too much work for a service."""
        await run.progress("Checking the repo")
        if not (run.submission.hf_token_secret or is_folder(order.source) or is_folder(order.base_repo or "")):
            with suppress(NeedsTorchError), run.span("preflight"):
                return await asyncio.to_thread(preflight.survey, order, _TRIES)
        job = _side_job(run, "preflight")
        spec = job_spec(run.submission, job, run.hardware.for_light_job(), "seatrial_quantizer.preflight.job", order)
        return Survey.model_validate(await run_job(self._runtime, spec, run))


def _user(run: Run) -> RunRef:
    return RunRef(submission_id=run.id, run=run.number)


def _side_job(run: Run, role: str) -> Workload:
    return workload_of(run.submission, run.number, run.stage).model_copy(update={"name": f"{run.name}-{role}"})


async def _surveys_of(run: Run) -> list[Survey]:
    """Under `auto`, one for each profile so far."""
    if run.submission.profile == "auto" and (search := await run.get(Search)):
        return list(search.surveys.values())
    return [known.survey] if (known := await run.get(SurveyRecord)) else []


async def _artifacts_of(run: Run) -> list[Artifact]:
    """Those that `auto` passed over too: another run may have taken one."""
    identities = [name for it in await _surveys_of(run) for name in (it.identity, it.adapter and it.adapter.identity)]
    return [found for each in identities if each and (found := await run.bus.get(Artifact, identity=each))]


async def _behind_twin(run: Run, artifact: Artifact) -> RetryAfter | None:
    maker = artifact.maker
    if maker is None or maker == _user(run) or await has_ended(run.bus, run.stage, maker.submission_id, maker.run):
        return None
    submission = await run.bus.get(Submission, submission_id=maker.submission_id)
    name = (
        maker.submission_id
        if submission and submission.developer_uid == run.submission.developer_uid
        else "another run"
    )
    await run.progress(f"Waiting for {name}, which makes the same artifact", waiting="twin")
    return RetryAfter(1)


async def _served_before(run: Run) -> Survey | None:
    for number in range(run.number - 1, 0, -1):
        outcome = await run.get(Outcome, stage=run.stage, run=number)
        if outcome and outcome.result and (known := await run.get(SurveyRecord, run=number)):
            return known.survey
    return None


async def _made_before(run: Run) -> QuantizeResult | None:
    for number in range(run.number - 1, 0, -1):
        if (outcome := await run.get(Outcome, stage=run.stage, run=number)) and outcome.result:
            return QuantizeResult.model_validate(outcome.result)
    return None
