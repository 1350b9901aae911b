"""Saves and loads a snapshot of the ledger in NATS's object store.

A snapshot only saves replaying the feedback stream, so one that is unreadable or of another stream is ignored.
"""

import io
from zipfile import BadZipFile

import nats.errors
import structlog
from nats.js.api import ObjectMeta, ObjectStoreConfig
from nats.js.errors import BucketNotFoundError, NotFoundError

from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.cancellation import preserve_cancellation
from seatrial_common.queries.feedback import feedback_at
from seatrial_deployment_manager.ratings.ledger import Ledger

log = structlog.get_logger()

_BUCKET = "SNAPSHOTS"
_NAME = "ledger-2"


async def load_ledger(bus: Bus) -> Ledger:
    try:
        with preserve_cancellation():
            stored = await (await bus.js.object_store(_BUCKET)).get(_NAME, writeinto=(file := io.BytesIO()))
            ledger = Ledger.parse(file.getvalue())
            if stored.info.description == await _stream_fingerprint(bus, ledger.seq):
                return ledger
    except NotFoundError:
        pass
    except (nats.errors.Error, TimeoutError, ValueError, KeyError, EOFError, BadZipFile) as error:
        log.warning("The ratings' snapshot is unreadable; replaying the feedback", error=repr(error))
    return Ledger()


async def save_ledger(bus: Bus, ledger: Ledger, replicas: int) -> None:
    try:
        with preserve_cancellation():
            try:
                bucket = await bus.js.object_store(_BUCKET)
            except BucketNotFoundError:
                bucket = await bus.js.create_object_store(_BUCKET, ObjectStoreConfig(replicas=replicas))
            await bucket.put(
                _NAME, ledger.dump(), ObjectMeta(name=_NAME, description=await _stream_fingerprint(bus, ledger.seq))
            )
    except (nats.errors.Error, TimeoutError) as error:
        log.warning("The ratings' snapshot was not saved; the next start will replay more", error=repr(error))


async def _stream_fingerprint(bus: Bus, seq: int) -> str:
    """Return the time of a feedback message. It differs in a new or restored stream that has the same sequence."""
    if (message := await feedback_at(bus, seq)) is None:
        raise NotFoundError
    return str(message.time)
