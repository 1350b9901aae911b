"""Shares each pool's GPUs, and one machine's memory, among all replicas of all services.

Nothing can deadlock: a run that waits holds no slot, and the only GPUs that it can hold meanwhile are its service's.
A measurement that could never fit beside a deployed service is refused.
"""

import asyncio
from collections.abc import Callable, Mapping

import structlog

from seatrial_common.contract.events import StageName, StatusChanged
from seatrial_common.contract.hardware import HardwareProfile
from seatrial_common.contract.status import Status
from seatrial_common.errors import FinalError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.records.pools import MEMORY, Claim, Pool
from seatrial_common.records.workloads import Owner
from seatrial_common.stages.run import Run
from seatrial_runtimes.port import Runtime, ServiceSpec, Workload
from seatrial_runtimes.specs import workload_of

log = structlog.get_logger()

_LONGEST_NAP = 30


def gpus_for(hardware: HardwareProfile, stage: str) -> int:
    if stage in (StageName.QUANTIZE, StageName.FIDELITY):
        return hardware.job.num_gpus
    return hardware.num_gpus * (hardware.max_replicas if stage == StageName.DEPLOY else 1)


class Budget:
    """Claims are recorded in a pool without a budget too, so that one which is set later counts what runs."""

    def __init__(self, bus: Bus, budgets: Mapping[str, int]) -> None:
        self.bus = bus
        self.budgets = budgets

    async def admit(self, run: Run, spec: ServiceSpec | None = None) -> RetryAfter | None:
        """Queues the run, and says when to ask again. A run that can never fit is let in, for `hold` to refuse.

        With a spec, the claim is that service's, whichever run asks for it.
        """
        try:
            return await self._ask(run, spec)
        except FinalError:
            return None

    async def hold(self, run: Run, spec: ServiceSpec | None = None) -> None:
        """Returns when the stage has its GPUs, which is at once if it was admitted."""
        if await self._ask(run, spec):
            async with run.waiting(run.waiting_for or "gpus", "Waiting for room"):
                while later := await self._ask(run, spec):
                    await asyncio.sleep(later.seconds)

    async def release(self, owner: Owner) -> None:
        """Looks in every pool, since the profile may have changed since the claim."""
        async for stored in self.bus.history(Pool):
            if stored.event.claim_of(owner):
                await self._change(stored.event.name, lambda pool: pool.left_by(owner))

    async def remove(self, runtime: Runtime, workload: Workload) -> None:
        """Its room is free only once it has gone."""
        await runtime.delete(workload)
        await self.release(workload.owner)

    async def pools(self) -> list[Pool]:
        return list({stored.event.name: stored.event async for stored in self.bus.history(Pool)}.values())

    def _need(self, run: Run, spec: ServiceSpec | None) -> tuple[str, int]:
        """The pool, and how much of it."""
        gpus = gpus_for(run.hardware, run.stage)
        if spec and not gpus and MEMORY in self.budgets:  # One that is larger than the budget runs alone.
            return MEMORY, min(spec.memory // 2**20, self.budgets[MEMORY])
        return run.hardware.pool, gpus

    async def _ask(self, run: Run, spec: ServiceSpec | None) -> RetryAfter | None:
        name, gpus = self._need(run, spec)
        status = await self.bus.last(StatusChanged, submission_id=run.id) if gpus else None
        if status is None:
            return None
        owner = spec.owner if spec else workload_of(run.submission, run.number, run.stage).owner
        before = (await self.bus.get(Pool, name=name) or Pool(name=name)).claim_of(owner)
        if before and before.granted:
            return None
        late = status.event.status is Status.DEPLOYED and run.stage != StageName.DEPLOY
        wanted = Claim(owner=owner, gpus=gpus, since=status.seq, late=late)
        self._refuse_the_impossible(run, beside_its_service=late)
        pool = await self._change(name, lambda pool: pool.joined_by(wanted))
        claim = pool.claim_of(owner)
        queue = pool.queue
        if claim and claim.granted:
            return None
        ahead = queue.index(claim) if claim else len(queue)
        message = f"Waiting for {gpus} of pool {name}'s GPUs: {pool.held} in use, {ahead} ahead in the queue"
        if name == MEMORY:
            message = f"Waiting for {gpus} MiB of memory: {pool.held} of {self.budgets[name]} in use, {ahead} ahead"
        await run.progress(message, waiting="memory" if name == MEMORY else "gpus")
        if claim and not before:
            log.info(message, submission_id=run.id, run=run.number, stage=run.stage, trace_id=status.event.trace_id)
        return RetryAfter(min(_LONGEST_NAP, 1 + ahead))

    def _refuse_the_impossible(self, run: Run, beside_its_service: bool) -> None:
        hardware = run.hardware
        served = gpus_for(run.hardware, StageName.DEPLOY)
        own = gpus_for(hardware, run.stage)
        needed = served + own if beside_its_service else max(served, own)
        if needed > self.budgets.get(hardware.pool, needed):
            raise FinalError(
                "over_budget",
                f"This run needs {needed} GPUs at once, and pool {hardware.pool} has {self.budgets[hardware.pool]}.",
                "Raise SEATRIAL_GPU_BUDGETS, then redeploy. Or submit it again with a smaller hardware profile.",
            )

    async def _change(self, name: str, change: Callable[[Pool], Pool]) -> Pool:
        def decide(last: Pool | None) -> Pool | None:
            pool = change(last or Pool(name=name)).granting(self.budgets.get(name))
            return None if pool == last else pool

        stored = await self.bus.update(Pool, decide, name=name)
        return stored.event if stored else Pool(name=name)
