"""Runs the preflight for the quantize stage, and records its result."""

import asyncio
from contextlib import suppress

from seatrial_common.contract.events import Outcome
from seatrial_common.contract.profiles import Profile
from seatrial_common.contract.repos import is_folder, is_on_the_hub, is_s3
from seatrial_common.contract.submission import Submission
from seatrial_common.errors import SubmissionError
from seatrial_common.records.artifacts import (
    Artifact,
    PreflightRecord,
    PreflightResult,
)
from seatrial_common.stages import cores
from seatrial_common.stages.run import Run
from seatrial_common.storage.folders import is_under_prefix
from seatrial_common.storage.store import Store
from seatrial_quantizer.preflight.checks import NeedsTorchError, check_reward, pin_request, run_preflight
from seatrial_quantizer.request import QuantizeRequest
from seatrial_quantizer.settings import QuantizerSettings
from seatrial_quantizer.stages.specs import (
    ARTIFACTS,
    job_spec,
    quantize_request,
    side_job,
)
from seatrial_quantizer.stages.verification import is_intact
from seatrial_runtimes.port import Runtime
from seatrial_runtimes.progress import run_job

_HUB_REFUSALS = ("repo_not_found", "repo_gated")
_TRIES = 3
"""The tries for each Hub request. They are few, since the worker waits out a longer outage and reports it."""


def refuse_forbidden_source(submission: Submission, settings: QuantizerSettings) -> None:
    """Raise if a submission names a secret or an S3 prefix that is not meant for it."""
    if settings.mirror_org and submission.hf_token_secret == settings.mirror_token_secret:
        message = "That secret is the operator's, and can read everyone's mirrored models."
        raise SubmissionError("secret_reserved", message, "Name another in hf_token_secret.")
    for repo in filter(None, (submission.model_repo, submission.base_repo)):
        if is_s3(repo) and not is_under_prefix(repo, settings.model_prefixes):
            message = f"{repo} is outside SEATRIAL_MODEL_PREFIXES."
            raise SubmissionError("outside_roots", message, "Copy the model under one of those prefixes.")
    artifacts = f"s3://{settings.s3_bucket}/{ARTIFACTS}"  # It holds every developer's private weights.
    places = (f"{submission.model_repo}/{submission.subfolder or ''}/", f"{submission.base_repo}/")
    if submission.is_from_a_developer and any(place.startswith(artifacts) for place in places):
        message = f"Only an admin may submit a model from {artifacts}."
        raise SubmissionError("outside_roots", message, "Submit the repo that the artifact was made from.")


class Preflight:
    def __init__(self, runtime: Runtime, store: Store, settings: QuantizerSettings) -> None:
        self._runtime = runtime
        self._store = store
        self._settings = settings

    async def recorded(self, run: Run, profile: Profile) -> PreflightResult:
        """Return the run's preflight result, and record it on first use.

        A redeploy keeps the commit that earlier runs served, even if the branch has moved.
        """
        if record := await run.get(PreflightRecord):
            return record.survey
        preflight = await _earlier_preflight(run)
        artifact = await run.bus.get(Artifact, identity=preflight.identity) if preflight else None
        made = artifact.result if artifact else None
        if not (preflight and made and await is_intact(run.bus, self._store, made.artifact_uri)):
            preflight = await self.check(run, profile, preflight)
        elif (request := self.request(run, profile, preflight)).token_repos is not None and preflight.reward_commit:
            # The predictor downloads the reward model again, now with the operator's token.
            await asyncio.to_thread(check_reward, request, _TRIES)
        record = PreflightRecord(submission_id=run.id, run=run.number, survey=preflight)
        return (await run.bus.append_once(record)).event.survey

    async def check(self, run: Run, profile: Profile, earlier: PreflightResult | None) -> PreflightResult:
        """Run the preflight, on the files that an earlier result has pinned if there is one."""
        request = self.request(run, profile, earlier)
        await run.progress("Checking the repo")
        try:
            return await self._execute(run, request)
        except SubmissionError as error:
            if request.token_repos is not None and is_on_the_hub(request.source) and error.code in _HUB_REFUSALS:
                error.remedy = f"{error.remedy} Or ask the operator to allow it in SEATRIAL_HF_TOKEN_REPOS."
            raise

    def request(self, run: Run, profile: Profile | None, pinned_by: PreflightResult | None) -> QuantizeRequest:
        request = quantize_request(run.submission, run.number, run.hardware, self._settings, profile)
        return pin_request(request, pinned_by) if pinned_by else request

    async def _execute(self, run: Run, request: QuantizeRequest) -> PreflightResult:
        """Run it in this process, or in a job if it needs a named secret, torch, or a whole folder read."""
        if not (run.submission.hf_token_secret or is_folder(request.source) or is_folder(request.base_repo or "")):
            with suppress(NeedsTorchError), run.span("preflight"):
                return await asyncio.to_thread(run_preflight, request, _TRIES)
        job = side_job(run, "preflight")
        spec = job_spec(run.submission, job, run.hardware.for_light_job(), "seatrial_quantizer.preflight.job", request)
        async with cores.shared_lease(run):
            return PreflightResult.model_validate(await run_job(self._runtime, spec, run))


async def _earlier_preflight(run: Run) -> PreflightResult | None:
    """Return the preflight result of the submission's last run that made or reused an artifact."""
    for number in range(run.number - 1, 0, -1):
        outcome = await run.get(Outcome, stage=run.stage, run=number)
        if outcome and outcome.result and (record := await run.get(PreflightRecord, run=number)):
            return record.survey
    return None
