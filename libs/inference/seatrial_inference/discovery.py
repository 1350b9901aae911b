"""Finds a run's predictor."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial_common.contract.events import Health, HealthChanged
from seatrial_common.errors import NotReadyError
from seatrial_common.stages.run import Run
from seatrial_common.stages.waking import kept_awake
from seatrial_inference.predict import PredictClient, unreachable

_RETURN_SECONDS = 120


@asynccontextmanager
async def deployed_client(run: Run, host: str | None = None) -> AsyncIterator[PredictClient]:
    """Yield a client of the run's predictor, and keep the predictor awake meanwhile.

    If the predictor is not ready this raises NotReadyError, so that the stage waits without holding a slot.
    """
    await require_health(run)
    async with kept_awake(run):
        endpoint, token = await run.locate(host)
        cause = "it is not ready"
        if run.submission.provider:
            cause = "the gateway, which serves hosted models, does not answer at its own URL or SEATRIAL_GATEWAY_URL"
        if endpoint is None:
            raise _not_ready(cause, _RETURN_SECONDS)
        async with PredictClient(endpoint, run.id, token) as client:
            if not await client.is_ready(timeout=30):
                raise _not_ready(cause, _RETURN_SECONDS)
            yield client


async def require_health(run: Run) -> None:
    """Make the stage wait while the run is unhealthy.

    The wait needs no limit, because either the deployer brings the predictor back or the run ends.
    """
    health = await run.get(HealthChanged)
    if health and health.health is Health.UNHEALTHY:
        raise _not_ready("it is being replaced", math.inf)


def _not_ready(detail: str, seconds: float) -> NotReadyError:
    error = unreachable(detail)
    return NotReadyError(error.code, error.message, error.remedy, waiting="predictor", seconds=seconds)
