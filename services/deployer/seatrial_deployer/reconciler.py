"""Brings a dead predictor back.

A completed deploy stays unacknowledged for as long as its run is live, and comes round again every few seconds.
So JetStream holds the list of what should run and shares it among replicas, and a restart has nothing to replay.
"""

import structlog
from prometheus_client import Counter

from seatrial_common.bus import Bus
from seatrial_common.consumer import Delivery, Later
from seatrial_common.contract.events import Outcome, StageName
from seatrial_common.contract.results import DeployResult
from seatrial_common.contract.status import Status
from seatrial_common.errors import SeatrialError
from seatrial_common.run import Run
from seatrial_deployer.settings import DeployerSettings
from seatrial_deployer.stages import Deployments, announce
from seatrial_runtimes.port import Runtime

log = structlog.get_logger()

REVIVALS = Counter("seatrial_predictor_revivals", "Times that a live run's service had to be started again.")


class Reconciler:
    def __init__(self, bus: Bus, runtime: Runtime, deployments: Deployments, settings: DeployerSettings) -> None:
        self._bus = bus
        self._runtime = runtime
        self._deployments = deployments
        self._settings = settings

    async def handle(self, delivery: Delivery) -> Later | None:
        outcome = delivery.read(Outcome)
        if outcome.outcome != "completed":
            return None
        run = await Run.of(self._bus, self._settings, outcome, StageName.DEPLOY)
        status = await run.status()
        if status.run != run.number or status.status not in (Status.PENDING, Status.DEPLOYED):
            return None
        try:
            service = await self._runtime.inspect_service(run.name)
            if service is None:
                with run.traced("revive", delivery.headers):
                    await self._revive(run)
            elif service.endpoint:
                await announce(run, service.endpoint)
        except SeatrialError as error:
            log.warning("The predictor cannot be restored yet", submission_id=run.id, error=error.message)
            return Later(self._settings.retry_delay_max)
        return Later(self._settings.reconcile_interval)

    async def _revive(self, run: Run) -> None:
        log.warning("The predictor is gone; starting it again")
        REVIVALS.inc()
        try:
            async with run.timed():
                await self._deployments.deploy(run, (await run.result(DeployResult)).image)
        finally:
            await self._deployments.after_deploy(run)
