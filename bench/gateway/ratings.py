"""Measures how fast battles are counted, and how long a refit of the ratings takes."""

import asyncio
import json
import random
import time

from bench.platform import Platform
from bench.tables import heading, row
from seatrial_common.contract.feedback import Battle, Rating
from seatrial_common.messaging.bus import Bus
from seatrial_deployment_manager.ratings.ledger import Ledger
from tests.support.gateway import deploy
from tests.support.waiting import eventually

MODELS = 1000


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
