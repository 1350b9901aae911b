"""The errors with which work fails. An error's type decides whether the worker retries, waits or gives up."""

import errno
from typing import ClassVar

from seatrial_common.contract.events import Fault, Reason
from seatrial_common.redaction import redact

MAX_MESSAGE = 4000


class SeatrialError(Exception):
    """An error with a stable code, a message from which secrets are redacted, and a remedy for the user."""

    fault: ClassVar[Fault] = "platform"

    def __init__(self, code: str, message: str, remedy: str) -> None:
        self.code = code
        self.message = redact(message)[:MAX_MESSAGE]
        self.remedy = remedy
        super().__init__(self.message)

    def __reduce__(self) -> tuple[object, ...]:
        """Support pickling, so that an error raised in a stage's process pool keeps its type and fields."""
        return Exception.__new__, (type(self), self.message), vars(self)

    def reason(self, stage: str | None = None) -> Reason:
        return Reason(code=self.code, message=self.message, remedy=self.remedy, stage=stage, fault=self.fault)


class SubmissionError(SeatrialError):
    """The submission is at fault. A retry cannot help, so the stage fails at once."""

    fault = "submission"


class PlatformError(SeatrialError):
    """The platform is at fault, perhaps only for a while. The stage is retried a limited number of times."""


class FinalError(SeatrialError):
    """The platform is at fault, and an operator must fix it. The stage fails at once."""


class OutageError(SeatrialError):
    """A service that the platform depends on is down. The run waits for it without using up an attempt."""


class NotReadyError(PlatformError):
    """Something that this run needs is not ready. The stage waits up to `seconds` before it counts a failure."""

    def __init__(self, code: str, message: str, remedy: str, *, waiting: str, seconds: float) -> None:
        super().__init__(code, message, remedy)
        self.waiting = waiting
        self.seconds = seconds


def as_seatrial_error(error: Exception) -> SeatrialError:
    """Convert any exception to a SeatrialError. An unexpected one becomes a PlatformError."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, SeatrialError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return PlatformError("disk_full", f"The disk is full: {error}", "Free some space, then redeploy.")
    return PlatformError(
        "internal_error", f"{type(error).__name__}: {error}", "Redeploy. If it happens again, report it with the logs."
    )
