"""Meters the time for which each server holds its hardware, and shares it out among the server's runs."""

import asyncio
import time

from seatrial_common.contract.events import StageName
from seatrial_common.contract.submission import Submission
from seatrial_common.contract.usage import Amounts
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease
from seatrial_common.messaging.meter import Meter
from seatrial_common.queries.aliases import all_aliases, with_members
from seatrial_common.queries.servers import all_servers
from seatrial_deployer.settings import DeployerSettings
from seatrial_runtimes.port import Runtime

_INTERVAL_SECONDS = 15
_MAX_CHARGED_SECONDS = 60
"""The most time that one measurement is charged for. Nothing is known of the servers during a longer gap."""


class CostMeter:
    def __init__(self, bus: Bus, runtime: Runtime, settings: DeployerSettings) -> None:
        self._bus = bus
        self._runtime = runtime
        self._settings = settings
        self._meter = Meter(bus)
        self._submissions: dict[str, Submission | None] = {}

    async def run(self) -> None:
        """Meter the servers for ever, in one replica at a time."""
        async with Lease(self._bus, "costs").when_free():
            measured_at = time.monotonic()
            while True:
                await asyncio.sleep(_INTERVAL_SECONDS)
                before, measured_at = measured_at, time.monotonic()
                await self.count(min(measured_at - before, _MAX_CHARGED_SECONDS) / 3600)

    async def count(self, hours: float) -> None:
        """Charge this many hours to the runs of each server that holds hardware now."""
        aliases = dict[str, list[str | None]]()
        for alias in await all_aliases(self._bus):
            for submission_id in set(await with_members(self._bus, alias.serving)):
                aliases.setdefault(submission_id, []).append(alias.name)
        servers = await self._servers()
        await self._load_submissions({submission_id for runs, _ in servers.values() for submission_id in runs})
        for (name, takes_traffic), (runs, gpu_share) in servers.items():
            submissions = [each for submission_id in runs if (each := self._submissions[submission_id])]
            hardware = self._settings.profiles.get(submissions[0].hardware) if submissions else None
            if not (hardware and (hardware.num_gpus or hardware.price_per_hour)):
                continue
            replicas = service.replicas if (service := await self._runtime.inspect_service(name)) else 0
            for submission in submissions if replicas else ():
                for alias_name in (names := aliases.get(submission.submission_id, [None])):
                    share = hours * replicas * gpu_share / len(submissions) / len(names)
                    amounts = Amounts(gpu_hours=share * hardware.num_gpus, cost=share * (hardware.price_per_hour or 0))
                    owner = submission.submission_id, submission.developer_uid
                    self._meter.count(amounts, *owner, alias_name, server=name if takes_traffic else None)
        await self._meter.store()

    async def _servers(self) -> dict[tuple[str, bool], tuple[list[str], float]]:
        """Map each model service's name, and whether it takes traffic, to its submissions and its share of a GPU."""
        servers = {
            (each.name, False): ([each.owner.submission_id], 1.0)
            for each in await self._runtime.list_workloads()
            if each.owner.stage is StageName.PROFILE and each.owner.submission_id
        }
        for server in await all_servers(self._bus):
            runs = [run.submission_id for run in server.spec.runs.values()]
            servers[server.name, True] = runs, server.spec.predictor.config.gpu_share
        return servers

    async def _load_submissions(self, wanted: set[str]) -> None:
        known = self._submissions
        self._submissions = {
            each: known.get(each) or await self._bus.get(Submission, submission_id=each) for each in wanted
        }
