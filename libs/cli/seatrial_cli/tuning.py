"""Tries a submission's variants through the gateway, and submits the one that wins."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from seatrial import QuantizeResult, Status, SubmissionError
from seatrial._http import HttpClient
from seatrial.client import checked_id
from seatrial_cli.output import say
from seatrial_common.contract.base import Record
from seatrial_common.contract.events import StageName
from seatrial_common.contract.names import is_uploaded_token
from seatrial_common.contract.statistics import wilson
from seatrial_common.contract.submission import Created, Submission
from seatrial_common.stages.journal import NullJournal
from seatrial_evals.evaluation import Evaluation
from seatrial_evals.halving import Search, search
from seatrial_evals.rubric import RubricSettings
from seatrial_evals.space import Candidate
from seatrial_evals.suites import Suite
from seatrial_inference.openai import OpenAiClient


class Tried(Record):
    settings: Candidate
    passed: int
    cases: int
    interval: tuple[float, float]

    @classmethod
    def of(cls, settings: Candidate, passed: int, cases: int) -> "Tried":
        return cls(settings=settings, passed=passed, cases=cases, interval=wilson(passed, cases) if cases else (0, 1))


class TuneResult(Record):
    gain: bool
    """The winner beat the submission on the held-out cases by more than noise."""
    p_value: float
    winner: Tried
    baseline: Tried
    """These two are on the held-out cases."""
    candidates: list[Tried]
    """Their results during the search, best first."""
    requests: int
    grid_requests: int
    """The requests that running every candidate on every case would take."""
    submission_id: str | None = None
    """The winner's, if it was submitted."""

    @classmethod
    def of(cls, found: Search[Candidate], baseline: Candidate, cases: int) -> "TuneResult":
        return cls(
            gain=found.is_a_gain,
            p_value=found.p_value,
            winner=Tried.of(found.winner, sum(found.winner_marks), len(found.winner_marks)),
            baseline=Tried.of(baseline, sum(found.baseline_marks), len(found.baseline_marks)),
            candidates=[Tried.of(each.candidate, each.passed, each.cases) for each in found.standings],
            requests=found.requests,
            grid_requests=(len(found.standings) + 1) * cases,
        )


@dataclass(frozen=True)
class Original:
    """The submission that is being tuned."""

    submission: Submission
    weights: QuantizeResult | None
    """None for a hosted model."""
    is_private: bool

    @classmethod
    async def read(cls, client: HttpClient, submission_id: str) -> "Original":
        details = await client.call("GET", f"/models/{checked_id(submission_id)}?logs=false")
        if details["kind"] != "model":
            raise SubmissionError("not_a_model", f"{submission_id} is a blend.", "Tune one of its members.")
        if details["status"] != Status.DEPLOYED:
            raise SubmissionError("not_deployed", f"{submission_id} is {details['status']}.", "Tune a deployed model.")
        weights = details["stages"].get(StageName.QUANTIZE, {}).get("result")
        return cls(
            Submission.model_validate(details["submission"]),
            QuantizeResult.model_validate(weights) if weights else None,
            details["visibility"] == "private",
        )

    def body_for(self, candidate: Candidate) -> dict[str, Any]:
        """Return the submission of a candidate. It is pinned to the commits that the search ran on."""
        submission, weights = self.submission, self.weights
        left_out = {"request_id", "as_admin"} | ({"formatter"} - set(submission.explicit))
        if is_uploaded_token(submission.hf_token_secret):  # It was deleted after use.
            left_out.add("hf_token_secret")
        body = submission.model_dump(mode="json", include=Created.model_fields.keys() - left_out)
        params = submission.generation_params.model_dump(include=set(submission.explicit))
        body |= {
            "generation_params": params | candidate.sampling,
            "system_prompt": candidate.system_prompt,
            "visibility": "private" if self.is_private else None,
            "labels": submission.labels | {"tuned_from": submission.submission_id},
        }
        if weights is None:
            return body | {"model_repo": None, "hardware": None}
        body |= {"profile": weights.profile, "revision": weights.commit}
        if weights.adapter:
            body |= {"base_repo": weights.adapter.base_repo, "base_revision": weights.adapter.base_commit}
        elif candidate.adapter:
            body |= {"base_repo": submission.model_repo, "base_revision": weights.commit}
        return body | (
            {"model_repo": candidate.adapter, "revision": None, "subfolder": None} if candidate.adapter else {}
        )


@dataclass(frozen=True)
class Tuner:
    client: HttpClient
    original: Original
    suite: Suite
    rubric: RubricSettings

    async def run(self, challengers: Sequence[Candidate], seed: int) -> TuneResult:
        baseline = Candidate.of(self.original.submission)
        async with AsyncExitStack() as stack:
            adapters = dict.fromkeys(each.adapter for each in challengers if self._needs_own_model(each))
            temporary = {adapter: await stack.enter_async_context(self._deployed(adapter)) for adapter in adapters}

            async def trial(candidate: Candidate, numbers: Sequence[int]) -> list[bool]:
                own = temporary[candidate.adapter] if self._needs_own_model(candidate) else None
                return await self._marks(own or self.original.submission.submission_id, candidate, numbers)

            say(f"Searching among {len(challengers)} candidates")
            found = await search(baseline, challengers, len(self.suite.cases), trial, seed)
        return TuneResult.of(found, baseline, len(self.suite.cases))

    def _needs_own_model(self, candidate: Candidate) -> bool:
        """A request can set sampling and a system prompt. It cannot change the weights, or unset a system prompt."""
        return bool(candidate.adapter or (self.original.submission.system_prompt and not candidate.system_prompt))

    @asynccontextmanager
    async def _deployed(self, adapter: str | None) -> AsyncIterator[str]:
        """Deploy a private submission with this adapter and no system prompt, and tear it down afterwards."""
        bare = Candidate.of(self.original.submission).changed({"adapter": adapter, "system_prompt": None})
        temporary: dict[str, Any] = {"visibility": "private", "fidelity": False, "suites": [], "dedicated": False}
        submission_id = await self.client.submit(**self.original.body_for(bare) | temporary)
        try:
            say(f"Deploying {adapter or 'it without a system prompt'} as {submission_id}, for the search only")
            if reason := (await self.client.wait(submission_id)).reason:
                raise SubmissionError(reason.code, f"{submission_id}: {reason.message}", reason.remedy or "")
            yield submission_id
        finally:
            await self.client.request("teardown", submission_id)

    async def _marks(self, model: str, candidate: Candidate, numbers: Sequence[int]) -> list[bool]:
        cases = [self.suite.cases[number] for number in numbers]
        suite = self.suite.model_copy(update={"cases": cases, "system": self.suite.system or candidate.system_prompt})
        sampling = dict(candidate.sampling)
        temperature = sampling.pop("temperature", 0)
        async with OpenAiClient(self.client.url, model, self.client.key) as client:
            evaluation = Evaluation(
                suite,
                client,
                self.rubric,
                NullJournal(),
                _quiet,
                model_temperature=temperature,
                sampling=sampling,
            )
            result, _ = await evaluation.run()
        return [mark == "1" for mark in result.marks]


async def _quiet(_done: int, _total: int) -> None:
    """Report no progress, since one trial is brief."""
