from datetime import UTC, date, datetime, timedelta

import duckdb
import pyarrow as pa
import pytest

from seatrial_common.contract.request_log import RequestRow, Row, stored_name, time_of_request
from seatrial_common.settings import StoreSettings
from seatrial_log import compaction, parquet
from seatrial_log.files import LogFile, current, list_files
from seatrial_log.filters import Filter
from seatrial_log.log import Log
from seatrial_log.reader import LogReader
from seatrial_log.writer import LogWriter
from tests.support.request_log import put_rows, request_row

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
LATER = date(2026, 4, 1)


@pytest.fixture
def rows(store, monkeypatch):
    """Sixty requests over three days, newest first, in several files that each have several row groups."""
    monkeypatch.setattr(parquet, "_ROW_GROUP_BYTES", 1000)
    monkeypatch.setattr(parquet, "_CHUNK_BYTES", 1000)
    monkeypatch.setattr(parquet, "_SMALL_FILE_BYTES", 100)
    monkeypatch.setattr("seatrial_log.reader._KEPT_BYTES", 20_000)
    made = [
        request_row(
            f'Say "Ärger {n}"\nplease' if n % 2 else None,
            f"answer {n}",
            NOON + timedelta(hours=n // 2 * 2),
            user=f"user-{n % 5}" if n % 7 else None,
            status=500 if n % 10 == 0 else 200,
            expires_at=NOON + timedelta(days=n) if n % 2 else None,
        )
        for n in range(60)
    ]
    for start in range(2):
        put_rows(store, [row for number, row in enumerate(made) if number // 2 % 2 == start])
    return sorted(made, key=lambda row: (row.time, row.id), reverse=True)


def everything(store):
    return LogReader(store).find(RequestRow, Filter(), 1000).rows


def compact(store):
    while LogWriter(store).compact(RequestRow, LATER):
        pass


async def test_each_filter_finds_exactly_its_rows(rows):
    day = NOON + timedelta(days=1)
    cases = [
        (Filter(equal={"user": "user-3"}), lambda row: row.user == "user-3"),
        (Filter(equal={"user": ["user-1", "x' OR 1=1"], "status": 200}), lambda row: row.user == "user-1"),
        (Filter(equal={"status": 500}), lambda row: row.status == 500),
        (Filter(equal={"user": []}), lambda row: False),
        (Filter(present=["reply"]), lambda row: row.reply),
        (Filter(since=NOON, until=day), lambda row: row.time < day),
        (Filter(since=day), lambda row: row.time >= day),
        (Filter(text='"äRGER 11"\nPlease'), lambda row: row.reply and row.reply["content"] == "answer 11"),
        (Filter(text="content"), lambda row: False),
        (Filter(text="%"), lambda row: False),
        (Filter(expired_by=day), lambda row: row.expires_at == day),
        (Filter().of_requests([rows[7].id, rows[40].id, "nonsense"]), lambda row: row in (rows[7], rows[40])),
    ]
    log = Log(StoreSettings())
    for wanted, is_wanted in cases:
        assert (await log.find(RequestRow, wanted, 100)).rows == list(filter(is_wanted, rows)), wanted
    assert [row async for row in log.scan(RequestRow, Filter(), page_size=13)] == rows
    assert await log.requests([rows[3].id]) == {rows[3].id: rows[3]}
    count = "SELECT count(*) AS n FROM log"
    assert await log.query(RequestRow, Filter(equal={"status": 500}), ["time"], count) == [{"n": 6}]
    assert await log.query(RequestRow, Filter(equal={"status": 1}), ["time"], count) == [{"n": 0}]


def test_compaction_changes_no_row_and_no_sample_and_duckdb_reads_the_files_in_place(store, rows, tmp_path):
    reader = LogReader(store)
    sample = reader.sample(RequestRow, Filter(), 10, seed=1)
    compact(store)
    assert everything(store) == rows
    assert reader.sample(RequestRow, Filter(), 20, seed=1)[:10] == sample != reader.sample(RequestRow, Filter(), 10, 2)
    files = list_files(store, "requests")
    assert len(files) == 3
    for file in files:
        (tmp_path / file.key).parent.mkdir(parents=True)
        store.download(store.uri(file.key), tmp_path / file.key)
    query = f"SELECT day, count(*) FROM '{tmp_path}/log/requests/*/*.parquet' GROUP BY day ORDER BY day"
    assert duckdb.sql(query).fetchall() == [(date(2026, 3, 1), 12), (date(2026, 3, 2), 24), (date(2026, 3, 3), 24)]


def test_a_writer_that_stops_before_its_deletes_repeats_no_row_and_the_next_one_leaves_no_old_copy(
    store, rows, monkeypatch
):
    def blank(table):
        return table.set_column(table.column_names.index("reply"), "reply", pa.nulls(len(table), pa.string()))

    writer = LogWriter(store)
    with monkeypatch.context() as stopped:
        stopped.setattr(store, "delete", lambda uri: None)
        compact(store)
        for file in current(list_files(store, "requests")):
            writer.rewrite(RequestRow, file, Filter(equal={"user": "user-1"}), blank)
    expected = [row.model_copy(update={"reply": None}) if row.user == "user-1" else row for row in rows]
    assert everything(store) == expected
    assert writer.append(RequestRow, rows) == 0
    assert writer.tidy(RequestRow) == list_files(store, "requests")
    assert everything(store) == expected


def test_a_query_starts_again_when_its_files_are_replaced(store, rows, monkeypatch):
    reader = LogReader(store)
    listings = [reader.files(RequestRow, Filter())]
    compact(store)
    listings.append(reader.files(RequestRow, Filter()))
    monkeypatch.setattr(reader, "files", lambda *_: listings.pop(0))
    assert reader.find(RequestRow, Filter(), 1000).rows == rows


def test_a_file_that_is_older_than_a_column_reads_with_its_default(store):
    class Before(Row):
        TABLE = "requests"
        CONTENT = ()

    put_rows(store, [Before(id="old", time=NOON)])
    new = put_rows(store, [request_row("Hi", "Ho", NOON + timedelta(hours=1))])
    assert LogReader(store).find(RequestRow, Filter(equal={"alias": "prod"}), 5).rows == new
    compact(store)
    assert everything(store) == [*new, RequestRow(id="old", time=NOON)]


def test_a_day_of_small_writes_stays_in_few_files_and_each_row_is_rewritten_only_a_few_times():
    files, written, most = [], 0, 0
    for number in range(5000):
        files.append(LogFile("t", LATER, number, number, 0, 0, 0, 40_000))
        for run in list(compaction.merges(files, is_complete=False)):
            merged = LogFile("t", LATER, run[0].first, run[-1].last, 1, 0, 0, sum(it.raw_bytes for it in run))
            files = current([*files, merged])
            written += merged.raw_bytes
        most = max(most, len(files))
    assert sum(file.raw_bytes for file in files) == 5000 * 40_000
    assert max(file.raw_bytes for file in files) <= compaction.MAX_FILE_BYTES
    assert (most <= 20, written <= 8 * 5000 * 40_000) == (True, True), (most, written)


def test_any_user_and_any_count_can_be_stored_and_found(store):
    names = ["x" * 300, "x" * 301, "bad \udcff byte"]
    made = put_rows(store, [request_row(user=name, prompt_tokens=10**30) for name in names])
    for name, row in zip(names, made, strict=True):
        assert LogReader(store).find(RequestRow, Filter(equal={"user": name}), 5).rows == [row]
        assert stored_name(row.user) == row.user
    assert time_of_request("req_" + "f" * 28) is None
