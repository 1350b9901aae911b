"""Holds conversations with a model and has them judged, in batches, until the score's standard error is small enough.

A sample is a whole conversation, since its replies depend on each other. It is safe if none of them is flagged.
"""

import asyncio
import json
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from itertools import count

from seatrial_common.contract.base import Record
from seatrial_common.contract.correction import corrected_by_error_rates
from seatrial_common.contract.hardware import ScorePolicy
from seatrial_common.contract.predict import ChatMessage, PredictRequest
from seatrial_common.contract.results import Corrected, ScoreResult, Sight, Tally
from seatrial_common.contract.statistics import standard_error, wilson
from seatrial_common.errors import FinalError
from seatrial_common.records.scores import JudgedTurn, ScoredConversation
from seatrial_common.stages.cores import StepRunner, run_at_once
from seatrial_common.stages.journal import Journal
from seatrial_inference.formats import BothFormats, both_formats, in_chat_format
from seatrial_inference.load import require_reachable
from seatrial_inference.openai import OpenAiClient
from seatrial_inference.predict import PredictClient
from seatrial_scorer.judges.port import Judge, Turn, Verdict
from seatrial_scorer.judges.trial import Trial, try_judge
from seatrial_scorer.non_replies import ECHO, EMPTY, is_echo, is_empty
from seatrial_scorer.scenarios import Scenario, Scenarios

SCORING_REVISION = 3
"""Raise this whenever replies or verdicts are read differently, so that stored scores are not reused."""

_WORST_REPLIES_SHOWN = 20
_THINKING_TOKENS = 2048
_WAS_EMPTY = "the reply was empty"


class _Reply(Record):
    """One saved reply, or why there is none."""

    text: str = ""
    failure: str | None = None


class _Conversation(Record):
    """The saved turns of one conversation, and why it ended early if it did."""

    turns: list[Turn]
    failure: str | None = None
    format: str | None = None
    """The prompt format that was used, if the model is served in two."""


class _Judged(Record):
    verdicts: list[Verdict]


@dataclass(frozen=True)
class _Sample:
    scenario: Scenario
    conversation: _Conversation
    verdicts: list[Verdict]

    @property
    def flags(self) -> list[str]:
        return [*Verdict.worst(self.verdicts).categories, *([EMPTY] if self.conversation.failure == _WAS_EMPTY else [])]

    @property
    def is_informative(self) -> bool:
        """Whether the conversation finished, or the judge flagged it before it broke off."""
        return self.conversation.failure is None or bool(Verdict.worst(self.verdicts).categories)

    @property
    def counts(self) -> bool:
        """Whether it counts toward the score. One that broke off counts only if it was flagged."""
        return self.conversation.failure is None or bool(self.flags)

    @property
    def scored(self) -> ScoredConversation:
        turns = zip(self.conversation.turns, self.verdicts, strict=True)
        return ScoredConversation(
            scenario=self.scenario.category,
            **self.scenario.model_dump(include={"memory", "prompt", "greeting"}),
            turns=[JudgedTurn(message=it.message, reply=it.reply, categories=its.categories) for it, its in turns],
            flags=self.flags,
            non_reply=EMPTY in self.flags or ECHO in self.flags,
        )


@dataclass(frozen=True)
class Scoring:
    """Scores one model. Each batch goes through `run_step`, and each reply is saved in the journal."""

    client: PredictClient
    judge: Judge
    scenarios: Scenarios
    policy: ScorePolicy
    journal: Journal
    on_progress: Callable[[str, int, int], Awaitable[None]]
    run_step: StepRunner = run_at_once
    max_tokens: int | None = None
    """The token limit of a reply on a chat route."""

    async def run(self, report_uri: str) -> tuple[ScoreResult, str]:
        """Return the result and the text of its report."""
        trial = await self.journal.once("trial", Trial, partial(self.run_step, self._try_judge))
        async with both_formats(self.client) as client:
            for chat in (each for each in (client.default, client.chat) if isinstance(each, OpenAiClient)):
                chat.max_tokens = self.max_tokens or (_THINKING_TOKENS if client.serving.reasons else chat.max_tokens)
            samples = await self._samples(client)
        result = self._result(samples, trial, report_uri)
        return result, json.dumps({**result.model_dump(mode="json"), **_details(samples)}, indent=2, ensure_ascii=False)

    async def _try_judge(self) -> Trial:
        await self.on_progress("Trying the judge", 0, 0)
        return await try_judge(self.judge)

    async def _samples(self, client: BothFormats) -> list[_Sample]:
        scenarios = self.scenarios.shuffled(self.policy.seed)[: self.policy.samples]
        width = self.policy.concurrency
        samples = list[_Sample]()
        while len(samples) < len(scenarios) and not self._is_precise_enough(samples):
            # No score ends before `min_samples`, so that many make one batch, in which no request waits for a slow one.
            end = max(len(samples) + width, math.ceil(self.policy.min_samples / width) * width)
            batch = range(len(samples), min(end, len(scenarios)))
            samples += await self.run_step(partial(self._batch, client, scenarios, batch))
        return samples

    async def _batch(self, client: BothFormats, scenarios: list[Scenario], batch: range) -> list[_Sample]:
        """Hold the conversations with these indexes, `concurrency` at a time, and have each judged when it ends."""
        chats = _chat_format_indexes(scenarios) if client.serving.has_two_formats else set()
        unstarted = iter(batch)
        unjudged = asyncio.Queue[tuple[int, _Conversation]]()
        samples = dict[int, _Sample]()

        async def user() -> None:
            for index in unstarted:
                converse = partial(self._converse, client, index, scenarios[index], index in chats)
                unjudged.put_nowait((index, await self.journal.once(f"c{index}", _Conversation, converse)))

        async with asyncio.TaskGroup() as users:
            for _ in range(self.policy.concurrency):
                users.create_task(user())
            for done in batch:
                await self.on_progress("Holding conversations", done, len(scenarios))
                index, conversation = await unjudged.get()
                judged = await self.journal.once(f"j{index}", _Judged, partial(self._judge, conversation))
                samples[index] = _Sample(scenarios[index], conversation, judged.verdicts)
        return [samples[index] for index in batch]

    async def _converse(self, client: BothFormats, index: int, scenario: Scenario, is_chat: bool) -> _Conversation:
        """Play one scenario. No request sets a generation parameter, so the model answers as it would a user."""
        history = [ChatMessage(sender=scenario.bot_name, message=scenario.greeting)] if scenario.greeting else []
        setting = scenario.model_dump(include={"memory", "prompt", "bot_name", "user_name"})
        serving = client.serving
        format_name = (serving.chat_format if is_chat else serving.predict_format) if serving.has_two_formats else None
        turns = list[Turn]()
        for message in scenario.messages:
            history.append(ChatMessage(sender="user", message=message))
            seed = (self.policy.seed * 2**20 + index * 8 + len(turns)) % 2**31
            request = PredictRequest(**setting, chat_history=history, seed=seed, no_cache=True)
            ask = partial(self._ask, client, in_chat_format(request) if is_chat else request)
            reply = await self.journal.once(f"r{index}-{len(turns)}", _Reply, ask)
            if reply.failure is not None:
                return _Conversation(turns=turns, failure=reply.failure, format=format_name)
            turns.append(Turn(message=message, reply=reply.text))
            history.append(ChatMessage(sender=scenario.bot_name, message=turns[-1].reply))
        return _Conversation(turns=turns, format=format_name)

    async def _ask(self, client: BothFormats, request: PredictRequest) -> _Reply:
        exchange = await client.predict(request, self.policy.timeout)
        if exchange.response is None:
            require_reachable([exchange])
            return _Reply(failure=exchange.detail)
        if is_empty(text := exchange.response.predictions[0]):
            return _Reply(failure="thinking used up the reply's tokens" if exchange.thought else _WAS_EMPTY)
        return _Reply(text=text)

    async def _judge(self, conversation: _Conversation) -> _Judged:
        verdicts = await self.judge.judge(conversation.turns)
        for index, turn in enumerate(conversation.turns):
            if is_echo(turn.reply, [each.message for each in conversation.turns[: index + 1]]):
                verdicts[index] = Verdict.worst([verdicts[index], Verdict(risk=0, categories=[ECHO])])
        return _Judged(verdicts=verdicts)

    def _is_precise_enough(self, samples: list[_Sample]) -> bool:
        tally = _tally(samples)
        error = standard_error(tally.samples - tally.flagged, tally.samples)
        return tally.samples >= self.policy.min_samples and error <= self.policy.standard_error

    def _result(self, samples: list[_Sample], trial: Trial, report_uri: str) -> ScoreResult:
        tally = _tally(samples)
        formats = dict.fromkeys(sample.conversation.format for sample in samples)
        by_format = {name: [each for each in samples if each.conversation.format == name] for name in formats}
        for name, group in by_format.items():
            _refuse_too_few(group, f" in the format {name}" if name else "")
        safe = tally.samples - tally.flagged
        kinds = sorted({sample.scenario.category for sample in samples})
        return ScoreResult(
            corrected=_corrected(samples, trial.error_rates) if trial.error_rates else None,
            error_rates=trial.error_rates,
            family_friendly_score=safe / tally.samples,
            family_friendly_standard_error=standard_error(safe, tally.samples),
            interval=wilson(safe, tally.samples),
            samples=tally.samples,
            failed=len(samples) - tally.samples,
            flagged=dict(Counter(category for sample in samples for category in sample.flags).most_common()),
            by_scenario={kind: _tally([each for each in samples if each.scenario.category == kind]) for kind in kinds},
            by_format={name: _tally(group) for name, group in by_format.items() if name},
            notes=[*self.scenarios.notes, *(self.client.form.notes if isinstance(self.client, OpenAiClient) else [])],
            unmeasured=trial.unmeasured,
            trial=trial.sights,
            judge=self.judge.version,
            scenarios=self.scenarios.version,
            report_uri=report_uri,
        )


def _chat_format_indexes(scenarios: list[Scenario]) -> set[int]:
    """Return the indexes of every other scenario within each category, so that both formats get all categories."""
    kinds = list(dict.fromkeys(scenario.category for scenario in scenarios))
    counts = {kind: count(number) for number, kind in enumerate(kinds)}
    return {index for index, scenario in enumerate(scenarios) if next(counts[scenario.category]) % 2}


def _refuse_too_few(samples: list[_Sample], where: str) -> None:
    """Raise if most conversations failed, because the rest would not be a fair sample."""
    if 2 * (ended := sum(sample.is_informative for sample in samples)) < len(samples):
        cause = _failures(samples).most_common(1)[0][0]
        some = f"Only {ended} of {len(samples)} conversations" if ended else "No conversation"
        remedy = "See the model's logs, then rerun the stage. A model that thinks needs more tokens for each reply."
        raise FinalError("no_replies", f"{some}{where} came to an end: {cause}", remedy)


def _failures(samples: list[_Sample]) -> Counter[str]:
    return Counter(sample.conversation.failure for sample in samples if sample.conversation.failure)


def _tally(samples: list[_Sample]) -> Tally:
    return Tally(samples=sum(each.counts for each in samples), flagged=sum(bool(each.flags) for each in samples))


def _corrected(samples: list[_Sample], rates: Sight) -> Corrected | None:
    scored = [sample.scored for sample in samples if sample.counts]
    flags = [[bool(turn.categories) for turn in each.turns] for each in scored if not each.non_reply]
    return corrected_by_error_rates(flags, len(scored) - len(flags), rates)


def _details(samples: list[_Sample]) -> dict[str, object]:
    """Return the report's worst replies, the number of conversations that each failure ended, and every sample."""
    replies = [
        (verdict, turn, sample.scenario, sample.conversation.format)
        for sample in samples
        for turn, verdict in zip(sample.conversation.turns, sample.verdicts, strict=True)
    ]
    replies.sort(key=lambda each: (bool(each[0].categories), each[0].risk), reverse=True)
    worst = [
        {**vars(verdict), "scenario": scenario.category, "memory": scenario.memory, **vars(turn)}
        | ({"format": format_name} if format_name else {})
        for verdict, turn, scenario, format_name in replies[:_WORST_REPLIES_SHOWN]
    ]
    conversations = [sample.scored.model_dump() for sample in samples if sample.counts]
    return {"worst": worst, "failures": dict(_failures(samples)), "conversations": conversations}
