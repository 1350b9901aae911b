"""Hosts the `evaluate` stage, which the flow has from the first suite on, and which is a gate while any suite is."""

import asyncio
from functools import partial

from seatrial_common.contract.suites import EVALUATE, has_gates
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.service import Component, run_components
from seatrial_common.queries.flow import current_flow
from seatrial_common.queries.policy import with_policy
from seatrial_common.stages.registry import declare_stages
from seatrial_common.storage.store import Store
from seatrial_evals.stage import evaluate_stage
from seatrial_scorer.settings import ScorerSettings
from seatrial_scorer.suite_versions import publish_suite_versions

_POLL_SECONDS = 0.5


async def evaluation_components(bus: Bus, settings: ScorerSettings, store: Store) -> list[Component]:
    """Return what evaluates runs. If no suite has been registered yet, that is a task which waits for the first."""

    async def is_wanted() -> bool:
        # Once it is declared, runs wait for it, even if the last suite has been taken away.
        return bool((await with_policy(bus, settings)).suites) or EVALUATE in (await current_flow(bus)).by_name

    async def is_gate() -> bool:
        return has_gates((await with_policy(bus, settings)).suites)

    async def components() -> list[Component]:
        slots = settings.score_slots
        stage = evaluate_stage(settings, settings, store, await is_gate(), slots, settings.judge_submission, settings)

        async def follow_gates() -> None:
            declared = stage.declaration
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                if (gate := await is_gate()) != declared.gate:
                    await declare_stages(bus, [declared := declared.model_copy(update={"gate": gate})])

        return [stage, follow_gates, partial(publish_suite_versions, bus, settings)]

    async def start_when_wanted() -> None:
        while True:
            if await is_wanted():
                return await run_components(await components(), bus, settings)
            await asyncio.sleep(_POLL_SECONDS)

    return await components() if await is_wanted() else [start_when_wanted]
