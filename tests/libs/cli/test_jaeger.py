import socket
from contextlib import ExitStack

from seatrial_cli.stack import installer
from seatrial_cli.stack.jaeger import Jaeger
from seatrial_common.process.ports import free_port


async def test_jaeger_starts_though_the_ports_that_are_free_for_tcp_are_taken_for_udp(tmp_path, monkeypatch):
    def taken_for_udp(preferred):
        port = free_port(preferred)
        sockets.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
        return port

    monkeypatch.setattr("seatrial_cli.stack.jaeger.free_port", taken_for_udp)
    with ExitStack() as sockets:
        jaeger = Jaeger(tmp_path, installer.ensure_installed(installer.JAEGER))
        try:
            await jaeger.start()
            assert jaeger.process.alive
        finally:
            await jaeger.stop()
