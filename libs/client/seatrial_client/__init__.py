"""Clients of a predictor and of the platform, with load generation and its statistics."""

import seatrial_common  # noqa: F401 - makes the names of earlier releases importable
