"""Starts the service of each run, keeps it alive, and removes it."""

import seatrial_common  # noqa: F401 - makes the names of earlier releases importable
