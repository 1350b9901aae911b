"""Turns a Hub repo or a folder into a compressed-tensors artifact."""

import seatrial_common  # noqa: F401 - makes the names of earlier releases importable
