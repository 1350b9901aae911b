"""Hub access, safe loading, quantization schemes and classifiers."""

import seatrial_common  # noqa: F401 - makes the names of earlier releases importable
