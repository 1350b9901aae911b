"""Prints the gateway's and the ratings' tables of docs/reference/benchmarks.md. It needs an idle machine."""

import asyncio
import json
import random
import resource
import time
from statistics import median, quantiles

import aiohttp
import psutil
from aiohttp import web

from bench.platform import Platform, platform
from bench.tables import heading, row
from seatrial_common.contract.feedback import Battle, Rating
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.ports import free_port
from seatrial_deployment_manager.ratings.ledger import Ledger
from tests.support.gateway import OPERATOR_KEY, bearer, deploy
from tests.support.predictors import reply, scripted
from tests.support.waiting import eventually

BODY = {"chat_history": [{"sender": "user", "message": "Some words of a conversation. " * 7}] * 20}
OPEN = 1000
CALLS = 3000
MODELS = 1000


async def mesh(stack: Platform) -> None:
    """The model answers at once, so that all of the difference is the gateway's."""
    together = asyncio.Barrier(OPEN)
    port = free_port()

    async def answer(_number: int, body: dict[str, object]) -> web.Response:
        if body.get("seed"):
            await together.wait()
        return reply()

    async with (
        scripted(answer) as (endpoint, _),
        stack.service("gateway", gateway_port=port) as gateway,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True) as session,
    ):

        async def call(url: str, **more: int) -> float:
            started = time.perf_counter()
            async with session.post(url, json={**BODY, **more}, headers=bearer(OPERATOR_KEY)) as got:
                await got.read()
            return 1000 * (time.perf_counter() - started)

        meshed = f"http://127.0.0.1:{port}/models/{await deploy(stack.bus, 'bench/model', endpoint)}/predict"
        pairs = [(await call(f"{endpoint}/predict"), await call(meshed)) for _ in range(CALLS)]
        heading(f"{CALLS} calls each way, in turn", "Way", "Median ms", "p99 ms")
        for way, times in zip(("direct", "through the mesh"), zip(*pairs, strict=True), strict=True):
            row(way, f"{median(times):.2f}", f"{quantiles(times, n=100)[-1]:.2f}")
        held = await asyncio.gather(*(call(meshed, seed=1) for _ in range(OPEN)))
        heading("The model answers only once all are open", "Open requests", "Slowest s", "The gateway's MiB")
        row(len(held), max(held) / 1000, psutil.Process(gateway.pid).memory_info().rss // 2**20)


def battles(models: list[str], count: int) -> list[dict[str, str]]:
    chance = random.Random(0)
    strengths = {model: chance.gauss(0, 100) for model in models}
    found = []
    for number in range(count):
        a, b = chance.sample(models, 2)
        winner, loser = (a, b) if chance.random() < 1 / (1 + 10 ** ((strengths[b] - strengths[a]) / 400)) else (b, a)
        found.append({"battle_id": str(number), "winner": winner, "loser": loser})
    return found


async def publish(bus: Bus, bodies: list[dict[str, str]]) -> None:
    """Every thousandth is acknowledged, which paces the rest."""
    for number, body in enumerate(bodies, 1):
        await (bus.client if number % 1000 else bus.js).publish(Battle.SUBJECT, json.dumps(body).encode())


async def intake(stack: Platform) -> None:
    models = [await deploy(stack.bus, f"bench/m{index}") for index in range(100)]
    bodies = battles(models, 200_000)
    started = time.perf_counter()

    async def all_rated() -> bool:
        await asyncio.sleep(0.2)
        return sum(each.battles for each in await stack.bus.latest(Rating)) == 2 * len(bodies)

    await publish(stack.bus, bodies)
    await eventually(all_rated)
    heading("From the first publish until the published ratings count them all", "Battles", "Seconds", "A second")
    row(len(bodies), seconds := time.perf_counter() - started, round(len(bodies) / seconds))


def refit() -> None:
    models = [f"m{index}" for index in range(MODELS)]
    ledger = Ledger()
    ledger.add([(seq, Battle.model_validate(body)) for seq, body in enumerate(battles(models, 10**6))])
    started = time.perf_counter()
    ratings, _ = ledger.rate(models, None, 1000)
    heading("A refit from nothing, with intervals", "Models", "Battles", "Seconds")
    row(len(ratings), sum(each.wins for each in ratings.values()), f"{time.perf_counter() - started:.2f}")


async def main() -> None:
    async with platform() as stack, stack.service("deployment-manager", rating_floor=0):
        await mesh(stack)
        await intake(stack)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * OPEN, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    asyncio.run(main())
    refit()
