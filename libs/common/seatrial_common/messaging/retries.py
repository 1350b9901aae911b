"""When to try again, and which failures count."""

import random

from seatrial_common.errors import SeatrialError, as_seatrial_error
from seatrial_common.settings import ServiceSettings
from seatrial_common.storage.disk import full_disk


def backoff(failures: int, settings: ServiceSettings) -> float:
    """Return the seconds before a retry. They double with each failure up to a ceiling, less a random share."""
    ceiling = min(settings.retry_delay_max, settings.retry_delay * 2.0 ** min(failures - 1, 30))
    return ceiling * random.uniform(0.5, 1)


def classify(error: Exception, settings: ServiceSettings) -> SeatrialError:
    """Return the typed error for an exception. While the disk is full anything can fail, so it is that outage."""
    return full_disk(settings.home) or full_disk(settings.home / "workloads") or as_seatrial_error(error)
