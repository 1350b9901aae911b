"""The HTTP API, the model mesh and the console. It holds no truth of its own."""

import seatrial_common  # noqa: F401 - makes the names of earlier releases importable
