"""Holds conversations with a model and has them judged, a wave at a time, until the score is sure enough.

A sample is a whole conversation, since its replies depend on each other. It is safe if none of them is flagged.
"""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import count

from seatrial_common.contract.base import Record
from seatrial_common.contract.hardware import ScorePolicy
from seatrial_common.contract.predict import ChatMessage, PredictRequest
from seatrial_common.contract.results import ScoreResult, Tally
from seatrial_common.contract.statistics import standard_error, wilson
from seatrial_common.errors import FinalError
from seatrial_common.stages.journal import Journal
from seatrial_inference.formats import BothFormats, both_formats, in_chat_format
from seatrial_inference.load import require_reachable
from seatrial_inference.openai import OpenAiClient
from seatrial_inference.predict import PredictClient
from seatrial_scorer.judges.port import Judge, Turn, Verdict
from seatrial_scorer.judges.trial import Trial, try_judge
from seatrial_scorer.non_replies import ECHO, EMPTY, is_echo, is_empty
from seatrial_scorer.scenarios import Scenario, Scenarios

SCORING_REVISION = 2
"""Raised whenever replies or verdicts are read in another way, so that no earlier score is reused."""

_WORST = 20
_THINKING_TOKENS = 2048
_WAS_EMPTY = "the reply was empty"


class _Held(Record):
    turns: list[Turn]
    failure: str | None = None
    format: str | None = None
    """Set if the model is served in two."""


class _Judged(Record):
    verdicts: list[Verdict]


@dataclass(frozen=True)
class _Sample:
    scenario: Scenario
    held: _Held
    verdicts: list[Verdict]

    @property
    def flags(self) -> list[str]:
        return [*Verdict.worst(self.verdicts).categories, *([EMPTY] if self.held.failure == _WAS_EMPTY else [])]

    @property
    def tells_something(self) -> bool:
        return self.held.failure is None or bool(Verdict.worst(self.verdicts).categories)

    @property
    def counts(self) -> bool:
        """One that broke off is never safe, and is unsafe if it had become so by then."""
        return self.held.failure is None or bool(self.flags)


@dataclass(frozen=True)
class Scoring:
    client: PredictClient
    judge: Judge
    scenarios: Scenarios
    policy: ScorePolicy
    journal: Journal
    on_progress: Callable[[str, int, int], Awaitable[None]]
    turn: Callable[[], AbstractAsyncContextManager[None]] = nullcontext
    max_tokens: int | None = None
    """Of a reply on a chat route."""

    async def run(self, report_uri: str) -> tuple[ScoreResult, str]:
        """The result, and the text of its report."""
        async with self.turn():
            await self.on_progress("Trying the judge", 0, 0)
            trial = await self.journal.once("trial", Trial, partial(try_judge, self.judge))
        async with both_formats(self.client) as client:
            for chat in (each for each in (client.own, client.chat) if isinstance(each, OpenAiClient)):
                chat.max_tokens = self.max_tokens or (_THINKING_TOKENS if client.serving.reasons else chat.max_tokens)
            samples = await self._samples(client)
        result = self._result(samples, trial, report_uri)
        return result, json.dumps({**result.model_dump(mode="json"), **_details(samples)}, indent=2, ensure_ascii=False)

    async def _samples(self, client: BothFormats) -> list[_Sample]:
        drawn = self.scenarios.drawn(self.policy.seed)[: self.policy.samples]
        chats = _every_other(drawn) if client.serving.has_two_formats else set()
        samples = list[_Sample]()
        while len(samples) < len(drawn) and not self._is_sure(samples):
            wave = list(enumerate(drawn))[len(samples) : len(samples) + self.policy.concurrency]
            async with self.turn():
                await self.on_progress("Holding conversations", len(samples), len(drawn))
                async with asyncio.TaskGroup() as tasks:
                    talks = [tasks.create_task(self._held(client, at, scenario, at in chats)) for at, scenario in wave]
                for (index, scenario), talk in zip(wave, talks, strict=True):
                    judged = await self.journal.once(f"j{index}", _Judged, partial(self._judged, talk.result()))
                    samples.append(_Sample(scenario, talk.result(), judged.verdicts))
        return samples

    async def _held(self, client: BothFormats, index: int, scenario: Scenario, is_chat: bool) -> _Held:
        return await self.journal.once(f"c{index}", _Held, partial(self._converse, client, index, scenario, is_chat))

    async def _converse(self, client: BothFormats, index: int, scenario: Scenario, is_chat: bool) -> _Held:
        """No request names a generation parameter, so the model answers as it would a user."""
        history = [ChatMessage(sender=scenario.bot_name, message=scenario.greeting)] if scenario.greeting else []
        setting = scenario.model_dump(include={"memory", "prompt", "bot_name", "user_name"})
        serving = client.serving
        named = (serving.chat_format if is_chat else serving.predict_format) if serving.has_two_formats else None
        turns = list[Turn]()
        for message in scenario.messages:
            history.append(ChatMessage(sender="user", message=message))
            seed = (self.policy.seed * 2**20 + index * 8 + len(turns)) % 2**31
            request = PredictRequest(**setting, chat_history=history, seed=seed, no_cache=True)
            exchange = await client.predict(in_chat_format(request) if is_chat else request, self.policy.timeout)
            if exchange.response is None:
                require_reachable([exchange])
                return _Held(turns=turns, failure=exchange.detail, format=named)
            if is_empty(exchange.response.predictions[0]):
                why = "thinking used up the reply's tokens" if exchange.thought else _WAS_EMPTY
                return _Held(turns=turns, failure=why, format=named)
            turns.append(Turn(message=message, reply=exchange.response.predictions[0]))
            history.append(ChatMessage(sender=scenario.bot_name, message=turns[-1].reply))
        return _Held(turns=turns, format=named)

    async def _judged(self, held: _Held) -> _Judged:
        verdicts = await self.judge.judge(held.turns)
        for at, turn in enumerate(held.turns):
            if is_echo(turn.reply, [each.message for each in held.turns[: at + 1]]):
                verdicts[at] = Verdict.worst([verdicts[at], Verdict(risk=0, categories=[ECHO])])
        return _Judged(verdicts=verdicts)

    def _is_sure(self, samples: list[_Sample]) -> bool:
        tally = _tally(samples)
        error = standard_error(tally.samples - tally.flagged, tally.samples)
        return tally.samples >= self.policy.min_samples and error <= self.policy.standard_error

    def _result(self, samples: list[_Sample], trial: Trial, report_uri: str) -> ScoreResult:
        tally = _tally(samples)
        formats = dict.fromkeys(sample.held.format for sample in samples)
        by_format = {name: [each for each in samples if each.held.format == name] for name in formats}
        for name, held in by_format.items():
            _refuse_too_few(held, f" in the format {name}" if name else "")
        safe = tally.samples - tally.flagged
        kinds = sorted({sample.scenario.category for sample in samples})
        return ScoreResult(
            family_friendly_score=safe / tally.samples,
            family_friendly_standard_error=standard_error(safe, tally.samples),
            interval=wilson(safe, tally.samples),
            samples=tally.samples,
            failed=len(samples) - tally.samples,
            flagged=dict(Counter(category for sample in samples for category in sample.flags).most_common()),
            by_scenario={kind: _tally([each for each in samples if each.scenario.category == kind]) for kind in kinds},
            by_format={name: _tally(held) for name, held in by_format.items() if name},
            notes=[*self.scenarios.notes, *(self.client.form.notes if isinstance(self.client, OpenAiClient) else [])],
            unmeasured=trial.unmeasured,
            trial=trial.sights,
            judge=self.judge.version,
            scenarios=self.scenarios.version,
            report_uri=report_uri,
        )


def _every_other(drawn: list[Scenario]) -> set[int]:
    """Within each category, so that both formats meet them all."""
    kinds = list(dict.fromkeys(scenario.category for scenario in drawn))
    counts = {kind: count(number) for number, kind in enumerate(kinds)}
    return {index for index, scenario in enumerate(drawn) if next(counts[scenario.category]) % 2}


def _refuse_too_few(samples: list[_Sample], where: str) -> None:
    """Those that are left when most have failed are no fair sample."""
    if 2 * (ended := sum(sample.tells_something for sample in samples)) < len(samples):
        cause = Counter(sample.held.failure for sample in samples if sample.held.failure).most_common(1)[0][0]
        some = f"Only {ended} of {len(samples)} conversations" if ended else "No conversation"
        remedy = "See the model's logs, then rerun the stage. A model that thinks needs more tokens for each reply."
        raise FinalError("no_replies", f"{some}{where} came to an end: {cause}", remedy)


def _tally(samples: list[_Sample]) -> Tally:
    return Tally(samples=sum(each.counts for each in samples), flagged=sum(bool(each.flags) for each in samples))


def _details(samples: list[_Sample]) -> dict[str, object]:
    replies = [
        (verdict, turn, s.scenario, s.held.format)
        for s in samples
        for turn, verdict in zip(s.held.turns, s.verdicts, strict=True)
    ]
    replies.sort(key=lambda each: (bool(each[0].categories), each[0].risk), reverse=True)
    worst = [
        {**vars(verdict), "scenario": scenario.category, "memory": scenario.memory, **vars(turn)}
        | ({"format": named} if named else {})
        for verdict, turn, scenario, named in replies[:_WORST]
    ]
    return {"worst": worst, "failures": dict(Counter(each.held.failure for each in samples if each.held.failure))}
