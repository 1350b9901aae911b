"""The ways in which work fails. The type decides what the worker does next."""

import errno
from typing import ClassVar

from seatrial_common.contract.events import Fault, Reason
from seatrial_common.redaction import redact

MAX_MESSAGE = 4000


class SeatrialError(Exception):
    fault: ClassVar[Fault] = "platform"

    def __init__(self, code: str, message: str, remedy: str) -> None:
        self.code = code
        self.message = redact(message)[:MAX_MESSAGE]
        self.remedy = remedy
        super().__init__(self.message)

    def __reduce__(self) -> tuple[object, ...]:
        """So that one which is raised in a stage's process pool comes back as itself."""
        return Exception.__new__, (type(self), self.message), vars(self)

    def reason(self, stage: str | None = None) -> Reason:
        return Reason(code=self.code, message=self.message, remedy=self.remedy, stage=stage, fault=self.fault)


class SubmissionError(SeatrialError):
    """The submission's fault. No retry can mend it, so the stage fails at once."""

    fault = "submission"


class PlatformError(SeatrialError):
    """Our fault, and it may pass. The stage is retried a bounded number of times."""


class FinalError(SeatrialError):
    """Our fault, and it will not pass without an operator. The stage fails at once."""


class OutageError(SeatrialError):
    """Something that we depend on is away as a whole. The run waits for it, and spends no attempt."""


class NotReadyError(PlatformError):
    """Something of this one run is away, and may come back. The stage waits that many seconds before it counts."""

    def __init__(self, code: str, message: str, remedy: str, *, waiting: str, seconds: float) -> None:
        super().__init__(code, message, remedy)
        self.waiting = waiting
        self.seconds = seconds


def as_seatrial_error(error: Exception) -> SeatrialError:
    """An error that nobody foresaw is the platform's."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, SeatrialError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return PlatformError("disk_full", f"The disk is full: {error}", "Free some space, then redeploy.")
    return PlatformError(
        "internal_error", f"{type(error).__name__}: {error}", "Redeploy. If it happens again, report it with the logs."
    )
