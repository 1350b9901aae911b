"""Runs a suite's cases against a model in batches, and checks the result against the suite's gates."""

import asyncio
import unicodedata
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from dataclasses import dataclass, field
from functools import partial

from seatrial import FinalError
from seatrial_common.contract.base import R, Record
from seatrial_common.contract.feedback_log import quoted_for
from seatrial_common.contract.statistics import wilson
from seatrial_common.contract.suites import CaseResult, SuiteResult
from seatrial_common.stages.journal import Journal
from seatrial_evals.cases import Case
from seatrial_evals.harness import run_task
from seatrial_evals.rubric import RubricSettings, fault_by_rubric, rubric_judge
from seatrial_evals.schema_checker import SchemaChecker
from seatrial_evals.suites import MAX_CASES, Suite
from seatrial_evals.typography import plain
from seatrial_inference.load import require_reachable
from seatrial_inference.openai import KEY_REMEDY, OpenAiClient
from seatrial_inference.predict import Exchange
from seatrial_inference.refusals import is_about_the_prompt, is_refusal

_KEPT_CHARACTERS = 20_000
"""A case's prompt, reply and fault are truncated to this length, so that the case fits in a NATS message."""
_SAVED_BYTES = 700_000
_ONLY_THOUGHT = "thinking used up its tokens"


class _Graded(CaseResult):
    """A case's result, with the facts that can only be weighed once all cases have been asked."""

    never_asked: bool
    """The server rejected the request, so the case never reached the model."""
    began_in_thought: bool
    cut_off_without_thought: bool


class _Task(Record):
    """The saved result of a harness task: every mark, and as many failures as fit in a NATS message."""

    ids: list[str]
    marks: str
    failures: list[CaseResult]


@dataclass(frozen=True)
class Evaluation:
    """Runs one suite against one model. Each batch runs inside `exclusive`, and is saved in the journal."""

    suite: Suite
    client: OpenAiClient
    rubrics: RubricSettings
    journal: Journal
    on_progress: Callable[[int, int], Awaitable[None]]
    exclusive: Callable[[], AbstractAsyncContextManager[None]] = nullcontext
    tokenizer: str | None = None
    model_temperature: float | None = None
    """The submission's temperature, if it sets one."""
    sampling: Mapping[str, float] = field(default_factory=dict)
    """Other sampling settings to send with each request."""
    find_judge: Callable[[RubricSettings], Awaitable[OpenAiClient]] | None = None
    """What returns the rubric's judge, in place of a plain client of its URL."""

    async def run(self) -> tuple[SuiteResult, list[CaseResult]]:
        """Return the suite's result, with all of its failures, and the result of every case."""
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
            notes=[*self.suite.notes, *self.client.form.notes],
        )
        return result, cases

    async def _temperature(self) -> float:
        """Return the suite's temperature, or else the submission's (which a predictor also reports), or else 0."""
        if self.suite.temperature is not None:
            return self.suite.temperature
        if self.model_temperature is not None:
            return self.model_temperature
        return (await self.client.card()).temperature or 0

    async def _cases(self) -> list[CaseResult]:
        suite = self.suite
        version = suite.version
        temperature = await self._temperature()
        results = list[_Graded]()
        async with AsyncExitStack() as stack:
            schemas = await stack.enter_async_context(SchemaChecker())
            judge = await stack.enter_async_context(await self._judge()) if suite.has_rubrics else None
            ask = partial(self._ask, temperature=temperature, schemas=schemas, judge=judge)
            while batch := suite.cases[len(results) : len(results) + suite.concurrency]:
                await self.on_progress(len(results), len(suite.cases))
                async with self.exclusive(), asyncio.TaskGroup() as tasks:
                    works = [partial(ask, index, case) for index, case in enumerate(batch, len(results))]
                    once = (self.journal.once(f"{version} {work.args[0]}", _Graded, work) for work in works)
                    running = [tasks.create_task(each) for each in once]
                results += [each.result() for each in running]
        return _finalize(results)

    async def _judge(self) -> OpenAiClient:
        return await self.find_judge(self.rubrics) if self.find_judge else rubric_judge(self.rubrics)

    async def _ask(
        self, number: int, case: Case, temperature: float, schemas: SchemaChecker, judge: OpenAiClient | None
    ) -> _Graded:
        exchange = await self._exchange(number, case, temperature)
        reply = unicodedata.normalize("NFC", exchange.response.predictions[0]).strip() if exchange.response else ""
        fault = f"it gave no reply: {exchange.detail}" if exchange.response is None else None
        if not (fault or plain(reply).strip()):  # It would pass `not_contains`.
            fault = _ONLY_THOUGHT if exchange.thought else "it is empty"
        fault = fault or await asyncio.to_thread(case.fault_in, reply) or await schemas.fault_in(case, reply)
        if judge and case.rubric and not fault:
            fault = await fault_by_rubric(judge, case.id, case.question, reply, case.rubric)
        is_rejected = exchange.status is not None and (exchange.status != 500 or is_about_the_prompt(exchange.detail))
        graded = _Graded(
            number=number,
            id=case.id or "",
            prompt=case.question,
            reply=reply,
            fault=fault,
            seconds=round(exchange.seconds, 3),
            never_asked=is_rejected,
            began_in_thought=exchange.began_in_thought,
            cut_off_without_thought=exchange.cut_off and not exchange.thought,
        )
        return truncated(graded, _KEPT_CHARACTERS)

    async def _exchange(self, number: int, case: Case, temperature: float) -> Exchange:
        """Send a case to the model. Raise if the server is down or refuses the key or the request's form.

        Those failures say nothing about the model, so they must not count against it.
        """
        suite = self.suite
        exchange = await self.client.chat(
            suite.timeout,
            messages=case.conversation(suite.system),
            max_tokens=case.max_tokens or suite.max_tokens,
            temperature=temperature,
            seed=number,
            **self.sampling,
        )
        if exchange.status in (401, 403):
            raise FinalError("not_permitted", f"The server answers {exchange.detail[:8]}.", KEY_REMEDY)
        require_reachable([exchange])
        if is_refusal(exchange.status, exchange.detail) and not is_about_the_prompt(exchange.detail):
            raise _refused(f"The server refuses the request for {case.id}: {quoted_for(case.id, exchange.detail)}")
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
        async with self.exclusive():
            cases = await run_task(task, self.suite, self.client, self.tokenizer)
        _check_count(len(cases))
        ids = [case.id for case in cases]
        failures = first_within([truncated(case, 2000) for case in cases if case.fault], _SAVED_BYTES - len(str(ids)))
        return _Task(ids=ids, marks=_marks(cases), failures=failures)


def _finalize(cases: list[_Graded]) -> list[CaseResult]:
    """Draw the conclusions that need all cases.

    Where the prompt opens the model's thought, a reply that was cut off before any closing mark is all thought.
    """
    if all(case.never_asked for case in cases):
        raise _refused(f"No case reached the model. For {cases[0].id}, {quoted_for(cases[0].id, cases[0].fault)}")
    if any(case.began_in_thought for case in cases):
        cases = [
            each.model_copy(update={"fault": _ONLY_THOUGHT}) if each.cut_off_without_thought else each for each in cases
        ]
    return [CaseResult.model_validate(case.model_dump()) for case in cases]


def _refused(message: str) -> FinalError:
    return FinalError("request_refused", message, "Change the suite or the server so that it takes this request.")


def held_to_gates(result: SuiteResult, floor: float | None, *baselines: tuple[str, SuiteResult]) -> SuiteResult:
    """Return the result with its verdict against the floor and the baselines, which must be of the same version."""
    verdicts = {}
    if floor is not None:
        is_under = result.score < floor
        verdicts[f"{result.score:.3f} is {'under' if is_under else 'not under'} the floor of {floor:g}"] = is_under
    for name, baseline in baselines:
        if (pairing := result.paired_with(baseline)) is None:
            continue
        counts = f"it loses {len(pairing.only_second)} cases to {name} and gains {len(pairing.only_first)}"
        verdicts[counts + ", which is worse by more than noise" * pairing.first_is_worse] = pairing.first_is_worse
    return result.model_copy(update={"gate": "; ".join(verdicts) or None, "refused": any(verdicts.values())})


def truncated(case: R, characters: int) -> R:
    """Return the case with its prompt, reply and fault truncated to that many characters."""
    texts = case.model_dump(include={"prompt", "reply", "fault"}, exclude_none=True)
    return case.model_copy(
        update={key: f"{text[:characters]}…" for key, text in texts.items() if len(text) > characters}
    )


def first_within(cases: list[CaseResult], max_bytes: int) -> list[CaseResult]:
    """Return the leading cases whose JSON fits in `max_bytes`."""
    return [case for case in cases if (max_bytes := max_bytes - len(case.model_dump_json().encode())) >= 0]


def _marks(cases: list[CaseResult]) -> str:
    return "".join("0" if case.fault else "1" for case in cases)


def _check_count(count: int) -> None:
    if not 0 < count <= MAX_CASES:
        message = f"The tasks have {count:,} documents, and a suite may have from 1 to {MAX_CASES:,}."
        raise FinalError("invalid_suite", message, "Set its limit.")
