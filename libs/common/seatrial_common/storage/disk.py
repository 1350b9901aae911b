"""Notices that the home folder's disk is full, which stops NATS, S3 and every job on one machine."""

import shutil
from contextlib import suppress
from pathlib import Path

from seatrial_common.errors import OutageError

_LEAST_FREE_BYTES = 8 * 2**20
"""One block of a NATS stream, or of Garage."""


def full_disk(folder: Path) -> OutageError | None:
    """Return an outage if the folder's disk is full. A missing folder, as in a service's pod, counts as having room."""
    with suppress(OSError):
        if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
            message = "The disk that holds Seatrial's home folder is full."
            return OutageError("disk_full", message, "Free some space on it. Seatrial then goes on by itself.")
    return None
