"""The `seatrial` command, the one-machine stack and its installer."""

import seatrial_common  # noqa: F401 - makes the names of earlier releases importable
