"""Sends a new service real requests, and says whether it may meet users."""

import seatrial_common  # noqa: F401 - makes the names of earlier releases importable
