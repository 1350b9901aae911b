"""The quantize stage: takes the artifact if it is whole, waits if it is being made, and otherwise makes it in a job."""

import asyncio

from seatrial_common.contract.events import Outcome, StageName
from seatrial_common.contract.flow import Unblocked
from seatrial_common.contract.repos import is_folder, is_s3
from seatrial_common.contract.results import QuantizeResult
from seatrial_common.contract.submission import Submission
from seatrial_common.errors import PlatformError, SubmissionError
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.stages import turns
from seatrial_common.stages.run import Run
from seatrial_common.storage.folders import is_under_prefix
from seatrial_common.storage.store import Store
from seatrial_quantizer.preflight import survey as preflight
from seatrial_quantizer.preflight.survey import Survey
from seatrial_quantizer.request import QuantizeRequest
from seatrial_quantizer.settings import QuantizerSettings
from seatrial_quantizer.stages.records import Artifact, RunRef, SurveyRecord, compare_and_swap
from seatrial_quantizer.stages.specs import attempts_prefix, job_spec, quantize_request, quantizer_spec
from seatrial_quantizer.stages.verification import is_whole
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime, Workload
from seatrial_runtimes.progress import run_job
from seatrial_runtimes.specs import workload_of

_TRIES = 3
"""Few, since the worker waits out a longer absence of the Hub, and shows it."""


class Quantizer:
    def __init__(self, runtime: Runtime, budget: Budget, settings: QuantizerSettings) -> None:
        self._runtime = runtime
        self._budget = budget
        self._settings = settings
        self._store = Store(settings)

    async def admit(self, run: Run) -> RetryAfter | None:
        """A run that waits for its twin or for GPUs needs no slot."""
        artifact = await _artifact_of(run)
        if artifact is None or artifact.result or artifact.maker is None:
            return None
        return await self._budget.admit(run) if artifact.maker == _user(run) else await _behind_twin(run, artifact)

    async def quantize(self, run: Run) -> QuantizeResult | RetryAfter:
        if self._settings.mirror_org and run.submission.hf_token_secret == self._settings.mirror_token_secret:
            message = "That secret is the operator's, and can read everyone's mirrored models."
            raise SubmissionError("secret_reserved", message, "Name another in hf_token_secret.")
        if is_s3(repo := run.submission.model_repo) and not is_under_prefix(repo, self._settings.model_prefixes):
            message = f"{repo} is outside SEATRIAL_MODEL_PREFIXES."
            raise SubmissionError("outside_roots", message, "Copy the model under one of those prefixes.")
        order = quantize_request(run.submission, run.number, run.hardware, self._settings)
        me = _user(run)
        survey = await self._surveyed(run, order)
        while True:
            seen = await run.bus.get(Artifact, identity=survey.identity)
            if seen and seen.result and await self._is_whole(run, seen.result):
                if await compare_and_swap(run.bus, seen, seen.model_copy(update={"user": me})):
                    own = survey.model_dump(include={"reward_commit", "reward_bytes"})
                    own |= {"gated": self._settings.gated, "mirrored": self._settings.mirror_org is not None}
                    return seen.result.model_copy(update={**own, "reused": seen.maker != me})
            elif seen and not seen.result and (later := await _behind_twin(run, seen)):
                return later
            elif await compare_and_swap(run.bus, seen, claim := Artifact(identity=survey.identity, maker=me)):
                if later := await self._budget.admit(run):
                    return later
                result = await self._make(run, order, survey)
                await compare_and_swap(run.bus, claim, claim.model_copy(update={"result": result, "user": me}))

    async def clean_up(self, run: Run, _outcome: Outcome) -> None:
        """Removes the jobs, and every upload but the one that the record names."""
        if _outcome.result and _outcome.result.get("gated"):
            await _unblock_fidelity(run)
        job = workload_of(run.submission, run.number, run.stage)
        for each in (_preflight_job(run), job):
            await self._runtime.delete(each)
        await self._budget.release(job.owner)
        artifact = await _artifact_of(run)
        winner = artifact.result.artifact_uri if artifact and artifact.result else None
        attempts = attempts_prefix(run.submission, run.number, self._settings.s3_bucket)
        await asyncio.to_thread(self._store.remove, attempts, keep=winner)

    async def _make(self, run: Run, order: QuantizeRequest, survey: Survey) -> QuantizeResult:
        await self._budget.hold(run)
        await run.progress("Starting the job")
        pinned = order.model_copy(update={"revision": survey.commit, "content": survey.content})
        spec = quantizer_spec(run.submission, run.number, run.hardware.with_job_memory(survey.quantize_memory), pinned)
        async with turns.shared_turn(run):
            result = QuantizeResult.model_validate(await run_job(self._runtime, spec, run))
        if not await self._is_whole(run, result):
            await self._runtime.delete(workload_of(run.submission, run.number, run.stage))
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
            pins = {"revision": survey.commit, "content": survey.content} if survey else {}
            survey = await self._survey(run, order.model_copy(update=pins))
        return (
            await run.bus.append_once(SurveyRecord(submission_id=run.id, run=run.number, survey=survey))
        ).event.survey

    async def _survey(self, run: Run, order: QuantizeRequest) -> Survey:
        """Only a job can have a named secret, and reading a whole folder is too much work for a service."""
        await run.progress("Checking the repo")
        if not (run.submission.hf_token_secret or is_folder(order.source)):
            with run.span("preflight"):
                return await asyncio.to_thread(preflight.survey, order, _TRIES)
        spec = job_spec(run.submission, _preflight_job(run), run.hardware.for_light_job(), preflight.__name__, order)
        return Survey.model_validate(await run_job(self._runtime, spec, run))


async def _unblock_fidelity(run: Run) -> None:
    """A gate that was set after the run began still applies, though the run's flow defers the stage."""
    if StageName.FIDELITY in run.flow.blocked and (await run.status()).flow_seq is not None:
        await run.bus.append_once(Unblocked(submission_id=run.id, run=run.number, stage=StageName.FIDELITY))


def _user(run: Run) -> RunRef:
    return RunRef(submission_id=run.id, run=run.number)


def _preflight_job(run: Run) -> Workload:
    return workload_of(run.submission, run.number, run.stage).model_copy(update={"name": f"{run.name}-preflight"})


async def _artifact_of(run: Run) -> Artifact | None:
    known = await run.get(SurveyRecord)
    return await run.bus.get(Artifact, identity=known.survey.identity) if known else None


async def _behind_twin(run: Run, artifact: Artifact) -> RetryAfter | None:
    if artifact.maker is None or artifact.maker == _user(run) or await artifact.maker.has_ended(run.bus, run.stage):
        return None
    maker = await run.bus.get(Submission, submission_id=artifact.maker.submission_id)
    name = maker.submission_id if maker and maker.developer_uid == run.submission.developer_uid else "another run"
    await run.progress(f"Waiting for {name}, which makes the same artifact", waiting="twin")
    return RetryAfter(1)


async def _served_before(run: Run) -> Survey | None:
    for number in range(run.number - 1, 0, -1):
        outcome = await run.get(Outcome, stage=run.stage, run=number)
        if outcome and outcome.result and (known := await run.get(SurveyRecord, run=number)):
            return known.survey
    return None
