"""A job that does as it is told."""

import os
import signal
import time
from pathlib import Path

from seatrial_common.contract.base import Record
from seatrial_common.errors import SubmissionError
from seatrial_common.process.reports import Step, report_step, run_reporting


class Script(Record):
    folder: Path
    """Each start adds a line to `starts` there. With `held`, the job waits for a file named `go`."""
    held: bool = False
    ending: str = "result"
    text: str = ""


class Result(Record):
    text: str
    token: str | None
    sees_bus: bool
    gpus: str | None


def play(script):
    with (script.folder / "starts").open("a") as starts:
        print(os.getpid(), file=starts)
    report_step(Step(message="Working", done=1, total=2))
    while script.held and not (script.folder / "go").exists():
        time.sleep(0.02)
    if script.ending == "refusal":
        raise SubmissionError("bad_model", "The model is bad.", "Mend it.")
    if script.ending == "death":
        os.kill(os.getpid(), signal.SIGKILL)
    gpus = os.getenv("CUDA_VISIBLE_DEVICES")
    return Result(gpus=gpus, text=script.text, token=os.getenv("HF_TOKEN"), sees_bus="SEATRIAL_NATS_URL" in os.environ)


if __name__ == "__main__":
    run_reporting("job", lambda: play(Script.model_validate_json(os.environ["SEATRIAL_INPUT"])))
