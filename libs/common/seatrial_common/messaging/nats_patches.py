"""Patches nats-py 2.17 so that no stored message can stop a consumer. Nothing else in Seatrial uses its private parts.

The server stores any bytes as a subject or a header block, and delivers them again after each restart. nats-py:

- drops the connection at a subject that contains a form feed;
- stops reading for good at a subject that is not UTF-8, or at a status line that it cannot decode;
- takes a message with a `Status` header for a notice from the server and drops it, which blocks an ordered consumer.

The patches change the `Client` class itself, because FastStream creates its own instance of it.
`tests/libs/common/test_consumer.py` has a case for each.
"""

import re

from nats.aio.client import Client
from nats.protocol import parser

_process_message = Client._process_msg


def apply() -> None:
    """Install the patches. Calling it again changes nothing."""
    # The server separates fields with spaces, while nats-py's own patterns split at any white space.
    parser.MSG_RE = re.compile(rb"\AMSG ([^ \n]+) (\d+) +(([^ \n]+) )?(\d+)\r\n")
    parser.HMSG_RE = re.compile(rb"\AHMSG ([^ \n]+) (\d+) +(([^ \n]+) )?(\d+) (\d+)\r\n")
    Client._process_msg = _process_sanitized_message  # type: ignore[method-assign]


async def _process_sanitized_message(
    self: Client, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
) -> None:
    if headers and reply.startswith(b"$JS.ACK."):  # A stored message, so any status in it is the publisher's.
        fields = [line for line in headers.split(b"\r\n")[1:] if line.partition(b":")[0].strip() != b"Status"]
        headers = b"\r\n".join([b"NATS/1.0", *fields, b"", b""])
    await _process_message(self, sid, subject.decode(errors="replace").encode(), reply, data, headers)
