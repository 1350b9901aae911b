"""What is known of an artifact's bytes. Its predictors check them all, and the quantizer need not."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime

from seatrial_common.contract.base import Event
from seatrial_common.errors import SeatrialError
from seatrial_common.messaging.bus import Bus


class Integrity(Event):
    SUBJECT = "seatrial.index.integrity.{artifact}"

    artifact: str
    """A digest of its URI."""
    suspect: bool
    """A predictor could not use it, and nobody has checked it since."""
    checked_up_to: datetime | None = None
    """By the store's clock: files that were written no later than this have matched the manifest."""


def artifact_key(uri: str) -> str:
    return hashlib.sha256(uri.encode()).hexdigest()[:32]


async def record_integrity(bus: Bus, record: Integrity) -> None:
    await bus.put(record)


@asynccontextmanager
async def reporting_damage(bus: Bus, artifact_uri: str) -> AsyncIterator[None]:
    """For starting a predictor. The report is stored before the failure is, so the next run cannot miss it."""
    try:
        yield
    except SeatrialError as error:
        if error.code in ("artifact_corrupt", "object_unavailable"):
            await record_integrity(bus, Integrity(artifact=artifact_key(artifact_uri), suspect=True))
        raise
