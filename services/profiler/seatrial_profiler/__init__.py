"""Measures latency and throughput on a service of its own."""

import seatrial_common  # noqa: F401 - makes the names of earlier releases importable
