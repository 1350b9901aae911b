"""Measures the recorder's memory, and lookups among a million records, for docs/reference/benchmarks.md.

Real NATS, Garage, a recorder and a gateway run as processes. It needs an idle machine.
"""

import argparse
import asyncio
import random
import time
from collections.abc import Iterator
from datetime import timedelta
from itertools import accumulate, islice
from statistics import median

import aiohttp
import psutil

from bench.platform import Platform, platform
from bench.tables import heading, row
from seatrial_cli.stack import installer
from seatrial_cli.stack.garage import Garage
from seatrial_common.contract.base import now
from seatrial_common.contract.request_log import RequestRow
from seatrial_common.messaging.streams import TRANSIT_STREAM
from seatrial_common.process.ports import free_port
from seatrial_common.settings import StoreSettings
from seatrial_common.storage.store import Store
from seatrial_log.transit import Publisher
from tests.support.gateway import OPERATOR_KEY, bearer
from tests.support.request_log import request_row

DAYS = 30
RECORDS_PER_USER = 50
LOOKUPS = 20
MAX_BACKLOG_BYTES = 32 * 2**20


def traffic(count: int) -> Iterator[RequestRow]:
    """Yield requests over 30 days, each with about 1 kB of text whose words have the frequencies of Zipf's law."""
    chance = random.Random(0)
    vocabulary = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 8))) for _ in range(20_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(vocabulary) + 1)))
    began = now() - timedelta(days=DAYS)
    for number in range(count):
        prompt, reply = (" ".join(chance.choices(vocabulary, cum_weights=weights, k=size)) for size in (110, 50))
        at = began + timedelta(days=DAYS) * number / count
        user = f"user-{chance.randrange(max(1, count // RECORDS_PER_USER))}"
        yield request_row(prompt, reply, at, user=user, latency=chance.random(), expires_at=at + timedelta(days=90))


async def record(stack: Platform, count: int, settings: dict[str, str]) -> list[RequestRow]:
    """Publish the records as fast as the recorder takes them, and return a sample of them."""

    async def until_backlog_is_at_most(size: int) -> None:
        while (await stack.bus.js.stream_info(TRANSIT_STREAM)).state.bytes > size:
            await asyncio.sleep(0.05)

    rows, sample, chance = traffic(count), list[RequestRow](), random.Random(1)
    async with stack.service("recorder", **settings) as recorder:
        process, started, written = psutil.Process(recorder.pid), time.perf_counter(), 0
        heading("The recorder, as it writes", "Records", "Seconds", "Its CPU seconds", "Its highest MiB in this tenth")
        for tenth in range(1, 11):
            highest = 0
            while batch := list(islice(rows, min(500, count * tenth // 10 - written))):
                await Publisher(stack.bus).publish(batch)
                await until_backlog_is_at_most(MAX_BACKLOG_BYTES)
                highest = max(highest, process.memory_info().rss)
                sample.append(chance.choice(batch))
                written += len(batch)
            await until_backlog_is_at_most(0)
            highest = max(highest, process.memory_info().rss)
            row(f"{written:,}", time.perf_counter() - started, sum(process.cpu_times()[:2]), highest // 2**20)
    return chance.choices(sample, k=LOOKUPS)


async def look_up(stack: Platform, sample: list[RequestRow], settings: dict[str, str]) -> None:
    port = free_port()
    async with (
        stack.service("gateway", gateway_port=port, **settings) as gateway,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}", headers=bearer(OPERATOR_KEY), raise_for_status=True) as http,
    ):

        async def timed(path: str) -> tuple[float, int]:
            started = time.perf_counter()
            async with http.get(path) as response:
                found = await response.json()
            return time.perf_counter() - started, len(found.get("requests", [found]))

        lookups = {
            "a new gateway's first lookup, by id": [f"/requests/{sample[0].id}"],
            "by id": [f"/requests/{each.id}" for each in sample],
            "by user": [f"/requests?user={each.user}" for each in sample],
            "the newest 50": ["/requests"] * 3,
            "a status that no record has": ["/requests?status=500"] * 3,
            "text that no record has": ["/requests?text=xyz"],
        }
        heading("GET /requests", "Lookup", "Calls", "Median records", "Median s", "Slowest s", "The gateway's MiB")
        for name, paths in lookups.items():
            seconds, counts = zip(*[await timed(path) for path in paths], strict=True)
            memory = psutil.Process(gateway.pid).memory_info().rss // 2**20
            row(name, len(paths), round(median(counts)), f"{median(seconds):.2f}", f"{max(seconds):.2f}", memory)


async def main(count: int) -> None:
    async with platform() as stack:
        garage = Garage(stack.home, installer.ensure_installed(installer.GARAGE), "seatrial")
        try:
            await garage.start()
            settings = {f"s3_{key}": value for key, value in garage.access}
            sample = await record(stack, count, settings)
            store = Store(StoreSettings(**settings))
            files = store.objects(store.uri("log/"))
            heading("The bucket", "Files", "MB")
            row(len(files), sum(file.size for file in files) / 1e6)
            await look_up(stack, sample, settings)
        finally:
            await garage.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    asyncio.run(main(parser.parse_args().records))
