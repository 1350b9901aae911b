"""Users' text leaves the feedback stream, and every reader still counts the same votes."""

import json
from contextlib import aclosing, suppress
from datetime import timedelta
from itertools import count

import pytest

from seatrial_common.contract.base import now
from seatrial_common.contract.feedback import parse_feedback
from seatrial_common.contract.feedback_log import FeedbackRow
from seatrial_common.errors import PlatformError
from seatrial_common.messaging.streams import declare_streams
from seatrial_common.queries.feedback import feedback_at, follow_feedback
from seatrial_common.records.feedback import MovedFeedback
from seatrial_deployment_manager.ratings.ledger import Ledger
from seatrial_deployment_manager.ratings.snapshots import load_ledger, save_ledger
from seatrial_log.feedback import feedback_for, requests_with_feedback, thumbs_page, votes_for
from seatrial_log.filters import Filter
from seatrial_recorder.feedback import mover
from seatrial_recorder.feedback.messages import split
from tests.support.erasure import Killed, kill_after, recorder_parts
from tests.support.leaks import places_with
from tests.support.request_log import put_rows, request_row

THUMB = {"kind": "thumbs", "submission_id": "a_v1", "thumbs_up": True}
BATTLE = {"battle_id": 1, "winner": "a_v1", "loser": "b_v1"}
ENVELOPE = {"specversion": "1.0", "source": "/app", "id": "7"}
PUBLISHED = [
    BATTLE | {"prompt": "PRIVATE", "user": "ann"},
    BATTLE | {"winner": "b_v1", "loser": "a_v1"},  # A repeat of a moved battle counts for nothing.
    THUMB | {"feedback_id": "x", "text": "PRIVATE"},
    THUMB | {"feedback_id": "x", "thumbs_up": False},  # It stays in the stream, and replaces a moved thumb.
    THUMB | {"conversation": [{"sender": "user", "message": "PRIVATE"}], "user_id": "ann"},
    THUMB | {"text": "PRIVATE" * 600},  # Too long, so it never counted.
    ENVELOPE | {"data": THUMB | {"text": "PRIVATE"}},
    BATTLE | {"battle_id": 2},
]
WITH_TEXT = [1, 3, 5, 6, 7]


async def publish(bus, bodies):
    for body in bodies:
        await bus.send("submission.feedback", body)


async def replayed(bus):
    """The ledger of a manager that starts with no snapshot."""
    ledger = Ledger()
    async with aclosing(follow_feedback(bus, 0)) as batches:
        async for batch in batches:
            for entry in batch.entries:
                with suppress(ValueError):
                    ledger.add([(entry.seq, parse_feedback(entry.data))])
                ledger.seq = entry.seq
            if batch.caught_up:
                break
    return ledger


def ratings_of(ledger):
    return {name: each.model_dump(exclude={"time"}) for name, each in ledger.rate([], None, 1000)[0].items()}


async def stored_rows(parts):
    return [row async for row in parts.log.scan(FeedbackRow, Filter())][::-1]


async def test_a_kill_before_any_write_leaves_the_same_ratings_and_loses_no_text(bus, store, monkeypatch):
    monkeypatch.setattr(mover, "_VOTES_PER_RECORD", 3)
    for writes in count():
        await bus.js.delete_stream("FEEDBACK")
        await declare_streams(bus.js, 1)
        store.remove(store.uri("log/"))
        await publish(bus, PUBLISHED)
        before = ratings_of(await replayed(bus))
        assert [before["a_v1"][key] for key in ("battles", "wins", "thumbs_up", "thumbs_down")] == [2, 2, 2, 1]

        finished = False
        with monkeypatch.context() as patch, suppress(Killed):
            kill_after(writes, patch, bus, store)
            finished = await recorder_parts(bus, store).mover.move()
        assert ratings_of(await replayed(bus)) == before

        await (parts := recorder_parts(bus, store)).mover.move()
        assert ratings_of(await replayed(bus)) == before
        assert await places_with("PRIVATE", bus, store) == {"log/feedback"}
        assert [row.seq for row in await stored_rows(parts) if "PRIVATE" in repr(row)] == WITH_TEXT
        if finished:
            break
    assert writes == 1 + 2 + len(WITH_TEXT)  # The file, the records of votes, and the deletions.


async def test_nothing_is_deleted_that_the_bucket_does_not_give_back(bus, store, monkeypatch):
    await publish(bus, PUBLISHED)
    monkeypatch.setattr(store, "put", lambda *_: None)
    with pytest.raises(PlatformError, match="does not give back"):
        await recorder_parts(bus, store).mover.move()
    assert (await bus.js.stream_info("FEEDBACK")).state.messages == len(PUBLISHED)


async def test_a_snapshot_outlives_its_message_and_the_disk_keeps_no_text(bus, store, nats_server):
    await publish(bus, PUBLISHED[:-1])
    time = (await feedback_at(bus, 7)).time
    await save_ledger(bus, before := await replayed(bus), 1)
    await recorder_parts(bus, store).mover.move()
    await nats_server.stop()
    assert [path for path in nats_server.process.folder.rglob("*.blk") if b"thumbs_up" in path.read_bytes()]
    assert not [path for path in nats_server.process.folder.rglob("*.blk") if b"PRIVATE" in path.read_bytes()]
    await nats_server.start()
    assert ((found := await feedback_at(bus, 7)).time, found.moved) == (time, True)
    assert (await load_ledger(bus)).seq == 7
    assert ratings_of(await replayed(bus)) == ratings_of(before)


async def test_a_restored_stream_gives_its_sequences_out_again_and_loses_no_row_by_it(bus, store):
    for text in ("before the restore", "after the restore"):
        await bus.js.delete_stream("FEEDBACK")
        await declare_streams(bus.js, 1)
        await publish(bus, [THUMB | {"text": text}])
        await (parts := recorder_parts(bus, store)).mover.move()
    assert [(row.seq, row.text.split()[0]) for row in await stored_rows(parts)] == [(1, "before"), (1, "after")]


async def test_bare_battles_stay_and_a_restart_does_not_read_them_all_again(bus, store, monkeypatch):
    monkeypatch.setattr(mover, "_CHECKPOINT_EVERY", 3)
    await publish(bus, [BATTLE | {"battle_id": n} for n in range(4)])
    await recorder_parts(bus, store).mover.move()
    assert await bus.get(MovedFeedback) == MovedFeedback(through=4)
    assert (await replayed(bus)).seq == 4
    assert store.find(store.uri("")) == []


async def test_feedback_attaches_to_its_record_and_waits_for_one_that_is_on_its_way(bus, store, monkeypatch):
    monkeypatch.setattr(mover, "_WAIT_FOR_RECORD", timedelta(hours=1))
    expiry = now() + timedelta(days=30)
    rated = request_row("Hi", "Ho", user="ann", expires_at=expiry)
    a, b = (request_row("Hi", name, model=name, alias=None, battle_id="f00d") for name in ("a_v1", "b_v1"))
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"n": 1}}}]}
    thumb = THUMB | {"feedback_id": f"a_v1:{rated.id}0123abcd:signature"}
    votes = [BATTLE | {"battle_id": "arena-f00d", "outcome": outcome} for outcome in ("win", "tie")]
    await publish(bus, [*votes, thumb | {"correction": "Hello"}, thumb | {"thumbs_up": False, "correction": call}])
    put_rows(store, [a, b])
    parts = recorder_parts(bus, store)
    assert await parts.mover.move() == 2
    put_rows(store, [rated])
    assert await parts.mover.move() >= 4

    (found,) = (await feedback_for(parts.log, [rated.id, a.id, "none"])).values()
    assert (found.request_id, found.alias, found.user, found.expires_at) == (rated.id, "prod", "ann", expiry)
    assert found.correction["tool_calls"][0]["function"] == {"name": "f", "arguments": {"n": 1}}
    assert await votes_for(parts.log, [a.id, b.id, rated.id]) == {a.id: "won", b.id: "lost"}
    page = await thumbs_page(parts.log, Filter({"alias": "prod"}), 10)
    assert (page.rows, page.thumbs_up, page.thumbs_down, page.has_more) == ([found], 0, 1, False)
    for which, ids in (("up", set()), ("down", {rated.id}), ("corrected", {rated.id}), ("any", {rated.id})):
        assert await requests_with_feedback(parts.log, which) == ids


@pytest.mark.parametrize(
    ("data", "user", "counts"),
    [
        (b'{"user_id": "ann", "text": "PRIVATE \xff', "ann", False),
        (b'{"kind": "thumbs", "user_id": "\\ud800", "text": "PRIVATE"}', "\\ud800", False),
        (json.dumps(THUMB | {"user_id": 7, "conversation": "PRIVATE"}).encode(), "7", True),
        (json.dumps(THUMB | {"conversation": [{"sender": "", "message": "", "to": "PRIVATE"}]}).encode(), None, True),
        (json.dumps(THUMB | {"correction": ["PRIVATE"], "alias": {}}).encode("utf-8-sig"), None, True),
        (json.dumps(BATTLE | {"voter": "PRIVATE"}).encode(), "PRIVATE", True),
    ],
)
def test_what_has_no_column_is_kept_whole_under_the_user_whom_it_names(data, user, counts):
    parts = split(data)
    row = parts.row(1, now())
    assert ("PRIVATE" in row.original, row.user) == (True, user)
    assert "PRIVATE" not in parts.bare_vote
    assert (parts.bare_vote != "{}") == counts
