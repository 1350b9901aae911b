"""Where jobs and model services run: one port, and its adapters."""

import seatrial_common  # noqa: F401 - makes the names of earlier releases importable
