"""nats-py's client, made safe from what a publisher can put on the wire.

The server stores any bytes as a subject or a header block. nats-py 2.17 stops reading for good at a subject that is not
UTF-8 or a status line that it cannot decode, and drops the connection at a subject with a form feed in it. The message
would come again after each restart, so one publisher could silence every service.
"""

import asyncio
import itertools
import re
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.protocol import parser

# The server parts its fields with spaces, and nats-py's own patterns at any white space.
parser.MSG_RE = re.compile(rb"\AMSG ([^ \n]+) (\d+) +(([^ \n]+) )?(\d+)\r\n")
parser.HMSG_RE = re.compile(rb"\AHMSG ([^ \n]+) (\d+) +(([^ \n]+) )?(\d+) (\d+)\r\n")

_request_numbers = itertools.count()


class TolerantClient(Client):
    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        if not subject.isascii():
            subject = subject.decode(errors="replace").encode()
        await super()._process_msg(sid, subject, reply, data, headers)

    @staticmethod
    def _parse_header_lines(raw: bytes) -> dict[str, str]:
        """nats-py's own looks at each character of each name, which took a twentieth of a busy service's time."""
        lines = (line.partition(":") for line in raw.decode(errors="replace").split("\r\n"))
        return {name.strip(): value.strip() for name, colon, value in lines if colon}

    async def _process_headers(self, headers: bytes) -> dict[str, str] | None:
        try:
            return await super()._process_headers(headers)
        except (IndexError, UnicodeDecodeError):
            return None

    async def _request_new_style(
        self, subject: str, payload: bytes, timeout: float = 1, headers: dict[str, Any] | None = None
    ) -> Msg:
        """nats-py's own makes two random tokens and a second future for each, and a run makes sixty requests."""
        if not self._resp_sub_prefix:
            await self._init_request_sub()
        assert self._resp_sub_prefix
        token = str(next(_request_numbers))
        answer: asyncio.Future[Msg] = asyncio.get_running_loop().create_future()
        self._resp_map[token] = answer
        try:
            await self.publish(subject, payload, self._resp_sub_prefix.decode() + token, headers)
            async with asyncio.timeout(timeout):
                return await answer
        except TimeoutError:
            raise nats.errors.TimeoutError from None
        finally:
            self._resp_map.pop(token, None)
