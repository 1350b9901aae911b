"""Collects what a stack has written or shows, so that a test can look for a secret in it."""

import re
import zlib
from contextlib import aclosing, suppress

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from nats.js.errors import NotFoundError

from seatrial_common.messaging.streams import STREAMS
from seatrial_common.messaging.tail import tail
from seatrial_common.records.keys import DigestSecret
from seatrial_common.records.server_tokens import TokenSeed


async def all_events(bus):
    """The text of every stream but those that keep the services' own secrets."""
    text = ""
    for stream in {each.name for each in STREAMS} - {TokenSeed.STREAM, DigestSecret.STREAM}:
        async with aclosing(tail(bus, stream, None, 0)) as batches:
            async for batch in batches:
                text += repr(batch.entries)
                if batch.caught_up or not batch.entries:
                    break
    return text


async def places_with(marker, bus, store):
    """The streams and objects that have the marker, with Parquet and compressed messages decoded."""
    found = set()
    for info in await bus.js.streams_info():
        seq = 0
        with suppress(NotFoundError):
            while message := await bus.js.get_msg(info.config.name, seq + 1, ">", next=True):
                seq, data = message.seq, message.data or b""
                with suppress(zlib.error):
                    data = zlib.decompress(data)
                if marker in repr([message.subject, message.headers, data]):
                    found.add(info.config.name)
    for uri, data in _objects_in(store):
        rows = pq.read_table(pa.BufferReader(data)).to_pylist() if data.startswith(b"PAR1") else None
        if marker in repr([uri, data.replace(b"\0", b""), rows]):
            found.add(re.split("/day=|(?<!log)/", uri.removeprefix(store.uri("")))[0])
    return found


def _objects_in(store):
    """Yield each object with its URI. If one goes before it is read, the recorder has merged it into a newer one."""
    listed, has_missed = set(), True
    while has_missed:
        has_missed = False
        for uri in set(store.find(store.uri(""))) - listed:
            listed.add(uri)
            if (data := store.get(uri)) is None:
                has_missed = True
            else:
                yield uri, data


def all_logs(stack):
    text = ""
    for path in (*stack.home.glob("logs/*"), *stack.home.glob("workloads/*/output.log")):
        with suppress(FileNotFoundError):
            text += path.read_text(errors="replace")
    return text


def all_command_lines_and_environments(stack):
    text = ""
    for process in psutil.Process(stack.process.pid).children(recursive=True):
        with suppress(psutil.Error):
            text += repr([process.cmdline(), process.environ()])
    return text
