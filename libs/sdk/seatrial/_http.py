"""The implementation of the client that talks to a gateway over HTTP."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from io import BytesIO
from typing import Any
from urllib.parse import quote

import aiohttp
from pydantic import ValidationError
from pydantic_core import from_json
from yarl import URL

from seatrial.client import Client, checked_id
from seatrial_common.contract.aliases import Alias, Move
from seatrial_common.contract.api import RECEIPT_HEADER, Error
from seatrial_common.contract.control import DeadLetter, Pause
from seatrial_common.contract.events import HealthChanged, LogLine, Receipt, Repeated, StatusChanged
from seatrial_common.contract.feedback import Feedback, Notice
from seatrial_common.contract.filters import Filter
from seatrial_common.contract.flow import Flow
from seatrial_common.contract.policy import PolicyState
from seatrial_common.contract.predict import PredictRequest, PredictResponse
from seatrial_common.contract.usage import UsageQuery, UsageReport
from seatrial_common.errors import FinalError, OutageError, PlatformError, SeatrialError, SubmissionError
from seatrial_common.messaging.bus import encode
from seatrial_common.queries.aliases import AliasState, checked_alias
from seatrial_common.queries.comparison import Comparison
from seatrial_common.queries.flow import StageState
from seatrial_common.queries.leaderboard import LeaderboardRow
from seatrial_common.queries.listing import Summary
from seatrial_common.queries.report import RunReport
from seatrial_common.queries.timeline import KINDS, SubmissionEvent
from seatrial_common.telemetry import tracing

_OUTAGE_SECONDS = 30
"""For how long a call that is safe to repeat waits for a gateway that has answered before."""
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=330)
_MAX_LINE = 2**21
_PAGE = 1000
_ALIAS_ROUTES = {"promote": ("PUT", ""), "rollback": ("POST", "/rollback"), "unalias": ("DELETE", "")}
_KINDS = dict(reversed(KINDS))


class HttpClient(Client):
    def __init__(self, url: str, key: str | None, session: aiohttp.ClientSession) -> None:
        self.url = url.rstrip("/")
        self.key = key
        self._session = session
        self._has_answered = False

    @classmethod
    @asynccontextmanager
    async def connect(cls, url: str, key: str | None) -> AsyncIterator["HttpClient"]:
        headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {key}"} if key else {})}
        async with aiohttp.ClientSession(headers=headers, timeout=_TIMEOUT, read_bufsize=_MAX_LINE) as session:
            yield cls(url, key, session)

    async def publish(self, body: Mapping[str, object]) -> Receipt:
        fields = {**body, "request_id": body.get("request_id") or uuid.uuid4().hex}  # So that a repeat is harmless.
        if "members" in fields:
            fields["submissions"] = fields.pop("members")
        return await self._receipt("/models/submit" if "members" not in body else "/models/submit_blend", fields)

    async def request(
        self,
        action: str,
        submission_id: str,
        run: int | None = None,
        stage: str | None = None,
        force: bool = False,
        suites: Sequence[str] = (),
    ) -> Receipt:
        given = {"run": run, "stage": stage, "force": "true" if force else None, "suite": list(suites) or None}
        query = URL().with_query({key: value for key, value in given.items() if value is not None})
        return await self._receipt(f"/models/{checked_id(submission_id)}/{quote(action, safe='')}{query}")

    async def status(self, submission_id: str) -> StatusChanged:
        return (await self.report(submission_id)).status

    async def report(self, submission_id: str) -> RunReport:
        details = await self.call("GET", f"/models/{checked_id(submission_id)}?logs=false")
        status = StatusChanged.model_validate(details)
        health = {**details, "reason": details["health_reason"], "time": details["health_since"]}
        return RunReport(
            status,
            status.endpoint,
            {name: _event("stage", outcome) for name, outcome in details["stages"].items()},
            details["ended_at"],
            {name: _event("progress", step) for name, step in details["progress"].items()},
            HealthChanged.model_validate(health) if details["health"] else None,
            Flow(stages=details["flow"]),
            details["trace_url"],
            details["visibility"],
            Notice.model_validate(details["notice"]) if details.get("notice") else None,
            {name: _event("stage", outcome) for name, outcome in details.get("failed_reruns", {}).items()},
        )

    async def events(self, submission_id: str) -> AsyncGenerator[SubmissionEvent]:
        path = f"/models/{checked_id(submission_id)}/events"
        cursor = ""
        while True:  # A stream that breaks goes on from its last event.
            async with await self._send("GET", path, headers={"Last-Event-ID": cursor}) as response:
                fields: dict[str, str] = {}
                try:
                    async for line in response.content:
                        name, _, value = line.decode().rstrip("\r\n").partition(": ")
                        fields[name] = value
                        if not line.strip() and "data" in fields:
                            cursor = fields["id"]
                            data = fields.pop("data")
                            if fields["event"] in _KINDS:
                                yield _event(fields["event"], from_json(data))
                except (aiohttp.ClientError, TimeoutError):
                    pass
            await asyncio.sleep(0.5)

    async def logs(self, submission_id: str) -> list[LogLine]:
        details = await self.call("GET", f"/models/{checked_id(submission_id)}")
        return [LogLine.model_validate(line) for line in details["logs"]]

    async def select(self, wanted: Filter) -> list[Summary]:
        query = URL().with_query({**wanted.model_dump(mode="json", exclude_none=True), "limit": _PAGE})
        found = [Summary.model_validate(row) async for _, row in self._rows(f"/models/{query}")]
        return sorted(found, key=lambda each: each.time)

    async def predict(self, submission_id: str, request: PredictRequest) -> PredictResponse:
        body = request.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        return PredictResponse.model_validate(
            await self.call("POST", f"/models/{checked_id(submission_id)}/predict", body)
        )

    async def leaderboard(self, limit: int = 200) -> dict[str, LeaderboardRow]:
        rows = self._rows(f"/leaderboard?limit={min(limit, _PAGE)}", limit)
        return {name: LeaderboardRow.model_validate(row) async for name, row in rows}

    async def compare(self, a: str, b: str) -> Comparison:
        return Comparison.model_validate(await self.call("GET", f"/compare?a={checked_id(a)}&b={checked_id(b)}"))

    async def aliases(self) -> list[AliasState]:
        return [AliasState.model_validate(each) for each in (await self.call("GET", "/aliases")).values()]

    async def alias(self, name: str) -> AliasState:
        return AliasState.model_validate(await self.call("GET", f"/aliases/{checked_alias(name)}"))

    async def alias_history(self, name: str) -> list[Alias]:
        return [Alias.model_validate(it) for it in await self.call("GET", f"/aliases/{checked_alias(name)}/history")]

    async def move_alias(self, action: str, name: str, move: Move) -> AliasState:
        method, ending = _ALIAS_ROUTES[action]
        body = move.model_dump(exclude_defaults=True)
        return AliasState.model_validate(await self.call(method, f"/aliases/{checked_alias(name)}{ending}", body))

    async def sum_usage(self, query: UsageQuery) -> UsageReport:
        parameters = URL().with_query(query.model_dump(mode="json"))
        return UsageReport.model_validate(await self.call("GET", f"/usage{parameters}"))

    async def policy(self) -> PolicyState:
        return PolicyState.model_validate(await self.call("GET", "/policy"))

    async def policy_history(self) -> list[PolicyState]:
        return [PolicyState.model_validate(each) for each in await self.call("GET", "/policy/history")]

    async def feedback(self, name: str, limit: int = 100) -> list[Feedback]:
        found = list[Feedback]()
        path = f"/feedback/{checked_id(name)}?limit={min(limit, 1000)}"
        while path and len(found) < limit:
            response = await self._send("GET", path)
            found += map(Feedback.model_validate, reversed((await self._json(response))["feedback"].values()))
            path = _next_page(response)
        return found[:limit]

    async def stages(self) -> list[StageState]:
        return [StageState.model_validate(each) for each in await self.call("GET", "/stages")]

    async def remove_stage(self, name: str) -> None:
        await self.call("DELETE", f"/stages/{quote(name, safe='')}")

    async def switch(self, wanted: Pause) -> Pause:
        path = f"/stages/{wanted.stage}/{'pause' if wanted.paused else 'resume'}"
        return Pause.model_validate(await self.call("POST", path, {"why": wanted.why}))

    async def dead_letters(self) -> list[DeadLetter]:
        return [DeadLetter.model_validate(each) for each in await self.call("GET", "/dead-letters")]

    async def replay(self, seq: int, discard: bool = False) -> list[DeadLetter]:
        letters = await self.call("POST", f"/dead-letters/{seq:d}/{'discard' if discard else 'replay'}")
        return [DeadLetter.model_validate(each) for each in letters]

    async def call(self, method: str, path: str, body: Mapping[str, object] | None = None) -> Any:
        return await self._json(await self._send(method, path, body))

    async def _receipt(self, path: str, body: Mapping[str, object] | None = None) -> Receipt:
        try:
            response = await self._send("POST", path, body, repeatable=body is not None)
        except SubmissionError as refusal:
            return Receipt(seq=0, verdict="rejected", reason=refusal.reason())
        warning = (await self._json(response)).get("warning")
        return Receipt.model_validate({**from_json(response.headers[RECEIPT_HEADER]), "reason": warning})

    async def _rows(self, path: str | None, limit: float = float("inf")) -> AsyncIterator[tuple[str, Any]]:
        """Yield the keys and values of a list that comes in pages."""
        while path and limit > 0:
            response = await self._send("GET", path)
            for row in (await self._json(response)).items():
                if (limit := limit - 1) >= 0:
                    yield row
            path = _next_page(response)

    async def _json(self, response: aiohttp.ClientResponse) -> Any:
        try:
            return json.loads(await response.read())  # A page of records can be nested deeper than `from_json` allows.
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._unreachable(error) from None
        except ValueError:
            raise self._not_a_gateway(response.status) from None

    async def _send(
        self,
        method: str,
        path: str,
        body: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        repeatable: bool = False,
    ) -> aiohttp.ClientResponse:
        """Return a successful response. Waits out a rate limit, and a short outage if the call is repeatable."""
        deadline = time.monotonic() + _OUTAGE_SECONDS
        data = None if body is None else encode(body)
        while True:
            try:
                response = await self._session.request(
                    method,
                    self.url + path,
                    data=data and BytesIO(data),
                    headers={**(headers or {}), **tracing.carrier()},
                )
                if response.status in (200, 202):
                    self._has_answered = True
                    return response
                error = self._error(response.status, await response.read())
            except (aiohttp.ClientError, TimeoutError) as cause:
                error = self._unreachable(cause)
            may_retry = isinstance(error, OutageError) and self._has_answered and (repeatable or method == "GET")
            if not (error.code == "rate_limited" or may_retry) or time.monotonic() > deadline:
                raise error
            await asyncio.sleep(1)

    def _error(self, status: int, body: bytes) -> SeatrialError:
        try:
            fault = Error.model_validate_json(body).error
        except ValidationError:
            return self._unreachable(f"HTTP {status}") if status in (502, 503, 504) else self._not_a_gateway(status)
        kind: type[SeatrialError] = SubmissionError if status < 500 else PlatformError
        if status in (401, 403) or fault.code == "rate_limited":
            kind = FinalError
        elif status == 503:
            kind = OutageError
        remedy = "Give a key: `--key`, SEATRIAL_API_KEY, or `key=`." if status == 401 else fault.remedy
        return kind(fault.code, fault.message, remedy or "")

    def _unreachable(self, cause: object) -> OutageError:
        message = f"No gateway answers at {self.url} ({str(cause) or type(cause).__name__})."
        return OutageError("gateway_unreachable", message, "Check the URL, and that the gateway runs.")

    def _not_a_gateway(self, status: int) -> FinalError:
        message = f"What answers at {self.url} is no Seatrial gateway (HTTP {status})."
        return FinalError("not_a_gateway", message, "Check the URL.")


def _event(name: str, fields: dict[str, Any]) -> Any:
    return (Repeated if name == "stage" and "take" in fields else _KINDS[name]).model_validate(fields)


def _next_page(response: aiohttp.ClientResponse) -> str:
    return response.headers.get("Link", "").partition("<")[2].partition(">")[0]
