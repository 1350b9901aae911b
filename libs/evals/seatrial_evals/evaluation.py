"""Puts a suite's cases to a model, a wave at a time, and holds the result to any gate."""

import asyncio
import unicodedata
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from dataclasses import dataclass
from functools import partial

from seatrial import FinalError
from seatrial_common.contract.base import Record
from seatrial_common.contract.statistics import wilson
from seatrial_common.contract.suites import CaseResult, SuiteResult
from seatrial_common.stages.journal import Journal
from seatrial_evals.cases import Case
from seatrial_evals.harness import run_task
from seatrial_evals.rubric import RubricSettings, fault_by_rubric, rubric_judge
from seatrial_evals.suites import MAX_CASES, Suite
from seatrial_inference.load import require_reachable
from seatrial_inference.openai import OpenAiClient
from seatrial_inference.predict import Exchange

_KEPT_CHARACTERS = 20_000
"""Of a prompt, a reply or a fault, so that a case fits in a message."""
_SAVED_BYTES = 700_000
_BUSY_TRIES = 6


class _Task(Record):
    """What is saved of a task: every mark, and as many of its failures as fit in a message."""

    ids: list[str]
    marks: str
    failures: list[CaseResult]


@dataclass(frozen=True)
class Evaluation:
    suite: Suite
    client: OpenAiClient
    rubrics: RubricSettings
    journal: Journal
    on_progress: Callable[[int, int], Awaitable[None]]
    turn: Callable[[], AbstractAsyncContextManager[None]] = nullcontext
    tokenizer: str | None = None

    async def run(self) -> tuple[SuiteResult, list[CaseResult]]:
        """The result with all of its failures, and every case."""
        cases = await (self._tasks() if self.suite.tasks else self._cases())
        passed = sum(case.fault is None for case in cases)
        result = SuiteResult(
            version=self.suite.version,
            cases=len(cases),
            passed=passed,
            score=passed / len(cases),
            interval=wilson(passed, len(cases)),
            marks=_marks(cases),
            failures=[case for case in cases if case.fault],
            notes=self.suite.notes,
        )
        return result, cases

    async def _cases(self) -> list[CaseResult]:
        suite = self.suite
        version = suite.version
        results = list[CaseResult]()
        async with AsyncExitStack() as opened:
            judge = await opened.enter_async_context(rubric_judge(self.rubrics)) if suite.has_rubrics else None
            while wave := suite.cases[len(results) : len(results) + suite.concurrency]:
                await self.on_progress(len(results), len(suite.cases))
                async with self.turn(), asyncio.TaskGroup() as tasks:
                    works = [partial(self._ask, at, case, judge) for at, case in enumerate(wave, len(results))]
                    once = (self.journal.once(f"{version} {work.args[0]}", CaseResult, work) for work in works)
                    asked = [tasks.create_task(each) for each in once]
                results += [each.result() for each in asked]
        return results

    async def _ask(self, number: int, case: Case, judge: OpenAiClient | None) -> CaseResult:
        exchange = await self._exchange(case)
        said = exchange.response.predictions[0] if exchange.response else ""
        reply = unicodedata.normalize("NFC", said).replace("\xa0", " ").strip()  # As a suite's own texts are read.
        fault = f"it gave no reply: {exchange.detail}" if exchange.response is None else None
        if not (fault or reply):  # It would pass `not_contains`.
            fault = "thinking used up its tokens" if exchange.thought else "it is empty"
        fault = fault or await asyncio.to_thread(case.fault_in, reply)
        if judge and case.rubric and not fault:
            fault = await fault_by_rubric(judge, case.question, reply, case.rubric)
        found = {"prompt": case.question, "reply": reply, "fault": fault, "seconds": round(exchange.seconds, 3)}
        return cut(CaseResult.model_validate({"number": number, "id": case.id, **found}), _KEPT_CHARACTERS)

    async def _exchange(self, case: Case) -> Exchange:
        """A server that is busy, away or locked says nothing about the model."""
        suite = self.suite
        asked = {"messages": case.conversation(suite.system), "max_tokens": case.max_tokens or suite.max_tokens}
        for tries in range(_BUSY_TRIES):
            exchange = await self.client.chat(suite.timeout, **asked, temperature=suite.temperature, seed=0)
            if not exchange.detail.startswith(("HTTP 429", "HTTP 503")):
                break
            await asyncio.sleep(2**tries / 2)
        if exchange.detail.startswith(("HTTP 401", "HTTP 403")):
            raise FinalError("not_permitted", f"The server answers {exchange.detail[:8]}.", "Check SEATRIAL_API_KEY.")
        require_reachable([exchange])
        return exchange

    async def _tasks(self) -> list[CaseResult]:
        cases = list[CaseResult]()
        for done, task in enumerate(self.suite.tasks):
            await self.on_progress(done, len(self.suite.tasks))
            saved = await self.journal.once(f"{self.suite.version} {task}", _Task, partial(self._task, task))
            kept = {case.id: case for case in saved.failures}
            for name, mark in zip(saved.ids, saved.marks, strict=True):
                bare = CaseResult(number=0, id=name, prompt="", reply="", fault=None if mark == "1" else "it failed")
                cases.append(kept.get(name, bare).model_copy(update={"number": len(cases)}))
        _check_count(len(cases))
        return cases

    async def _task(self, task: str) -> _Task:
        async with self.turn():
            cases = await run_task(task, self.suite, self.client, self.tokenizer)
        _check_count(len(cases))
        ids = [case.id for case in cases]
        failures = first_within([cut(case, 2000) for case in cases if case.fault], _SAVED_BYTES - len(str(ids)))
        return _Task(ids=ids, marks=_marks(cases), failures=failures)


def held_to_gates(
    result: SuiteResult, floor: float | None, baseline: tuple[str, SuiteResult] | None = None
) -> SuiteResult:
    """A baseline's result must be of the same version."""
    verdicts = {}
    if floor is not None:
        is_under = result.score < floor
        verdicts[f"{result.score:.3f} is {'under' if is_under else 'not under'} the floor of {floor:g}"] = is_under
    if baseline and (pairing := result.paired_with(baseline[1])):
        counts = f"it loses {len(pairing.only_second)} cases to {baseline[0]} and gains {len(pairing.only_first)}"
        verdicts[counts + ", which is worse by more than noise" * pairing.first_is_worse] = pairing.first_is_worse
    return result.model_copy(update={"gate": "; ".join(verdicts) or None, "refused": any(verdicts.values())})


def cut(case: CaseResult, characters: int) -> CaseResult:
    texts = case.model_dump(include={"prompt", "reply", "fault"}, exclude_none=True)
    return case.model_copy(update={key: f"{it[:characters]}…" for key, it in texts.items() if len(it) > characters})


def first_within(cases: list[CaseResult], room: int) -> list[CaseResult]:
    """As many as take no more bytes than that."""
    return [case for case in cases if (room := room - len(case.model_dump_json().encode())) >= 0]


def _marks(cases: list[CaseResult]) -> str:
    return "".join("0" if case.fault else "1" for case in cases)


def _check_count(count: int) -> None:
    if not 0 < count <= MAX_CASES:
        message = f"The tasks have {count:,} documents, and a suite may have from 1 to {MAX_CASES:,}."
        raise FinalError("invalid_suite", message, "Set its limit.")
