"""How a job or predictor tells its supervisor what it does: JSON lines on standard output.

Such a process handles a stranger's files, so it gets no access to the bus.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NoReturn, Self

import structlog
from pydantic import Field, JsonValue, ValidationError

from seatrial_common.contract.base import R, Record, now
from seatrial_common.errors import (
    FinalError,
    OutageError,
    PlatformError,
    SeatrialError,
    SubmissionError,
    as_seatrial_error,
)
from seatrial_common.telemetry import logs

log = structlog.get_logger()

REPORT_FILE = "SEATRIAL_REPORT_FILE"
"""Names a file that gets the last report too. Kubernetes keeps 4096 bytes of it as the termination message."""

_REPORT_FILE_BYTES = 4000
_phases: dict[str, datetime] = {}
_PREFIX = '{"seatrial":'
_ERRORS = {kind.__name__: kind for kind in (SubmissionError, PlatformError, FinalError, OutageError)}


class Step(Record):
    """How far the work has come."""

    message: str
    done: int | None = None
    total: int | None = None
    tensors_done: int | None = None
    tensors_total: int | None = None
    seconds_left: float | None = None
    phase: str | None = None
    """The part of the work that it belongs to, which becomes a span."""
    phases: dict[str, datetime] = Field(default={})
    """When each phase so far began. Every step repeats them, since a supervisor reads only the latest."""


StepSink = Callable[[Step], None]


class Failure(Record):
    """A typed error, in a form that can cross a process boundary."""

    kind: str
    code: str
    message: str
    remedy: str

    @classmethod
    def of(cls, error: SeatrialError) -> Self:
        return cls(kind=type(error).__name__, code=error.code, message=error.message, remedy=error.remedy)

    def error(self) -> SeatrialError:
        return _ERRORS.get(self.kind, PlatformError)(self.code, self.message, self.remedy)


class Report(Record):
    """One JSON line of a supervised process's output."""

    seatrial: int = 1
    step: Step | None = None
    ready: bool = False
    result: dict[str, JsonValue] | None = None
    failure: Failure | None = None

    @classmethod
    def parse(cls, line: str) -> Self | None:
        """Parse a line of output, or return None if it is not a report."""
        try:
            return cls.model_validate_json(line) if line.startswith(_PREFIX) else None
        except ValidationError:
            return None

    def send(self) -> None:
        # The first newline ends whatever a library left unfinished on a shared stream.
        print("\n" + self.model_dump_json(exclude_none=True), flush=True)

    def send_last(self) -> None:
        """Send the final report, and write it to the report file too if it fits."""
        self.send()
        brief = self
        if self.failure:
            message = self.failure.message.encode()[: _REPORT_FILE_BYTES // 2].decode(errors="ignore")
            brief = Report(failure=self.failure.model_copy(update={"message": message}))
        line = brief.model_dump_json(exclude_none=True).encode()
        if (path := os.getenv(REPORT_FILE)) and len(line) <= _REPORT_FILE_BYTES:
            with suppress(OSError):  # The log has it as well.
                Path(path).write_bytes(line)


def report_step(step: Step) -> None:
    if step.phase:
        _phases.setdefault(step.phase, now())
    Report(step=step.model_copy(update={"phases": dict(_phases)})).send()


def run_reporting(name: str, work: Callable[[], Record | None]) -> NoReturn:
    """Do the work of a supervised process, report its result or its typed failure, and exit."""
    logs.configure(name, os.getenv("SEATRIAL_LOG_LEVEL", "info").lower())
    structlog.contextvars.bind_contextvars(
        submission_id=os.getenv("SEATRIAL_SUBMISSION_ID"), trace_id=os.getenv("SEATRIAL_TRACE_ID")
    )
    try:
        result = work()
    except Exception as cause:
        error = as_seatrial_error(cause)
        log.error(error.message, code=error.code, exc_info=error is not cause)
        Report(failure=Failure.of(error)).send_last()
        sys.exit(1)
    if result is not None:
        Report(result=result.model_dump(mode="json")).send_last()
    sys.exit(0)


def run_as_job(name: str, kind: type[R], work: Callable[[R], Record]) -> NoReturn:
    """Read a job's request from `SEATRIAL_INPUT`, and do its work as `run_reporting` does."""
    run_reporting(name, lambda: work(kind.model_validate_json(os.environ["SEATRIAL_INPUT"])))


class Transcript:
    """The state of a supervised process, gathered from the reports in its output."""

    def __init__(self) -> None:
        self.ready = False
        self.result: dict[str, JsonValue] | None = None
        self.failure: Failure | None = None
        self.step: Step | None = None
        self._last_output = ""

    def read(self, text: str) -> Self:
        for line in text.split("\n"):
            if report := Report.parse(line):
                self.ready |= report.ready
                self.step = report.step or self.step
                self.result = self.result if report.result is None else report.result
                self.failure = report.failure or self.failure
            elif line.strip():
                self._last_output = line.strip()[-500:]
        return self

    def error(self, name: str) -> SeatrialError:
        """Return the error of a process that has ended without a result."""
        if self.failure:
            return self.failure.error()
        last_output = f" Its last output: {self._last_output}" if self._last_output else ""
        return PlatformError(
            "process_died",
            f"{name} ended without saying why; it may have run out of memory.{last_output}",
            "Check the machine's memory, then redeploy.",
        )
