"""Validates submissions, gives them ids, and keeps their statuses."""

import seatrial_common  # noqa: F401 - makes the names of earlier releases importable
