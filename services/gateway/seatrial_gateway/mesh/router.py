"""The one path of every inference request: resolve the name, call the targets until one answers, and record it."""

import asyncio
import random
import time
from collections import defaultdict
from contextlib import suppress
from typing import TypeVar

import aiohttp

from seatrial_common.contract.keys import Key
from seatrial_common.messaging.meter import Meter
from seatrial_common.process.http import HttpError
from seatrial_gateway.hosted.replies import NoReplyError
from seatrial_gateway.keys import Keys
from seatrial_gateway.mesh.calls import InferenceCall
from seatrial_gateway.mesh.canaries import CanaryCounter
from seatrial_gateway.mesh.fallbacks import count_fallback, final_error
from seatrial_gateway.mesh.limits import Limits
from seatrial_gateway.mesh.log_entry import LogEntry
from seatrial_gateway.mesh.record import Attempt, RequestRecord
from seatrial_gateway.mesh.recordings import RecordingRules
from seatrial_gateway.mesh.relay import count_tokens
from seatrial_gateway.mesh.spending import Spending
from seatrial_gateway.mesh.targets import Plan, no_upstream, resolve
from seatrial_gateway.mesh.token_bounds import likely_prompt_tokens
from seatrial_gateway.mesh.transcript import Transcript
from seatrial_gateway.mesh.upstream import UpstreamError
from seatrial_gateway.mesh.waker import Waker
from seatrial_gateway.view import View

T = TypeVar("T")

_MAX_SHADOW_REQUESTS = 64
"""Open at once for each alias. A shadow that cannot keep up gets fewer copies."""


class Router:
    def __init__(self, view: View, session: aiohttp.ClientSession, keys: Keys) -> None:
        self.meter = Meter(view.bus.for_requests())
        self.spending = Spending(view.bus.for_requests(), self.meter)
        self.limits = Limits(self.spending)
        self.canaries = CanaryCounter(view)
        self.recording = RecordingRules(view.bus.for_requests())
        self._waker = Waker(view)
        self._view = view
        self._session = session
        self._keys = keys
        self._shadow_requests = defaultdict[str, set[asyncio.Task[None]]](set)

    async def serve(self, name: str, call: InferenceCall[T], key: Key, entry: LogEntry) -> T:
        """Answer a request for a model, a blend or an alias, within the key's limits, or raise an HttpError."""
        plan = resolve(self._view, name, entry.user, key)
        record = RequestRecord(plan, key.name or None, entry.user)
        entry.call, entry.record = call, record
        await self.limits.reserve(key, record, lambda: self._most_use(call, plan))
        try:
            if plan.shadow and len(open_requests := self._shadow_requests[name]) < _MAX_SHADOW_REQUESTS:
                copy = RequestRecord(Plan(name, plan.shadow, plan.alias), None, entry.user)
                open_requests.add(task := asyncio.create_task(self._call_shadow(call.for_shadow(), copy)))
                task.add_done_callback(open_requests.discard)
            return await self._call_targets(call, record, entry)
        finally:
            self.limits.settle(key, record)

    def _most_use(self, call: InferenceCall[object], plan: Plan) -> tuple[int, float]:
        """Return the most tokens that a request can use, and the most that they can cost."""
        most_tokens, most_cost = 0, 0.0
        for target in plan.targets:
            if (route := self._view.routes.get(target.model_id)) and (upstream := route.upstream):
                tokens = call.most_tokens(upstream, target)
                most_tokens = max(most_tokens, tokens)
                most_cost = max(most_cost, upstream.cost_of(tokens, 0), upstream.cost_of(0, tokens))
        return most_tokens, most_cost

    async def _call_shadow(self, call: InferenceCall[object], record: RequestRecord) -> None:
        """Send a copy. If a provider may be paid for it, the shadow's owner is charged, until their budget is spent."""
        if self._view.has_hosted_member(shadow := record.plan.targets[0].submission_id):
            record.caller = self._view.routes[shadow].status.developer_uid or None
        with suppress(HttpError):
            if key := self._keys.named(record.caller):
                self.limits.require_budget(key)
            await self._call_targets(call, record)
        if record.caller:
            for attempt in record.attempts:
                self.spending.count_own(record.caller, attempt.usage.tokens, attempt.usage.cost)

    async def _call_targets(self, call: InferenceCall[T], record: RequestRecord, entry: LogEntry | None = None) -> T:
        error = None
        draw = random.random()
        try:
            for target in record.plan.targets:
                if error and not target.takes_over_from(record.attempts[-1].target, error):
                    continue
                record.attempts.append(attempt := Attempt(target, self._view.routes.get(target.model_id)))
                if entry:
                    attempt.request_id = entry.id
                    entry.recording = self.recording.rule_for(record.plan, target, draw)
                    attempt.transcript = Transcript() if entry.recording or entry.is_arena else None
                try:
                    return await self._call(call, record.plan, attempt)
                except HttpError as failure:
                    attempt.error = error = failure
            raise final_error(record.attempts)
        finally:
            self._count_usage(record)
            self.canaries.count(record)
            count_fallback(record)

    async def _call(self, call: InferenceCall[T], plan: Plan, attempt: Attempt) -> T:
        if attempt.route is None or attempt.route.upstream is None:
            raise no_upstream(plan, attempt.target, attempt.route)
        upstream = await self._waker.ensure_awake(attempt.route.upstream)
        began = time.monotonic()
        try:
            reply = await call.send(self._session, upstream, attempt)
        except asyncio.CancelledError:  # The client has left, and the model has worked on its prompt all the same.
            if not attempt.usage.prompt_tokens:
                attempt.usage.prompt_tokens = likely_prompt_tokens(call.body, upstream.serving.max_model_len)
            raise
        except NoReplyError as error:
            count_tokens(attempt.usage, {"usage": error.usage})
            raise
        except UpstreamError as error:
            if error.code == "unreachable" and await self._waker.has_gone_to_sleep(upstream):
                return await self._call(call, plan, attempt)
            raise
        finally:
            attempt.usage.cost = upstream.cost_of(attempt.usage.prompt_tokens, attempt.usage.completion_tokens)
        if attempt.error is None:
            attempt.seconds = time.monotonic() - began
        return reply

    def _count_usage(self, record: RequestRecord) -> None:
        alias = record.plan.alias.name if record.plan.alias else None
        for attempt in record.attempts:
            if attempt.route:
                attempt.usage.errors = int(attempt.error is not None)
                status = attempt.route.status
                self.meter.count(attempt.usage, status.submission_id, status.developer_uid, alias, record.caller)
