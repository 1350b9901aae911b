"""Finds free TCP ports."""

import random
import socket
from collections import deque
from collections.abc import Iterable, Iterator

from seatrial_common.errors import PlatformError

# Below the ranges that Linux and macOS hand to outgoing connections, so a port stays free until it is bound.
_UNASSIGNED = range(20000, 32000)
_handed_out: deque[int] = deque()


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:  # macOS lets a bind succeed beside a wildcard listener.
            return False
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def free_port(preferred: int | None = None, among: Iterable[int] | None = None) -> int:
    """Return the preferred port if it is free, and otherwise another, from `among` if that is given."""
    if preferred and is_free(preferred):
        return preferred
    for port in _unused_ports() if among is None else among:
        if is_free(port):
            return port
    raise PlatformError("no_free_port", "No port is free.", "Tear down a model, or widen the range of ports.")


def _unused_ports() -> Iterator[int]:
    """Yield random ports that were not handed out recently, since their callers may not have bound them yet."""
    while len(_handed_out) > len(_UNASSIGNED) // 2:
        _handed_out.popleft()
    for port in random.SystemRandom().sample(_UNASSIGNED, 200):
        if port not in _handed_out:
            _handed_out.append(port)
            yield port
