"""A network link of a set speed, shared by all its connections."""

import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_SLACK_SECONDS = 0.02
"""What a link's buffers hold. It also keeps a late wake-up from slowing the link."""


def pacer(bytes_a_second: float) -> Callable[[int], None]:
    lock = threading.Lock()
    free_at = 0.0

    def pace(size: int) -> None:
        nonlocal free_at
        with lock:
            due = free_at = max(free_at, time.monotonic() - _SLACK_SECONDS) + size / bytes_a_second
        time.sleep(max(0, due - time.monotonic()))

    return pace


@contextmanager
def slow_uplink(port: int, pace: Callable[[int], None]) -> Iterator[str]:
    """The URL of a proxy to a loopback port."""

    def pump(source: socket.socket, target: socket.socket, wait: Callable[[int], None]) -> None:
        buffer = memoryview(bytearray(2**20))
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while size := source.recv_into(buffer):
                wait(size)
                target.sendall(buffer[:size])
            target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(target=pump, args=[server, self.request, lambda _: None], daemon=True).start()
                pump(self.request, server, pace)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()
