"""An application that calls two aliases through every gateway, while canaries move one of them.

A caller must see no error while any of its alias's models is healthy. From outside, a model's health at one instant
cannot be known, so the run arranges for it: both aliases can fall back to a spare model, which no fault is aimed at.
"""

import asyncio
import itertools
import random
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import aiohttp

from seatrial_common.commands.aliases import move_alias
from seatrial_common.commands.submissions import submit
from seatrial_common.contract.aliases import Alias, Promotion
from seatrial_common.contract.events import HealthChanged, StatusChanged
from seatrial_common.contract.request_log import RequestRow
from seatrial_common.messaging.streams import LEASE_SECONDS
from seatrial_common.queries.flow import current_flow
from seatrial_common.queries.servers import server_of
from seatrial_log.filters import Filter
from seatrial_log.reader import LogReader
from tests.support.waiting import events, eventually, status_is

ALIASES = ("listed", "plain")
"""The first lists its fallbacks and has the canaries. The second falls back to `previous`, as is the default."""
BODY = {"chat_history": [], "generation_params": {"best_of": 1, "max_output_tokens": 1}}


class Failure(NamedTuple):
    alias: str
    gateway: str
    began: float
    ended: float
    body: str


class Application:
    def __init__(self, world, seed):
        self.world, self.bus, self.chance = world, world.bus, random.Random(seed)
        self.answers, self.failures, self.models = Counter(), [], []
        self.replies = {}
        """The gateway and its process, by the id of each request that was sent while the faults went on."""

    async def deploy(self):
        """Deploys two models on the servers that other submissions share, and the spare on one of its own."""

        async def is_gate_declared():
            return "review" in (await current_flow(self.bus)).gates

        await eventually(is_gate_declared)
        for fields in ({"profile": "s0"}, {"profile": "q4"}, {"profile": "s0", "dedicated": True}):
            body = {"model_repo": "org/one", "generation_params": {"best_of": 1, "max_output_tokens": 8}, **fields}
            self.models.append((await submit(self.bus, body)).submission_id)
        for name in self.models:
            await status_is(self.bus, name, "deployed", seconds=300)
        self.first, self.second, self.spare = self.models
        self.spare_server = (await server_of(self.bus, self.spare, 1)).name
        for alias, name, fallbacks in (
            ("plain", self.spare, None),
            ("plain", self.first, None),
            ("listed", self.first, [self.second, self.spare]),
        ):
            promotion = Promotion(submission_id=name, fallbacks=fallbacks, force=True)
            await move_alias(self.bus, "promote", alias, promotion, None)
        for gateway, alias in itertools.product(self.world.gateways, ALIASES):
            await eventually(lambda gateway=gateway, alias=alias: self._is_answered_by(gateway, alias, self.first))
        self.failures.clear()

    @asynccontextmanager
    async def running(self):
        async with asyncio.TaskGroup() as tasks:
            callers = itertools.product(self.world.gateways, ALIASES)
            loops = [tasks.create_task(self._keep_calling(*each)) for each in callers]
            loops.append(tasks.create_task(self._keep_moving()))
            yield
            for loop in loops:
                loop.cancel()

    async def call(self, gateway, alias, replies=None):
        """Returns the model that answered. A gateway that has been killed gives no reply, which is not recorded."""
        began, url = time.monotonic(), f"{gateway}/models/{alias}/predict"
        pid = self.world.gateway_members[gateway].pid
        with suppress(aiohttp.ClientConnectionError, aiohttp.ClientPayloadError):
            async with aiohttp.request("POST", url, json=BODY, headers=self.world.headers) as response:
                body = await response.text()
                if replies is not None:
                    replies[response.headers["X-Request-Id"]] = gateway, pid
                if response.status == 200:
                    self.answers[alias, response.headers["X-Seatrial-Model"]] += 1
                    return response.headers["X-Seatrial-Model"]
                self.failures.append(Failure(alias, gateway, began, time.monotonic(), body))
        return None

    async def violations(self):
        """Names each error that a caller should not have seen, and each alias that is not as its model's state says."""
        found = [f"a caller of {it.alias} saw {it.body}" for it in self.failures if not await self._is_excused(it)]
        for name in ALIASES:
            alias = await self.bus.get(Alias, name=name)
            is_deployed = (await self.bus.get(StatusChanged, submission_id=alias.submission_id)).status == "deployed"
            if alias.degraded == is_deployed:
                found.append(f"{name} has degraded={alias.degraded}, and its model has deployed={is_deployed}")
            for gateway in self.world.gateways if is_deployed else ():
                if (answered := await self.call(gateway, name)) not in alias.serving:
                    found.append(f"the traffic of {name} has not returned to {alias.serving}, but goes to {answered}")
        return found + await asyncio.to_thread(self._violations_of_the_log)

    def _violations_of_the_log(self):
        """A gateway that is killed loses the records that it had not published. No other fault may lose one."""
        rows = LogReader(self.world.store).query(RequestRow, Filter(), ["id"], "SELECT id FROM log")
        copies, members = Counter(row["id"] for row in rows), self.world.gateway_members
        due = {name for name, (gateway, pid) in self.replies.items() if members[gateway].pid == pid}
        found = [f"the request {name} has no record" for name in due - copies.keys()]
        freezes = [each for member, own in self.world.freezes.items() if "recorder" in member.name for each in own]
        if all(ended - began < LEASE_SECONDS / 2 for began, ended in freezes):  # Or a write may outlast its lease.
            found += [f"the request {name} has {count} records" for name, count in copies.items() if count > 1]
        return found

    async def _is_excused(self, failure):
        """A frozen gateway's timeouts all expire, and a busy machine can starve the spare or put it to sleep."""
        freezes = self.world.freezes[self.world.gateway_members[failure.gateway]]
        if any(began <= failure.ended and failure.began <= ended for began, ended in freezes):
            return True
        healths = await events(self.bus, HealthChanged, submission_id=self.spare, run=1)
        return any(each.health != "healthy" for each in healths)

    async def _is_answered_by(self, gateway, alias, model):
        return await self.call(gateway, alias) == model

    async def _keep_calling(self, gateway, alias):
        while True:
            await self.call(gateway, alias, self.replies)
            await asyncio.sleep(0.3)

    async def _keep_moving(self):
        """Starts a canary of whichever model `listed` does not point to, and now and then rolls it back."""
        while True:
            alias = await self.bus.get(Alias, name="listed")
            if alias.canary is None:
                candidate = self.second if alias.submission_id == self.first else self.first
                body = {"submission_id": candidate, "canary": [30, 60], "step_seconds": 1, "step_requests": 2}
                await self.bus.send("submission.requested.promote", {"alias": "listed", "force": True, **body})
            elif self.chance.random() < 0.1:
                await self.bus.send("submission.requested.rollback", {"alias": "listed", "revision": alias.revision})
            await asyncio.sleep(2)
