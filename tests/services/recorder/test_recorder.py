import asyncio
import random
from base64 import b85encode
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic_core import from_json

from seatrial_common.contract.request_log import RequestRow
from seatrial_common.errors import OutageError
from seatrial_common.messaging import leases
from seatrial_common.messaging.streams import TRANSIT_STREAM
from seatrial_common.queries.request_log import backlog_seconds
from seatrial_log import transit
from seatrial_log.filters import Filter
from seatrial_log.reader import LogReader
from seatrial_log.transit import DROPPED, Publisher
from seatrial_recorder import recorder
from seatrial_recorder.recorder import Recorder
from tests.support.request_log import request_row


def stored_ids(store):
    """As a program sees them that reads every file in place."""
    files = [pa.BufferReader(store.get(uri)) for uri in store.find(store.uri("log/requests/"))]
    return sorted(each for file in files for each in pq.ParquetFile(file).read()["id"].to_pylist())


async def waiting(bus):
    return (await bus.js.stream_info(TRANSIT_STREAM)).state.messages


async def test_a_recorder_that_stops_after_any_change_to_the_bucket_loses_and_repeats_nothing(bus, store, monkeypatch):
    monkeypatch.setattr(recorder, "_BATCH_MESSAGES", 2)
    changes_left = 0

    def stopping(change):
        def call(*arguments):
            nonlocal changes_left
            change(*arguments)
            if (changes_left := changes_left - 1) == 0:
                raise OutageError("killed", "It stops here.", "")

        return call

    monkeypatch.setattr(store, "put", stopping(store.put))
    monkeypatch.setattr(store, "delete", stopping(store.delete))
    rows = []
    for number in range(24):
        rows.append(request_row("Hi", "Ho"))
        await Publisher(bus).publish(rows[-2:])  # As after an acknowledgement that was lost.
        changes_left = 1 + number % 3
        with suppress(OutageError):
            await Recorder(bus, store).drain()
    changes_left = -1
    await Recorder(bus, store).drain()
    await Recorder(bus, store).compact(RequestRow)
    assert stored_ids(store) == sorted(row.id for row in rows)
    assert len(store.find(store.uri("log/"))) < 12
    assert await waiting(bus) == 0


async def test_two_replicas_write_each_row_once_and_pass_over_what_is_no_row(bus, store, monkeypatch):
    monkeypatch.setattr(recorder, "_BATCH_MESSAGES", 2)
    rows = [request_row() for _ in range(4)]
    for row, subject in zip(rows, ["requests", "requests", "unknown", "a.b"], strict=True):
        await bus.js.publish(f"seatrial.transit.{subject}", b'{"id": 1}')
        await Publisher(bus).publish([row])
    await asyncio.gather(Recorder(bus, store).drain(), Recorder(bus, store).drain())
    assert (stored_ids(store), await waiting(bus)) == (sorted(row.id for row in rows), 0)


async def test_a_row_over_the_size_of_a_message_is_compressed_or_else_says_that_its_content_is_missing(bus, store):
    noise = b85encode(random.Random(0).randbytes(2**20 + 2**16)).decode()
    rows = [request_row("word " * 400_000, "Ho"), request_row(noise, "Ho"), request_row("Hi", "Ho")]
    before = DROPPED.labels("too_large")._value.get()
    await Publisher(bus).publish(rows)
    await Recorder(bus, store).drain()
    rows[1] = rows[1].without_content().model_copy(update={"too_large": True})
    found = LogReader(store).find(RequestRow, Filter(), 10).rows
    assert {row.id: row for row in found} == {row.id: row for row in rows}
    assert DROPPED.labels("too_large")._value.get() == before + 1


async def test_a_row_that_is_both_too_large_and_deeply_nested_holds_up_no_other(bus, store):
    noise = b85encode(random.Random(0).randbytes(2**20 + 2**16)).decode()
    request = from_json(b'{"tools":' + b"[" * 200 + b"]" * 200 + b"}") | {"prompt": noise}  # The gateway's limit.
    rows = [request_row(request=request), request_row("Hi", "Ho")]
    await Publisher(bus).publish(rows)
    await Recorder(bus, store).drain()
    found = LogReader(store).find(RequestRow, Filter(), 10).rows
    assert {row.id: row.too_large for row in found} == {rows[0].id: True, rows[1].id: False}


async def test_rows_wait_in_bounded_memory_while_the_stream_refuses_them(bus, store, monkeypatch):
    rows = [request_row("x" * 1000, "Ho") for _ in range(5)]
    monkeypatch.setattr(transit, "_MAX_WAITING_BYTES", 4000)
    publisher = Publisher(bus)
    config = (await bus.js.stream_info(TRANSIT_STREAM)).config
    await bus.js.update_stream(replace(config, max_bytes=100))
    before = DROPPED.labels("buffer_full")._value.get()
    for row in rows:
        publisher.add(row)
    with pytest.raises(OutageError, match="stream is full"):
        await publisher.flush()
    await bus.js.update_stream(config)
    await publisher.flush()
    await Recorder(bus, store).drain()
    assert stored_ids(store) == sorted(row.id for row in rows[:3])
    assert DROPPED.labels("buffer_full")._value.get() == before + 2


async def test_a_rewrite_reaches_every_file_and_a_screen_every_new_row(bus, store):
    async def screen(rows):
        return [row.model_copy(update={"key": "screened"}) for row in rows]

    def rename(table):
        return table.set_column(table.column_names.index("user"), "user", pa.repeat("cy", len(table)))

    service = Recorder(bus, store, screen)
    for _ in range(3):
        await service.write(RequestRow, [request_row(user="ann"), request_row(user="bo")])
    assert await service.rewrite(RequestRow, Filter(equal={"user": "ann"}), rename) == 3
    found = LogReader(store).find(RequestRow, Filter(), 10).rows
    assert sorted((row.user, row.key) for row in found) == [("bo", "screened")] * 3 + [("cy", "screened")] * 3
    assert len(stored_ids(store)) == 6


async def test_a_recorder_whose_lease_has_run_out_writes_nothing_and_the_rows_wait(bus, store, monkeypatch):
    assert await backlog_seconds(bus) == 0
    await Publisher(bus).publish([request_row()])
    monkeypatch.setattr(leases, "time", SimpleNamespace(monotonic=lambda: float("inf")))
    with pytest.raises(OutageError, match="ran out"):
        await Recorder(bus, store).drain()
    assert (stored_ids(store), await waiting(bus)) == ([], 1)
    assert await backlog_seconds(bus) > 0
