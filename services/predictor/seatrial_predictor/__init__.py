"""Serves one submission over HTTP: formatting, sampling and best-of."""

import seatrial_common  # noqa: F401 - makes the names of earlier releases importable
