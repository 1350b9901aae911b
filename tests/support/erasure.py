"""The recorder's parts, for a test that takes each step itself."""

from functools import lru_cache
from types import SimpleNamespace

from seatrial_common.settings import StoreSettings
from seatrial_log.erasures import Erasures
from seatrial_log.log import Log
from seatrial_recorder.erasure.eraser import Eraser
from seatrial_recorder.erasure.tables import Tables
from seatrial_recorder.feedback.mover import FeedbackMover
from seatrial_recorder.recorder import Recorder


class Killed(BaseException):
    """Nothing catches it, so the work stops where it is."""


@lru_cache(1)
def _log_of(bucket):
    """Its S3 client is slow to make."""
    return Log(StoreSettings(s3_bucket=bucket))


def recorder_parts(bus, store):
    """A recorder that has just started, and so remembers nothing."""
    log, erasures = _log_of(store.bucket), Erasures(bus)
    recorder = Recorder(bus, store, erasures.screen)
    mover, tables = FeedbackMover(bus, recorder, log), Tables(bus, store, recorder, log)
    eraser = Eraser(bus, store, erasures, recorder, mover, tables)
    return SimpleNamespace(log=log, recorder=recorder, mover=mover, tables=tables, eraser=eraser)


def kill_after(writes, patch, bus, store):
    """Raise `Killed` in place of the write that follows that many, to the bucket or a stream. Leases do not count."""

    def counted(call):
        def write(where, *arguments, **options):
            nonlocal writes
            if not where.startswith("$KV") and (writes := writes - 1) < 0:
                raise Killed
            return call(where, *arguments, **options)

        return write

    for owner, name in ((store, "put"), (store, "delete"), (bus.js, "publish"), (bus.js, "delete_msg")):
        patch.setattr(owner, name, counted(getattr(owner, name)))
