"""Serves each hosted run to the stages as a predictor would, so that no stage needs the provider's key.

These routes take the run's token and no API key. They answer from the time when the run is accepted.
"""

import hmac
from functools import partial

import aiohttp
from aiohttp import web

from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.openai import model_card
from seatrial_common.contract.providers import HOSTED_RUNS_PATH, PAYER_HEADER
from seatrial_common.contract.status import LIVE
from seatrial_common.contract.usage import Amounts
from seatrial_common.process.http import HttpError, read_object
from seatrial_common.queries.server_tokens import token_seed
from seatrial_gateway.hosted.replies import STREAM, HostedReply
from seatrial_gateway.hosted.requests import CHAT, COMPLETIONS, PREDICT
from seatrial_gateway.hosted.upstream import HostedUpstream, note_hops
from seatrial_gateway.mesh.targets import require_provider
from seatrial_gateway.routing import Gateway


class HostedRuns:
    def __init__(self, gateway: Gateway, session: aiohttp.ClientSession) -> None:
        self._gateway = gateway
        self._session = session

    def routes(self) -> list[web.RouteDef]:
        root = HOSTED_RUNS_PATH + "{id:[a-z0-9_-]+}/{run:[0-9]{1,9}}"
        return [
            web.get(f"{root}/healthz", self._health),
            web.get(f"{root}/v1/models", self._models),
            *(web.post(root + path, partial(self._generate, path)) for path in (PREDICT, CHAT, COMPLETIONS)),
        ]

    async def _health(self, request: web.Request) -> web.Response:
        status, _ = await self._run_of(request)
        return web.json_response({"submission_id": status.submission_id})

    async def _models(self, request: web.Request) -> web.Response:
        status, upstream = await self._run_of(request)
        context = upstream.serving.max_model_len or await upstream.listed_context(self._session)
        card = model_card(upstream.name, int(status.time.timestamp())) | vars(upstream.serving)
        return web.json_response({"object": "list", "data": [card | {"max_model_len": context}]})

    async def _generate(self, path: str, request: web.Request) -> web.StreamResponse:
        """Answer a stage's request, and charge it to the submission's owner or to the key that it names.

        A named key must be allowed the provider, and have budget left. An owner need not, so that a check which has
        begun can end.
        """
        status, upstream = await self._run_of(request)
        router = self._gateway.router
        if key := self._gateway.access.keys.named(request.headers.get(PAYER_HEADER)):
            require_provider(self._gateway.view, status.submission_id, key)
            router.limits.require_budget(key)
        payer = request.headers.get(PAYER_HEADER, status.developer_uid) or None
        body = await read_object(request)
        note_hops(request.headers)
        reply = None
        used = Amounts(requests=1)
        response = web.StreamResponse(headers={"Content-Type": STREAM})
        try:
            async with upstream.call(self._session, path, body) as reply:
                if reply.content_type != STREAM:
                    whole = b"".join([chunk async for chunk in reply.content.iter_any()])
                    return web.Response(body=whole, content_type=reply.content_type)
                async for chunk in reply.content.iter_any():
                    await response.prepare(request)
                    await response.write(chunk)
        except HttpError:
            used.errors = 1
            if not response.prepared:  # A stream that has begun just ends without its `[DONE]`.
                raise
        finally:
            if isinstance(reply, HostedReply):
                used.prompt_tokens, used.completion_tokens = reply.usage.prompt_tokens, reply.usage.completion_tokens
                used.cost = upstream.cost_of(used.prompt_tokens, used.completion_tokens)
            router.meter.count(used, status.submission_id, status.developer_uid, alias=None, caller=payer)
            if payer:
                router.spending.count_own(payer, used.tokens, used.cost)
        return response

    async def _run_of(self, request: web.Request) -> tuple[StatusChanged, HostedUpstream]:
        bus, view = self._gateway.bus, self._gateway.view
        submission_id, run = request.match_info["id"], int(request.match_info["run"])
        seed = await token_seed(bus)  # Read each time, since an operator may replace it.
        given = request.headers.get("Authorization", "").removeprefix("Bearer ").encode(errors="replace")
        if not hmac.compare_digest(given, seed.token_for_hosted(submission_id, run).encode()):
            raise HttpError(401, "not_permitted", "This route is for the stages.", "Use `run.client` in a stage.")
        if (status := view.live.statuses.get(submission_id)) is None or status.run < run:
            await view.catch_up_to(await bus.end_of(StatusChanged.STREAM))
            status = view.live.statuses.get(submission_id)
        if not (status and status.provider and status.run == run and status.status in LIVE):
            raise HttpError(404, "not_deployed", f"Run {run} of {submission_id} is not a live hosted model.")
        return status, await view.hosted_upstream(status)
