"""What the gateway keeps of the stream: who is live, where each answers, and the ratings."""

import asyncio
from collections import OrderedDict
from contextlib import aclosing, suppress
from dataclasses import dataclass

from seatrial_client.leaderboard import Standing, unrated_standing
from seatrial_client.roster import Roster
from seatrial_client.submissions import endpoint_of
from seatrial_common.bus import Bus
from seatrial_common.contract.blends import Blend, Member
from seatrial_common.contract.events import StageName, StatusChanged
from seatrial_common.contract.feedback import Rating
from seatrial_common.contract.results import ScoreResult
from seatrial_common.contract.status import Status
from seatrial_common.contract.submission import Submission
from seatrial_common.reruns import standing_outcome
from seatrial_common.tail import tail
from seatrial_gateway.mesh.upstream import Upstream
from seatrial_gateway.settings import GatewaySettings

_ID_AT = {"status": 2, "endpoint": 2, "pinned": 2, "stage": 3, "repeated": 3}
"""Which token of a subject is the id."""
_CACHED_STANDINGS = 2000
_DEFAULT_TIMEOUT = 60


@dataclass(frozen=True)
class Route:
    status: StatusChanged
    upstream: Upstream | None = None
    """A model's, once it may have traffic."""
    members: tuple[Member, ...] = ()


class View:
    def __init__(self, bus: Bus, settings: GatewaySettings) -> None:
        self._bus, self._settings = bus, settings
        self.roster = Roster(bus)
        self.routes: dict[str, Route] = {}
        self.ratings: dict[str, Rating] = {}
        self._standings: OrderedDict[str, Standing] = OrderedDict()
        self._seq = self._changes = 0

    async def load(self) -> None:
        await self.roster.load()
        for status in self.roster.deployed:
            await self._refresh(status.submission_id)
        self._seq = self.roster.seq

    async def follow(self) -> None:
        async for entries in self.roster.follow(subject=None):
            moved = set[str]()
            for tokens in (entry.subject.split(".") for entry in entries):
                if at := _ID_AT.get(tokens[1]):
                    self._outdate(tokens[at])
                    if tokens[1] in ("status", "endpoint") or tokens[2] == StageName.SCORE:
                        moved.add(tokens[at])
            await asyncio.gather(*map(self._refresh, moved))
            self._seq = entries[-1].seq if entries else self._seq

    async def follow_ratings(self) -> None:
        async with aclosing(tail(self._bus, Rating.STREAM, None, 0)) as batches:
            async for batch in batches:
                for rating in (Rating.model_validate_json(entry.data) for entry in batch.entries):
                    self.ratings[rating.submission_id] = rating

    async def reach(self, seq: int) -> None:
        """So that a caller sees the effect of its own request."""
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                while self._seq < seq:
                    await asyncio.sleep(0.005)

    async def standing(self, submission_id: str) -> Standing | None:
        if (found := self._standings.get(submission_id)) is None:
            seen = self._changes
            if (found := await unrated_standing(self._bus, submission_id)) is None:
                return None
            if seen == self._changes:
                self._standings[submission_id] = found
            if len(self._standings) > _CACHED_STANDINGS:
                self._standings.popitem(last=False)
        return found.rated(self.ratings.get(submission_id))

    async def _refresh(self, submission_id: str) -> None:
        status = self.roster.live.get(submission_id)
        if status is None or status.status is not Status.DEPLOYED:
            self.routes.pop(submission_id, None)
        elif status.kind == "blend":
            blend = await self._bus.get(Blend, submission_id=submission_id)
            self.routes[submission_id] = Route(status, members=tuple(blend.members if blend else ()))
        else:
            self.routes[submission_id] = Route(status, await self._upstream(status))

    def _outdate(self, submission_id: str) -> None:
        self._standings.pop(submission_id, None)
        self._changes += 1

    async def _upstream(self, status: StatusChanged) -> Upstream | None:
        named, settings = status.submission_id, self._settings
        if status.required_score is not None:
            scored = await standing_outcome(self._bus, StageName.SCORE, named, status.run)
            result = scored.event.result if scored else None
            if not result or ScoreResult.model_validate(result).family_friendly_score < status.required_score:
                return None
        if (endpoint := await endpoint_of(self._bus, status)) is None:
            return None
        if (known := self.routes.get(named)) and known.upstream and known.upstream.endpoint == endpoint:
            return known.upstream  # With its open requests and its breaker.
        submission = await self._bus.get(Submission, submission_id=named)
        hardware = settings.profiles.get(submission.hardware) if submission else None
        timeout = hardware.mesh_timeout if hardware else _DEFAULT_TIMEOUT
        return Upstream(named, endpoint, timeout, settings.mesh_connections, settings.predictor_host)
