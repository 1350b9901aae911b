"""Runs a real service, which dies at a point of its work once a file named `<service>.<point>` is in CHAOS_FOLDER."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from nats.aio.msg import Msg
from nats.js import JetStreamContext

from seatrial_cli.commands.platform import run
from seatrial_inference.predict import PredictClient
from seatrial_runtimes.local.runtime import LocalRuntime

OUTSIDE = "outside-gate"
POINTS = ("effect", "publish", "ack")
_POINTS_BY_SUBJECT = {"submission.": "publish", "seatrial.in": "effect", "seatrial.co": "effect"}
PLANTED = "planted"
"""With this file, a bug: deleting a workload only says that it did."""


def plant(service, folder):
    def before(owner, name, point_of):
        original = getattr(owner, name)

        async def doomed(self, *arguments, **options):
            with suppress(FileNotFoundError):
                (folder / f"{service}.{point_of(*arguments)}").unlink()  # Of two replicas, one gets it.
                os.kill(os.getpid(), signal.SIGKILL)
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


if __name__ == "__main__":
    plant(sys.argv[1], Path(os.environ["CHAOS_FOLDER"]))
    run(str(Path(__file__).with_name("outside_gate.py")) if sys.argv[1] == OUTSIDE else sys.argv[1])
