"""Runs a real service, which dies at a point of its work once a file named `<service>.<point>` is in CHAOS_FOLDER."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from nats.aio.msg import Msg
from nats.js import JetStreamContext

from seatrial_cli.commands.platform import run
from seatrial_common.storage.store import Store
from seatrial_deployer import sweep
from seatrial_inference.predict import PredictClient
from seatrial_runtimes.local.runtime import LocalRuntime

OUTSIDE = "outside-gate"
POINTS = ("effect", "publish", "ack")
_POINTS_BY_SUBJECT = {"submission.": "publish", "seatrial.in": "effect", "seatrial.co": "effect"}
PLANTED = "planted"
"""With this file, a bug: deleting a workload only says that it did."""


def plant(service, folder):
    def die_at(point):
        with suppress(FileNotFoundError):
            (folder / f"{service}.{point}").unlink()  # Of two replicas, one gets it.
            os.kill(os.getpid(), signal.SIGKILL)

    def before(owner, name, point_of):
        original = getattr(owner, name)

        async def doomed(self, *arguments, **options):
            die_at(point_of(*arguments))
            if name == "delete" and (folder / PLANTED).exists():
                return None
            return await original(self, *arguments, **options)

        setattr(owner, name, doomed)

    for owner, name in (
        (LocalRuntime, "run_job"),
        (LocalRuntime, "ensure_service"),
        (LocalRuntime, "delete"),
        (PredictClient, "predict"),
    ):
        before(owner, name, lambda *_: "effect")
    before(JetStreamContext, "publish", lambda to, *_: _POINTS_BY_SUBJECT.get(to[:11]))
    before(Msg, "ack", lambda: "ack")
    if service == "recorder":  # It writes a file, deletes those that the file replaces, and purges the stream.
        put, delete = Store.put, Store.delete
        Store.put = lambda *arguments: die_at("effect") or put(*arguments)
        Store.delete = lambda *arguments: die_at("publish") or delete(*arguments)
        before(JetStreamContext, "purge_stream", lambda *_: "ack")


if __name__ == "__main__":
    sweep.INTERVAL_SECONDS = 5
    plant(sys.argv[1], Path(os.environ["CHAOS_FOLDER"]))
    run(str(Path(__file__).with_name("outside_gate.py")) if sys.argv[1] == OUTSIDE else sys.argv[1])
