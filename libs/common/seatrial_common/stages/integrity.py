"""Records that an artifact may be damaged. Predictors check all its bytes, so the quantizer need not."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial_common.errors import SeatrialError
from seatrial_common.messaging.bus import Bus
from seatrial_common.records.artifacts import Integrity, artifact_key


@asynccontextmanager
async def reporting_damage(bus: Bus, artifact_uri: str) -> AsyncIterator[None]:
    """Mark the artifact as suspect if the enclosed start of a predictor finds it damaged.

    The mark is stored before the failure is, so the next run cannot miss it.
    """
    try:
        yield
    except SeatrialError as error:
        if error.code in ("artifact_corrupt", "object_unavailable"):
            await bus.put(Integrity(artifact=artifact_key(artifact_uri), suspect=True))
        raise
