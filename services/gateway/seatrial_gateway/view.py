"""The gateway's cache of the streams: the routes and the aliases.

It is filled by `seatrial_common.queries`, and follows the streams. So inference reads nothing from NATS, and goes on
while NATS is away.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

import structlog
from prometheus_client import Gauge
from pydantic import ValidationError

from seatrial_common.contract.aliases import Alias
from seatrial_common.contract.blends import Member
from seatrial_common.contract.events import Health, StageName, StatusChanged
from seatrial_common.contract.keys import Key
from seatrial_common.contract.openai import Serving
from seatrial_common.contract.status import Status
from seatrial_common.contract.submission import Submission
from seatrial_common.contract.visibility import Visibility, VisibilityChanged
from seatrial_common.messaging.bus import Bus, is_outage
from seatrial_common.messaging.tail import Entry
from seatrial_common.queries.aliases import all_aliases
from seatrial_common.queries.health import has_required_score, health_of
from seatrial_common.queries.live import LiveSubmissions
from seatrial_common.queries.outcomes import current_outcome
from seatrial_common.queries.report import endpoint_of
from seatrial_common.queries.server_tokens import run_token
from seatrial_common.queries.submissions import read_submission
from seatrial_common.queries.visibility import usable_members, visibility_of
from seatrial_common.records.artifacts import SourceCheck
from seatrial_common.records.policy import PolicyRevision
from seatrial_common.records.scores import Labels
from seatrial_common.telemetry.metrics import HANDLER_ERRORS
from seatrial_gateway.hosted.providers import Providers, ReadSecret
from seatrial_gateway.hosted.upstream import HostedUpstream
from seatrial_gateway.leaderboard_cache import CONSUMER, LeaderboardCache
from seatrial_gateway.mesh.replicas import Replicas
from seatrial_gateway.mesh.upstream import Upstream
from seatrial_gateway.settings import GatewaySettings

log = structlog.get_logger()

DEGRADED = Gauge("seatrial_alias_degraded", "1 while an alias's own model is unhealthy or not deployed.", ["alias"])
UNHEALTHY = Gauge("seatrial_unhealthy_models", "Deployed models whose predictor does not answer.")

_ID_AT = {"status": 2, "endpoint": 2, "health": 2, "pinned": 2, "stage": 3, "repeated": 3}
"""The position of the submission's id in each kind of subject."""
_VISIBILITY_SUBJECTS = (VisibilityChanged.at(submission_id=""), SourceCheck.at(submission_id=""))
_LABELS = Labels.at().partition("*")[0]
_DEFAULT_TIMEOUT = 60
_CATCH_UP_SECONDS = 10
"""It usually takes milliseconds, but a busy machine can hold the gateway up for seconds."""
_SWITCH_SECONDS = 1800
"""The longest that a model is expected to take to wake."""


@dataclass(frozen=True)
class Route:
    """A deployed submission, with the models that answer for it."""

    status: StatusChanged
    members: list[Member]
    """The members that a blend may use, or else the model itself."""
    upstream: Upstream | None
    """Its own predictor. None for a blend, and for a model that may have no traffic yet."""
    visibility: Visibility = "private"


class View:
    def __init__(self, bus: Bus, settings: GatewaySettings, read_secret: ReadSecret) -> None:
        self.bus = bus
        self.providers = Providers(bus, settings, read_secret)
        self._hosted: dict[str, tuple[int, HostedUpstream]] = {}
        """The run and the connection of each live hosted model. The stages use it before it has a route."""
        self._settings = settings
        self.live = LiveSubmissions(bus)
        self.routes: dict[str, Route] = {}
        self.aliases: dict[str, Alias] = {}
        self._previous: dict[str, tuple[str | None, float]] = {}
        """What each alias pointed to before its last move, and when it moved."""
        self.leaderboard = LeaderboardCache(bus)
        self._seq = 0
        HANDLER_ERRORS.labels(CONSUMER)
        UNHEALTHY.set_function(lambda: sum(it.upstream.unhealthy for it in self.routes.values() if it.upstream))

    async def load(self) -> None:
        await self.live.load()
        await self.providers.refresh()
        for status in self.live.deployed:
            await self._refresh(status.submission_id)
        self.aliases = {alias.name: alias for alias in await all_aliases(self.bus)}
        self._seq = self.live.position
        self._report_degraded()

    async def follow(self) -> None:
        """Keep the routes and the aliases up to date with the stream, for ever."""
        async for entries in self.live.follow(subject=None):
            changed = set[str]()
            visibility_changed = False
            for entry in entries:
                tokens = entry.subject.split(".")
                if entry.subject == PolicyRevision.SUBJECT:  # A provider's list decides who may blend its models.
                    await self.providers.refresh()
                    visibility_changed = True
                elif entry.subject.startswith(_VISIBILITY_SUBJECTS):
                    visibility_changed = True
                    self.leaderboard.invalidate(tokens[-1])
                    changed.add(tokens[-1])
                elif entry.subject.startswith(_LABELS):
                    self.leaderboard.invalidate(tokens[3])
                    changed.add(tokens[3])
                elif at := _ID_AT.get(tokens[1]):
                    self.leaderboard.invalidate(tokens[at])
                    if tokens[1] in ("status", "endpoint", "health") or tokens[2] == StageName.SCORE:
                        changed.add(tokens[at])
            if visibility_changed:  # A blend's members, and its own visibility, follow from those of its models.
                changed.update(name for name, route in self.routes.items() if route.status.kind == "blend")
            await asyncio.gather(*map(self._refresh, changed))
            for entry in entries:  # After the routes, so that an alias never points to one that is not there yet.
                if entry.subject.startswith(Alias.at(name="")):
                    self._apply_alias(entry)
            self._report_degraded()
            self._seq = entries[-1].seq if entries else self._seq

    async def catch_up_to(self, seq: int) -> None:
        """Wait until the cache has read that sequence, so that a caller sees the effect of its own request."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                while self._seq < seq:
                    await asyncio.sleep(0.005)

    def members(self, route: Route) -> list[tuple[Member, Upstream]]:
        """Return the route's members that are deployed and may have traffic, each with its predictor."""
        routes = ((member, self.routes.get(member.submission_id)) for member in route.members)
        return [(member, own.upstream) for member, own in routes if own and own.upstream]

    def provider_of(self, model_id: str) -> str | None:
        return route.status.provider if (route := self.routes.get(model_id)) else None

    def has_hosted_member(self, submission_id: str) -> bool:
        route = self.routes.get(submission_id)
        return route is not None and any(self.provider_of(member.submission_id) for member in route.members)

    def forbidden_provider(self, name: str, key: Key) -> str | None:
        """Return a provider that does not list the key, if a submission or an alias has only such models to call."""
        if self.providers.allows_all(key):
            return None
        route = self.routes.get(alias.serving[0] if (alias := self.aliases.get(name)) else name)
        providers = ([it.provider for _, it in self.members(route)] or [route.status.provider]) if route else []
        return None if any(self.providers.allows(each, key) for each in providers) else next(iter(providers), None)

    async def hosted_upstream(self, status: StatusChanged) -> HostedUpstream:
        """Return the connection of a live hosted run, with what its stress check has found, if that has ended."""
        run, upstream = self._hosted.get(status.submission_id, (0, None))
        if upstream is None or run != status.run:
            submission = await read_submission(self.bus, status.submission_id)
            assert isinstance(submission, Submission)
            upstream = HostedUpstream(submission, self.providers, self._settings.mesh_connections)
            self._hosted[status.submission_id] = status.run, upstream
        if not upstream.serving.model_fields_set:
            serving = await self._result(status, StageName.STRESS_CHECK, "serving")
            upstream.serving = Serving.model_validate(serving or {})
        return upstream

    def is_in_service(self, route: Route) -> bool:
        """Return whether any member may have traffic and is not unhealthy, however busy it is."""
        return any(upstream.is_in_service for _, upstream in self.members(route))

    def previous_submission(self, alias: str) -> str | None:
        """Return what the alias pointed to before its last move, if that move is recent."""
        submission_id, moved_at = self._previous.get(alias, (None, 0))
        return submission_id if time.monotonic() - moved_at < _SWITCH_SECONDS else None

    def _report_degraded(self) -> None:
        for name, alias in self.aliases.items():
            route = self.routes.get(alias.serving[0])
            DEGRADED.labels(name).set(route is None or not self.is_in_service(route))

    def _apply_alias(self, entry: Entry) -> None:
        try:
            alias = Alias.model_validate_json(entry.data)
        except ValidationError:
            HANDLER_ERRORS.labels(CONSUMER).inc()
            log.error("Passed over an unreadable alias", seq=entry.seq)
            return
        if (known := self.aliases.get(alias.name)) and known.revision > alias.revision:  # Only a move raises it.
            return
        if alias.submission_id is None:
            self.aliases.pop(alias.name, None)
            self._previous.pop(alias.name, None)
            DEGRADED.remove(alias.name)
            return
        if known and known.submission_id != alias.submission_id:
            self._previous[alias.name] = known.submission_id, time.monotonic()
        self.aliases[alias.name] = alias

    async def _refresh(self, submission_id: str) -> None:
        """Rebuild a submission's route. If its records cannot be read, only that one route is lost."""
        try:
            await self._build_route(submission_id)
        except Exception as error:
            if is_outage(error):
                raise
            HANDLER_ERRORS.labels(CONSUMER).inc()
            log.exception("No route could be made", submission_id=submission_id)
            self.routes.pop(submission_id, None)

    async def _build_route(self, submission_id: str) -> None:
        if (status := self.live.statuses.get(submission_id)) is None:
            self._hosted.pop(submission_id, None)
        if status is None or status.status is not Status.DEPLOYED:
            self.routes.pop(submission_id, None)
        else:
            members = await usable_members(self.bus, submission_id)
            visibility = await visibility_of(self.bus, submission_id)
            self.routes[submission_id] = Route(status, members, await self._upstream(status), visibility)

    async def _upstream(self, status: StatusChanged) -> Upstream | None:
        if not await has_required_score(self.bus, status):
            return None
        if status.provider:
            return await self.hosted_upstream(status)
        if (endpoint := await endpoint_of(self.bus, status)) is None:
            return None
        known = self.routes.get(status.submission_id)
        upstream = known.upstream if known else None  # It keeps its open requests and its breaker.
        if upstream is None or upstream.endpoint != endpoint:
            upstream = await self._connect(status, endpoint)
        upstream.token = await run_token(self.bus, status.submission_id, status.run)
        health = await health_of(self.bus, status)
        upstream.set_health(unhealthy=health is not None and health.health is Health.UNHEALTHY)
        upstream.asleep = health if health and health.needs_waking else None
        return upstream

    async def _connect(self, status: StatusChanged, endpoint: str) -> Upstream:
        submission_id = status.submission_id
        submission = await read_submission(self.bus, submission_id)
        settings = self._settings
        hardware = settings.profiles.get(submission.hardware) if isinstance(submission, Submission) else None
        timeout = hardware.mesh_timeout if hardware else _DEFAULT_TIMEOUT
        upstream = Upstream(submission_id, endpoint, timeout, settings.mesh_connections, settings.predictor_host)
        if isinstance(submission, Submission):
            upstream.generation_params = submission.generation_params
            upstream.system_prompt = submission.system_prompt
        upstream.serving = Serving.model_validate(await self._result(status, StageName.STRESS_CHECK, "serving") or {})
        if url := await self._result(status, StageName.DEPLOY, "replicas_url"):
            upstream.replicas = Replicas(str(url))
        return upstream

    async def _result(self, status: StatusChanged, stage: str, field: str) -> object:
        """Return one field of a stage's result for the current run, or None."""
        stored = await current_outcome(self.bus, stage, status.submission_id, status.run)
        return (stored.event.result or {}).get(field) if stored else None
