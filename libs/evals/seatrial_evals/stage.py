"""The `evaluate` stage. It is declared through the public SDK, as a user's own stage would be."""

import asyncio
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import seatrial
from seatrial import Failed, FinalError, QuantizeResult, RetryAfter, Run, Stage, Status, SubmissionError
from seatrial_common.contract.aliases import is_alias_name
from seatrial_common.contract.events import Rerun
from seatrial_common.contract.feedback_log import request_id_in
from seatrial_common.contract.repos import is_s3
from seatrial_common.contract.suites import EVALUATE, CaseResult, EvaluateResult, SuitePolicy, SuiteResult, suites_for
from seatrial_common.errors import as_seatrial_error
from seatrial_common.queries.outcomes import current_outcome
from seatrial_common.queries.policy import with_policy
from seatrial_common.queries.served_models import served_reports
from seatrial_common.settings import HardwareSettings, SuitesSettings
from seatrial_common.storage.store import Store
from seatrial_evals.evaluation import Evaluation, first_within, held_to_gates, truncated
from seatrial_evals.rubric import RubricSettings, charged_judge
from seatrial_evals.suites import Suite, load_suite
from seatrial_inference.openai import OpenAiClient

_TIMEOUT = 4 * 3600
_SHOWN_BYTES = 96 * 1024
"""The limit on the size of the failing cases in the stage's result, over all suites."""
_SHOWN_CHARACTERS = 400


def evaluate_stage(
    settings: SuitesSettings,
    rubrics: RubricSettings,
    store: Store,
    gate: bool,
    slots: int = 2,
    exempt: str | None = None,
    worker: HardwareSettings | None = None,
) -> Stage:
    """Declare the stage. As a gate, it runs all suites before `deployed`. It reads the policy anew for each run.

    The variable's local suites are loaded here, so that an invalid file is reported when the service starts.
    """
    for policy in settings.suites.values():
        if not is_s3(policy.file) and load_suite(policy.file).has_rubrics and rubrics.rubric_url is None:
            raise FinalError(
                "no_rubric_judge", f"{policy.file} has rubrics, and no judge is set.", "Set SEATRIAL_RUBRIC_URL."
            )
    declare = seatrial.stage(EVALUATE, after="stress-check", gate=gate, deferred=True, slots=slots, timeout=_TIMEOUT)
    return declare(_Evaluator(settings, rubrics, store, exempt, worker or HardwareSettings()).evaluate)


@dataclass(frozen=True)
class _Evaluator:
    settings: SuitesSettings
    rubrics: RubricSettings
    store: Store
    exempt: str | None
    worker: HardwareSettings

    async def evaluate(self, run: Run) -> EvaluateResult | Failed | RetryAfter:
        registered = (await with_policy(run.bus, self.settings)).suites
        named, earlier = await _rerun_of(run)
        chosen = named or [*run.submission.suites, *(registered.keys() & {*earlier.suites, *earlier.errors})]
        wanted = {name: policy for name, policy in suites_for(chosen, registered).items() if name in named or not named}
        results = dict[str, SuiteResult]()
        errors = dict.fromkeys(set(chosen) - registered.keys(), "It is no longer registered.")
        for name, policy in ({} if run.id == self.exempt else wanted).items():
            try:
                result = await self._run_suite(run, name, policy)
            except Exception as cause:
                fault = as_seatrial_error(cause)
                if policy.is_gate or not (isinstance(fault, FinalError) or fault.code == "rubric_judge_failed"):
                    raise
                errors[name] = fault.message
                continue
            if isinstance(result, RetryAfter):
                return result
            results[name] = result
        kept = await self._whole_report(earlier) if named else EvaluateResult()
        errors = {name: cause for name, cause in (kept.errors | errors).items() if name not in results}
        found = await self._store_report(run, EvaluateResult(suites=kept.suites | results, errors=errors))
        if refusals := [f"In {name}, {each.gate}." for name, each in results.items() if each.refused]:
            remedy = f"Read its failing cases in `seatrial status {run.id}`, and submit a better model."
            return Failed(SubmissionError("evaluation_failed", " ".join(refusals), remedy), found)
        return found

    async def _run_suite(self, run: Run, name: str, policy: SuitePolicy) -> SuiteResult | RetryAfter:
        suite = await asyncio.to_thread(load_suite, policy.file)
        if isinstance(baselines := await _baselines(run, name, suite, policy.no_worse_than), RetryAfter):
            return baselines
        assert run.endpoint is not None
        with run.span(f"suite {name}"), ExitStack() as stack:
            needs_tokenizer = suite.tasks and not run.submission.provider  # A provider gives out none.
            tokenizer = stack.enter_context(tempfile.TemporaryDirectory()) if needs_tokenizer else None
            if tokenizer:
                await asyncio.to_thread(self._fetch_tokenizer, await run.result(QuantizeResult), Path(tokenizer))
            async with OpenAiClient(run.endpoint, run.id, run.token) as client:
                steps = partial(run.progress, f"Running {name}"), partial(seatrial.take_turn, run)
                judge = partial(charged_judge, run.bus, self.worker, run.submission.developer_uid)
                evaluation = Evaluation(
                    suite, client, self.rubrics, run, *steps, tokenizer, _explicit_temperature(run), find_judge=judge
                )
                result, _ = await evaluation.run()
        if policy.no_worse_than and not baselines:
            note = f"It was compared with nothing: {policy.no_worse_than} is this very model, or no alias yet."
            result = result.model_copy(update={"notes": [*result.notes, note]})
        return held_to_gates(result, policy.floor, *baselines)

    def _fetch_tokenizer(self, quantized: QuantizeResult, folder: Path) -> None:
        """Download the artifact's tokenizer, which the quantizer has checked and which holds no code."""
        for uri in self.store.find(quantized.artifact_uri):
            if not uri.endswith(".safetensors"):
                self.store.download(uri, folder / uri.rpartition("/")[2])

    async def _whole_report(self, result: EvaluateResult) -> EvaluateResult:
        """Return the report behind a result, or the result itself if the bucket no longer has it."""
        report = await asyncio.to_thread(self.store.get, result.report_uri) if result.report_uri else None
        return EvaluateResult.model_validate_json(report) if report else result

    async def _store_report(self, run: Run, full: EvaluateResult) -> EvaluateResult:
        """Upload the full report to the bucket, and return a result that is small enough for an event."""
        if not full.suites:
            return full
        uri = self.store.uri(f"evaluations/{run.name}-{run.submission.uid}/{run.take or 0}/report.json")
        await asyncio.to_thread(self.store.ensure_bucket, uri)
        await asyncio.to_thread(self.store.put, uri, full.model_dump_json(indent=2).encode())
        shown = {}
        for name, result in full.suites.items():
            failures = list(map(_as_shown, result.failures))
            shown[name] = result.model_copy(
                update={"failures": first_within(failures, _SHOWN_BYTES // len(full.suites))}
            )
        return full.model_copy(update={"suites": shown, "report_uri": uri})


def _as_shown(case: CaseResult) -> CaseResult:
    """Return a failure for the stage's result. That is kept for ever, so it must not quote a user's request."""
    return case.without_text("only in the report") if request_id_in(case.id) else truncated(case, _SHOWN_CHARACTERS)


async def _rerun_of(run: Run) -> tuple[list[str], EvaluateResult]:
    """Return the suites that a rerun names, and the result that it replaces. A first evaluation has neither."""
    if not run.take:
        return [], EvaluateResult()
    rerun = await run.bus.get(Rerun, stage=EVALUATE, submission_id=run.id, run=run.number)
    earlier = await current_outcome(run.bus, EVALUATE, run.id, run.number)
    return rerun.suites if rerun else [], EvaluateResult.model_validate((earlier and earlier.event.result) or {})


def _explicit_temperature(run: Run) -> float | None:
    return run.submission.generation_params.temperature if "temperature" in run.submission.explicit else None


async def _baselines(
    run: Run, name: str, suite: Suite, no_worse_than: str | None
) -> list[tuple[str, SuiteResult]] | RetryAfter:
    """Return the id and result of each model that the run must be no worse than. A blend has one for each member.

    There is none if the suite has no such gate, its alias does not exist yet, or the run is part of the baseline.
    """
    if no_worse_than is None:
        return []
    reports = {report.status.submission_id: report for report, _ in await served_reports(run.bus, no_worse_than)}
    if not reports and not is_alias_name(no_worse_than):
        message = f"The baseline of {name}, {no_worse_than}, does not exist."
        raise FinalError("no_baseline", message, "An operator must change no_worse_than. Then redeploy.")
    if run.id in reports:
        return []
    baselines = []
    for other, report in reports.items():
        outcome = report.outcomes.get(EVALUATE)
        known = EvaluateResult.model_validate((outcome and outcome.result) or {}).suites.get(name)
        if known and known.version == suite.version:
            baselines.append((other, known))
        elif report.status.status is Status.PENDING and outcome is None:
            await run.progress(f"Waiting for the baseline of {name} to be evaluated", waiting="baseline")
            return RetryAfter(5)
        else:
            message = f"The baseline of {name}, {other}, has no result for the suite as it is now."
            remedy = f"An operator must run `seatrial rerun {other} {EVALUATE}`, or change no_worse_than."
            raise FinalError("no_baseline", message, f"{remedy} Then redeploy.")
    return baselines
