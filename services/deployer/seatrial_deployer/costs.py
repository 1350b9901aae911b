"""Meters the time for which each server holds its hardware, and shares it out among the server's runs."""

import asyncio
import time

from seatrial_common.contract.submission import Submission
from seatrial_common.contract.usage import Amounts
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease
from seatrial_common.messaging.meter import Meter
from seatrial_common.queries.aliases import all_aliases, with_members
from seatrial_deployer.servers import all_servers
from seatrial_deployer.settings import DeployerSettings
from seatrial_runtimes.port import Runtime

_LONGEST_GAP = 4
"""In intervals. Of a longer time without a look, nothing is known."""


class CostMeter:
    def __init__(self, bus: Bus, runtime: Runtime, settings: DeployerSettings) -> None:
        self._bus = bus
        self._runtime = runtime
        self._settings = settings
        self._meter = Meter(bus)
        self._submissions: dict[str, Submission | None] = {}

    async def run(self) -> None:
        """In one replica at a time."""
        interval = self._settings.usage_interval
        async with Lease(self._bus, "costs").when_free():
            looked = time.monotonic()
            while True:
                await asyncio.sleep(interval)
                before, looked = looked, time.monotonic()
                await self.count(min(looked - before, _LONGEST_GAP * interval) / 3600)

    async def count(self, hours: float) -> None:
        """As if the servers had stood for that long as they do now."""
        aliases = dict[str, list[str | None]]()
        for alias in await all_aliases(self._bus):
            for named in set(await with_members(self._bus, alias.serving)):
                aliases.setdefault(named, []).append(alias.name)
        servers = await self._servers()
        await self._know({named for runs in servers.values() for named in runs})
        for name, runs in servers.items():
            submissions = [each for named in runs if (each := self._submissions[named])]
            hardware = self._settings.profiles.get(submissions[0].hardware) if submissions else None
            if not (hardware and (hardware.num_gpus or hardware.price_per_hour)):
                continue
            replicas = service.replicas if (service := await self._runtime.inspect_service(name)) else 0
            for submission in submissions if replicas else ():
                for alias_name in (names := aliases.get(submission.submission_id, [None])):
                    share = hours * replicas / len(submissions) / len(names)
                    amounts = Amounts(gpu_hours=share * hardware.num_gpus, cost=share * (hardware.price_per_hour or 0))
                    self._meter.count(amounts, submission.submission_id, submission.developer_uid, alias_name)
        await self._meter.store()

    async def _servers(self) -> dict[str, list[str]]:
        """The submissions on each. A profiler's predictor, or one of the first release, has only its owner."""
        shared = {it.owner: [run.submission_id for run in it.runs] for it in await all_servers(self._bus)}
        workloads = [each for each in await self._runtime.list_workloads() if each.kind == "service"]
        return {each.name: shared.get(each.owner, [each.owner.submission_id]) for each in workloads}

    async def _know(self, wanted: set[str]) -> None:
        known = self._submissions
        self._submissions = {it: known.get(it) or await self._bus.get(Submission, submission_id=it) for it in wanted}
