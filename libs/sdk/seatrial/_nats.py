"""The implementation of the client that talks to NATS, and to the gateway for what only a gateway can do."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from seatrial._gateway import find_gateway
from seatrial._http import HttpClient
from seatrial.client import POLL_SECONDS, Client
from seatrial_common.commands import operations, submissions
from seatrial_common.commands.aliases import move_alias
from seatrial_common.contract.aliases import Alias, Move, Promotion
from seatrial_common.contract.control import DeadLetter, Pause
from seatrial_common.contract.events import LogLine, Receipt, StatusChanged
from seatrial_common.contract.feedback import Feedback
from seatrial_common.contract.filters import Filter
from seatrial_common.contract.policy import PolicyState
from seatrial_common.contract.predict import PredictRequest, PredictResponse
from seatrial_common.contract.usage import UsageQuery, UsageReport
from seatrial_common.errors import OutageError, SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.aliases import AliasState, all_alias_states, read_alias_history, read_alias_state
from seatrial_common.queries.comparison import Comparison, read_comparison
from seatrial_common.queries.dead_letters import all_dead_letters
from seatrial_common.queries.flow import StageState, stage_states
from seatrial_common.queries.leaderboard import LeaderboardRow, read_leaderboard
from seatrial_common.queries.listing import Summary, select_submissions
from seatrial_common.queries.policy import read_policy, read_policy_history
from seatrial_common.queries.report import RunReport, report_of
from seatrial_common.queries.submissions import read_logs, read_status
from seatrial_common.queries.timeline import SubmissionEvent, Timeline
from seatrial_common.queries.usage import read_usage
from seatrial_common.settings import ClientSettings
from seatrial_common.stages import registry


class NatsClient(Client):
    def __init__(self, bus: Bus, settings: ClientSettings, jaeger_url: str | None) -> None:
        self._bus = bus
        self._settings = settings
        self._jaeger_url = jaeger_url

    async def call(self, method: str, path: str, body: Mapping[str, object] | None = None) -> Any:
        async with self._gateway() as gateway:
            return await gateway.call(method, path, body)

    async def publish(self, body: Mapping[str, object]) -> Receipt:
        if body.get("hf_auth_token"):  # The stream keeps even what is rejected.
            remedy = "Store it with `seatrial secret set NAME`, and give hf_token_secret. Or submit through a gateway."
            raise SubmissionError("invalid_submission", "hf_auth_token is never sent over NATS.", remedy)
        return await submissions.submit(self._bus, body)

    async def request(
        self,
        action: str,
        submission_id: str,
        run: int | None = None,
        stage: str | None = None,
        force: bool = False,
        suites: Sequence[str] = (),
    ) -> Receipt:
        receipt = await submissions.request(self._bus, action, submission_id, run, stage, force, suites)
        if receipt.verdict == "accepted":
            await submissions.wait_until_applied(self._bus, receipt)
        return receipt

    async def status(self, submission_id: str) -> StatusChanged:
        return await read_status(self._bus, submission_id.strip())

    async def report(self, submission_id: str) -> RunReport:
        return await report_of(self._bus, await self.status(submission_id), self._jaeger_url)

    async def events(self, submission_id: str) -> AsyncGenerator[SubmissionEvent]:
        timeline = Timeline(self._bus, (await self.status(submission_id)).submission_id)
        while True:
            for _, _, event in await timeline.read_new():
                yield event
            await asyncio.sleep(POLL_SECONDS)

    async def logs(self, submission_id: str) -> list[LogLine]:
        return await read_logs(self._bus, (await self.status(submission_id)).submission_id)

    async def select(self, wanted: Filter) -> list[Summary]:
        return await select_submissions(self._bus, wanted)

    async def predict(self, submission_id: str, request: PredictRequest) -> PredictResponse:
        async with self._gateway() as gateway:
            try:
                return await gateway.predict(submission_id, request)
            except OutageError as error:
                if error.code == "gateway_unreachable":
                    error.remedy = "Check that the gateway runs. If it has another URL here, set SEATRIAL_GATEWAY_URL."
                raise

    async def leaderboard(self, limit: int = 200) -> dict[str, LeaderboardRow]:
        return await read_leaderboard(self._bus, limit)

    async def compare(self, a: str, b: str) -> Comparison:
        return await read_comparison(self._bus, await self.status(a), await self.status(b))

    async def aliases(self) -> list[AliasState]:
        return await all_alias_states(self._bus)

    async def alias(self, name: str) -> AliasState:
        return await read_alias_state(self._bus, name)

    async def alias_history(self, name: str) -> list[Alias]:
        return await read_alias_history(self._bus, name)

    async def move_alias(self, action: str, name: str, move: Move) -> AliasState:
        if isinstance(move, Promotion) and (move.developer_uid or move.readers):
            async with self._gateway() as gateway:  # Only a gateway knows the names of all keys.
                return await gateway.move_alias(action, name, move)
        return await move_alias(self._bus, action, name, move, self._settings.nats_user)

    async def sum_usage(self, query: UsageQuery) -> UsageReport:
        return await read_usage(self._bus, query)

    async def policy(self) -> PolicyState:
        return await read_policy(self._bus)

    async def policy_history(self) -> list[PolicyState]:
        return await read_policy_history(self._bus)

    async def feedback(self, name: str, limit: int = 100) -> list[Feedback]:
        async with self._gateway() as gateway:
            return await gateway.feedback(name, limit)

    async def stages(self) -> list[StageState]:
        return await stage_states(self._bus)

    async def remove_stage(self, name: str) -> None:
        await registry.remove_stage(self._bus, name)

    async def switch(self, wanted: Pause) -> Pause:
        return await operations.set_pause(self._bus, wanted)

    async def dead_letters(self) -> list[DeadLetter]:
        return await all_dead_letters(self._bus)

    async def replay(self, seq: int, discard: bool = False) -> list[DeadLetter]:
        return await operations.replay(self._bus, seq, discard)

    @asynccontextmanager
    async def _gateway(self) -> AsyncIterator[HttpClient]:
        """Connect to the gateway that is announced on the bus."""
        async with HttpClient.connect(*await find_gateway(self._bus, self._settings)) as gateway:
            yield gateway
