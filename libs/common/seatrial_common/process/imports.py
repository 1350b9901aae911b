"""Makes a large import, such as torch's, cheaper."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """What is imported never dies, yet the collector would walk it over and over: then, later, and at the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
