"""The client, on the bus itself."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Mapping
from dataclasses import replace

from seatrial.client import POLL_SECONDS, Client, accepted, checked_alias, checked_id, unknown_submission
from seatrial_common.commands import submissions
from seatrial_common.contract.aliases import Alias, Move
from seatrial_common.contract.control import DeadLetter, Pause
from seatrial_common.contract.events import Health, HealthChanged, LogLine, Receipt, StatusChanged
from seatrial_common.contract.feedback import Rating
from seatrial_common.contract.filters import Filter
from seatrial_common.contract.predict import PredictRequest, PredictResponse
from seatrial_common.contract.status import Status
from seatrial_common.contract.usage import UsageQuery, UsageReport
from seatrial_common.errors import FinalError, OutageError, PlatformError, SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.aliases import AliasState, alias_named, all_aliases, state_of, unknown_alias
from seatrial_common.queries.comparison import Comparison, Side, compare
from seatrial_common.queries.flow import StageState, stage_states
from seatrial_common.queries.health import ask_to_wake, health_of
from seatrial_common.queries.leaderboard import Standing, ranked, unrated_standing
from seatrial_common.queries.listing import Summary, is_selected, summary_of
from seatrial_common.queries.report import RunReport, endpoint_of, read_report
from seatrial_common.queries.roster import Roster
from seatrial_common.queries.timeline import SubmissionEvent, Timeline
from seatrial_common.queries.usage import read_usage
from seatrial_common.records.control import Replay
from seatrial_common.stages import registry
from seatrial_inference.predict import PredictClient

_REPLY_SECONDS = 300
_REPLAY_SECONDS = 120
_MOST_MOVES = 100


class NatsClient(Client):
    def __init__(self, bus: Bus, jaeger_url: str | None = None, name: str | None = None) -> None:
        """`name` is who its moves of aliases are said to be by."""
        self._name = name
        self._bus = bus
        self._jaeger_url = jaeger_url

    async def publish(self, body: Mapping[str, object]) -> Receipt:
        if body.get("hf_auth_token"):  # The stream keeps even what is rejected.
            remedy = "Store it with `seatrial secret set NAME`, and give hf_token_secret. Or submit through a gateway."
            raise SubmissionError("invalid_submission", "hf_auth_token is never sent over NATS.", remedy)
        return await submissions.submit(self._bus, body)

    async def request(
        self, action: str, submission_id: str, run: int | None = None, stage: str | None = None, force: bool = False
    ) -> Receipt:
        receipt = await submissions.request(self._bus, action, submission_id, run, stage, force)
        if receipt.verdict == "accepted":
            await submissions.wait_until_applied(self._bus, receipt)
        return receipt

    async def status(self, submission_id: str) -> StatusChanged:
        if (status := await self._bus.get(StatusChanged, submission_id=checked_id(submission_id))) is None:
            raise unknown_submission(submission_id)
        return status

    async def report(self, submission_id: str) -> RunReport:
        if (report := await read_report(self._bus, checked_id(submission_id))) is None:
            raise unknown_submission(submission_id)
        if self._jaeger_url and report.status.trace_id:
            return replace(report, trace_url=f"{self._jaeger_url.rstrip('/')}/trace/{report.status.trace_id}")
        return report

    async def events(self, submission_id: str) -> AsyncGenerator[SubmissionEvent]:
        timeline = Timeline(self._bus, (await self.status(submission_id)).submission_id)
        while True:
            for _, _, event in await timeline.news():
                yield event
            await asyncio.sleep(POLL_SECONDS)

    async def logs(self, submission_id: str) -> list[LogLine]:
        known = (await self.status(submission_id)).submission_id
        return [stored.event async for stored in self._bus.history(LogLine, submission_id=known)]

    async def select(self, wanted: Filter) -> list[Summary]:
        statuses = sorted(await self._bus.latest(StatusChanged), key=lambda each: each.time)
        return [await summary_of(self._bus, each) for each in statuses if await is_selected(self._bus, wanted, each)]

    async def predict(self, submission_id: str, request: PredictRequest) -> PredictResponse:
        alias = await alias_named(self._bus, submission_id.strip())
        status = await self.status(alias.serving[0] if alias else submission_id)
        if status.flow_seq is None:  # Its predictor may be the first release's, which would refuse the field.
            request = PredictRequest(**request.model_dump(exclude_unset=True, exclude={"prefer_chat_template"}))
        async with PredictClient(await self._endpoint(status), status.submission_id) as predictor:
            exchange = await predictor.predict(request, _REPLY_SECONDS)
        if exchange.detail.startswith(("HTTP 400", "HTTP 413")):
            raise SubmissionError("invalid_request", exchange.detail, "Correct each fault named.")
        if exchange.response is None:
            remedy = f"Try again, or see `seatrial logs {status.submission_id}`."
            raise PlatformError("no_reply", f"{predictor.endpoint} gave no reply: {exchange.detail}", remedy)
        return exchange.response

    async def leaderboard(self, limit: int = 200) -> dict[str, Standing]:
        await (roster := Roster(self._bus)).load()
        ratings = {each.submission_id: each for each in await self._bus.latest(Rating)}
        order = ranked((each.submission_id for each in roster.deployed), ratings)[:limit]
        return {it: row.rated(ratings.get(it)) for it in order if (row := await unrated_standing(self._bus, it))}

    async def compare(self, a: str, b: str) -> Comparison:
        reports = [await self.report(a), await self.report(b)]
        return compare(
            *[Side(it, await self._bus.get(Rating, submission_id=it.status.submission_id)) for it in reports]
        )

    async def aliases(self) -> list[AliasState]:
        return [await state_of(self._bus, each) for each in await all_aliases(self._bus)]

    async def alias(self, name: str) -> AliasState:
        if (found := await alias_named(self._bus, name.strip())) is None:
            raise unknown_alias(name)
        return await state_of(self._bus, found)

    async def alias_history(self, name: str) -> list[Alias]:
        moves = deque([it.event async for it in self._bus.history(Alias, name=checked_alias(name))], _MOST_MOVES)
        if not moves:
            raise unknown_alias(name)
        return list(reversed(moves))

    async def move_alias(self, action: str, name: str, asked: Move) -> AliasState:
        body = {**asked.model_dump(exclude_defaults=True), "alias": checked_alias(name), "moved_by": self._name}
        accepted(await submissions.move_alias(self._bus, action, body))
        if (moved := await self._bus.get(Alias, name=body["alias"])) is None:
            raise unknown_alias(name)
        return await state_of(self._bus, moved)

    async def sum_usage(self, query: UsageQuery) -> UsageReport:
        return await read_usage(self._bus, query)

    async def stages(self) -> list[StageState]:
        return await stage_states(self._bus)

    async def remove_stage(self, name: str) -> None:
        await registry.remove_stage(self._bus, name)

    async def switch(self, wanted: Pause) -> Pause:
        def decide(last: Pause | None) -> Pause | None:
            return None if last and (last.paused, last.why) == (wanted.paused, wanted.why) else wanted

        await registry.find_stage(self._bus, wanted.stage)
        await self._bus.update(Pause, decide, stage=wanted.stage)
        return wanted

    async def dead_letters(self) -> list[DeadLetter]:
        return sorted([stored.event async for stored in self._bus.history(DeadLetter)], key=lambda each: each.seq)

    async def replay(self, seq: int, discard: bool = False) -> list[DeadLetter]:
        if not (letters := [each for each in await self.dead_letters() if each.seq == seq]):
            raise SubmissionError("no_dead_letter", f"Message {seq} is not set aside.", "See `seatrial dead-letters`.")
        await asyncio.gather(*(self._replay(letter, discard) for letter in letters))
        return letters

    async def _replay(self, letter: DeadLetter, discard: bool) -> None:
        request = Replay(consumer=letter.consumer, seq=letter.seq, discard=discard)
        await self._bus.send(request.subject, request.model_dump())
        give_up = time.monotonic() + _REPLAY_SECONDS
        while (standing := await self._bus.get(DeadLetter, **vars(request))) == letter:
            if time.monotonic() > give_up:
                message = f"The consumer {letter.consumer} has not ended the replay within {_REPLAY_SECONDS} s."
                raise OutageError("no_receipt", message, "The request is stored. Check that its service runs.")
            await asyncio.sleep(0.1)
        if standing:
            message = f"{letter.consumer} still fails on message {letter.seq}: {standing.error}"
            raise FinalError("set_aside", message, "Mend the cause and replay it again, or give --discard.")

    async def _endpoint(self, status: StatusChanged) -> str:
        named = status.submission_id
        if status.kind == "blend" and status.status is Status.DEPLOYED:
            remedy = f"Ask the gateway, with --url or at /models/{named}/predict."
            raise SubmissionError("is_a_blend", "A blend has no predictor of its own.", remedy)
        health = await self._awake(status)
        if (endpoint := await endpoint_of(self._bus, status)) is None:
            raise SubmissionError("not_deployed", f"{named} is {status.status}.", "Only a deployed model answers.")
        if health and health.health is Health.UNHEALTHY and (reason := health.reason):
            raise PlatformError("unhealthy", f"{named} is unhealthy. {reason.message}", reason.remedy or "")
        return endpoint

    async def _awake(self, status: StatusChanged) -> HealthChanged | None:
        health = await health_of(self._bus, status)
        if health and health.needs_waking:
            await ask_to_wake(self._bus, health)
        try:
            async with asyncio.timeout(_REPLY_SECONDS):
                while health and health.needs_waking:
                    await asyncio.sleep(0.1)
                    health = await health_of(self._bus, await self.status(status.submission_id))
        except TimeoutError:
            raise PlatformError("waking", f"{status.submission_id} is still waking.", "Try again.") from None
        return health
