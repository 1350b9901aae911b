"""A store that discards its bytes. It speaks just the part of S3 that writing an artifact takes."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def discarding_store(pace: Callable[[int], None]) -> Iterator[dict[str, str]]:
    """The variables that point at it."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def answer(self) -> None:
            """One body does for an empty listing, an upload that begins and one that ends."""
            left = int(self.headers.get("Content-Length", 0))
            buffer = memoryview(bytearray(min(left, 2**20)))
            while left and (size := self.rfile.readinto(buffer[:left])):
                pace(size)
                left -= size
            body = b"<Result><UploadId>1</UploadId></Result>" if self.command in ("GET", "POST") else b""
            self.send_response_only(200)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_HEAD = do_GET = do_POST = do_PUT = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            endpoint = f"http://127.0.0.1:{server.server_port}"
            yield {"SEATRIAL_S3_ENDPOINT": endpoint, "SEATRIAL_S3_ACCESS_KEY": "any", "SEATRIAL_S3_SECRET_KEY": "any"}
        finally:
            server.shutdown()
