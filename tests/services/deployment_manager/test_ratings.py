import asyncio
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest

from seatrial_common.commands.submissions import request, wait_until_applied
from seatrial_common.contract.base import now
from seatrial_common.contract.events import Released, StatusChanged
from seatrial_common.contract.feedback import Rating
from seatrial_common.queries.live import LiveSubmissions
from seatrial_common.records.indexes import LiveSnapshot
from seatrial_deployment_manager.ratings import keeper, retirer
from seatrial_deployment_manager.ratings.snapshots import load_ledger
from tests.support.gateway import deploy
from tests.support.services import end_stage
from tests.support.waiting import eventually, status_is


async def fight(bus, winner, loser, numbers):
    bodies = [{"battle_id": number, "winner": winner, "loser": loser, "user": "someone"} for number in numbers]
    await asyncio.gather(*(bus.send("submission.feedback", body) for body in bodies))


async def rated(bus, given, battles):
    async def probe():
        rating = await bus.get(Rating, submission_id=given)
        return rating and rating.battles >= battles and rating

    return await eventually(probe)


async def test_a_battle_counts_once_across_replicas_restarts_and_snapshots(bus, manager, monkeypatch):
    monkeypatch.setattr(keeper, "_SNAPSHOT_EVERY", 10)
    async with manager(), manager():
        a, b = await deploy(bus, "a/a"), await deploy(bus, "b/b")
        for junk in (b"", b"[]", b'{"kind": "thumbs"}', b'{"battle_id": "x", "winner": "a-a_v1", "loser": "none_v1"}'):
            await bus.js.publish("submission.feedback", junk, headers={"Status": "404"})
        await fight(bus, a, b, [*range(20), *range(20)])
        await rated(bus, a, 20)
    assert (await load_ledger(bus)).seq > 10
    await fight(bus, b, a, range(30))
    async with manager():
        rating = await rated(bus, a, 30)
    assert (rating.battles, rating.wins) == (30, 20)

    await bus.js.purge_stream("FEEDBACK")
    assert (await load_ledger(bus)).seq == 0


async def test_ratings_go_on_while_nats_refuses_the_snapshot(bus, manager, monkeypatch):
    monkeypatch.setattr(keeper, "_SNAPSHOT_EVERY", 1)
    async with manager(stream_replicas=3):
        a, b = await deploy(bus, "a/a"), await deploy(bus, "b/b")
        await fight(bus, a, b, range(20))
        assert (await rated(bus, a, 20)).wins == 20
    assert (await load_ledger(bus)).seq == 0


async def test_a_loser_leaves_unless_it_is_pinned_or_the_run_is_dry(bus, manager):
    async with manager(retire_dry_run=True, retire_after=0):
        a, b, c = [await deploy(bus, f"{name}/{name}") for name in "abc"]
        await wait_until_applied(bus, await request(bus, "pin", c))
        before = retirer.RETIRED.labels("rating_below_floor")._value.get()
        await fight(bus, a, b, range(600))
        await fight(bus, a, c, range(600, 1200))
        await fight(bus, b, a, range(1200, 1280))
        await fight(bus, c, a, range(1280, 1360))
        await eventually(lambda: retirer.RETIRED.labels("rating_below_floor")._value.get() > before)
    assert (await bus.get(StatusChanged, submission_id=b)).status == "deployed"
    async with manager(grace_period=0, retire_after=0):
        reason = (await status_is(bus, b, "inactive")).reason
        assert (reason.code, "after 680 battles" in reason.message) == ("rating_below_floor", True)
        await eventually(lambda: bus.get(Released, submission_id=b, run=1))
        assert (await bus.get(StatusChanged, submission_id=c)).status == "deployed"
        await request(bus, "unpin", c)
        await status_is(bus, c, "inactive")


async def look_twice(bus, given):
    """The second rating is published only after the first one's decisions."""

    async def has_more_thumbs(before):
        return (await bus.get(Rating, submission_id=given)).thumbs_up > before

    for _ in range(2):
        before = (await bus.get(Rating, submission_id=given)).thumbs_up
        await bus.send("submission.feedback", {"kind": "thumbs", "submission_id": given, "thumbs_up": True})
        await eventually(partial(has_more_thumbs, before))


@pytest.fixture
def clock(monkeypatch):
    """Seconds by which the ratings' clock is ahead."""
    ahead = SimpleNamespace(seconds=0)
    monkeypatch.setattr(retirer, "now", lambda: now() + timedelta(seconds=ahead.seconds))
    monkeypatch.setattr(keeper, "_MIN_INTERVAL_SECONDS", 0.02)
    return ahead


async def notice_of(bus, given):
    return (await bus.get(Rating, submission_id=given)).notice


async def first_notice(bus, given, battles):
    """The manager may count a model's battles before it has read that the model is deployed."""
    await rated(bus, given, battles)
    return await eventually(partial(notice_of, bus, given))


async def test_a_notice_outlives_a_restart_ends_with_a_break_and_retires_when_it_has_run_out(bus, manager, clock):
    async def is_lifted():
        return await notice_of(bus, b) is None

    async with manager():
        a, b = await deploy(bus, "a/a"), await deploy(bus, "b/b")
        await fight(bus, b, a, range(20))
        await fight(bus, a, b, range(20, 170))
        first = await first_notice(bus, b, 170)
        assert (first.code, first.retires_at - first.since) == ("rating_below_floor", timedelta(minutes=10))
        await fight(bus, b, a, range(170, 300))
        await rated(bus, b, 300)
        assert await is_lifted()
        clock.seconds = 700
        await fight(bus, a, b, range(300, 900))
        second = (await rated(bus, b, 900)).notice
        assert second.since > first.retires_at
    async with manager():
        await look_twice(bus, b)
        assert await notice_of(bus, b) == second
        assert (await bus.get(StatusChanged, submission_id=b)).status == "deployed"
        clock.seconds += 600
        assert (await status_is(bus, b, "inactive")).reason.code == "rating_below_floor"
        await eventually(is_lifted)


@pytest.mark.parametrize("ending", ["its sender", "an hour"])
async def test_a_marked_import_holds_retirements_whatever_other_senders_do(bus, manager, clock, ending):
    async def send(number, sender, more):
        battle = {"battle_id": number, "winner": a, "loser": b, "imported_by": sender, "more": more}
        await bus.send("submission.feedback", battle)

    async with manager(retire_after=0):
        a, b = await deploy(bus, "a/a"), await deploy(bus, "b/b")
        await send("first", "export", True)
        await fight(bus, b, a, range(20))
        await fight(bus, a, b, range(20, 150))
        await send("another's", "app", False)
        await first_notice(bus, b, 152)
        await look_twice(bus, b)
        assert (await bus.get(StatusChanged, submission_id=b)).status == "deployed"
        if ending == "an hour":
            clock.seconds = 3600
        else:
            await send("last", "export", False)
        await status_is(bus, b, "inactive")


async def test_ratings_make_room_only_after_a_notice_and_a_pin_lifts_it(bus, manager, clock):
    async def codes():
        return [(notice := await notice_of(bus, each)) and notice.code for each in (a, b)]

    async def are(*wanted):
        return await codes() == list(wanted)

    async with manager(max_deployed=2):
        a, b = await deploy(bus, "a/a"), await deploy(bus, "b/b")
        await fight(bus, a, b, range(3))
        await rated(bus, b, 3)
        await deploy(bus, "c/c")
        await eventually(partial(are, None, "max_deployed"))
        await request(bus, "pin", b)
        await eventually(partial(are, "max_deployed", None))
        clock.seconds = 600
        assert (await status_is(bus, a, "inactive")).reason.code == "max_deployed"


async def test_a_retired_model_that_is_redeployed_starts_afresh_and_stays_so_after_a_replay(bus, manager):
    async def redeploy(run):
        await wait_until_applied(bus, await request(bus, "redeploy", b))
        await end_stage(bus, b, "stress-check", run=run)
        await status_is(bus, b, "deployed", run)

    async def has_battles(count):
        return (await bus.get(Rating, submission_id=b)).battles == count

    async with manager(retire_after=0):
        a, b = await deploy(bus, "a/a"), await deploy(bus, "b/b")
        await fight(bus, a, b, range(10))
        await request(bus, "deactivate", b)
        await redeploy(2)
        await fight(bus, a, b, range(10, 300))
        assert (await status_is(bus, b, "inactive", 2)).reason.code == "rating_below_floor"
        await eventually(lambda: has_battles(300))
        await redeploy(3)
        await eventually(lambda: has_battles(0))
    await fight(bus, a, b, range(300, 360))
    await fight(bus, b, a, range(360, 420))
    async with manager(retire_after=0):
        await eventually(lambda: has_battles(120))
        assert (await rated(bus, a, 420)).wins == 360
    assert (await bus.get(StatusChanged, submission_id=b)).status == "deployed"


async def test_room_is_made_without_any_battle(bus, manager):
    async with manager(max_deployed=1):
        old, _ = await deploy(bus, "a/a"), await deploy(bus, "b/b")
        assert (await status_is(bus, old, "inactive")).reason.code == "max_deployed"


async def test_the_live_submissions_are_the_same_from_a_snapshot_from_nothing_and_from_a_false_one(managed):
    async def loaded():
        await (live := LiveSubmissions(managed)).load()
        return live

    a, _ = await deploy(managed, "a/a"), await deploy(managed, "b/b")
    await (await loaded()).save()
    await wait_until_applied(managed, await request(managed, "deactivate", a))
    await deploy(managed, "c/c")
    loads = [await loaded()]
    await managed.update(LiveSnapshot, lambda last: last.model_copy(update={"seq": 2, "live": []}))
    loads.append(await loaded())
    await managed.js.purge_stream("CONTROL")
    for live in (*loads, await loaded()):
        assert (sorted(live.statuses), +live.counts) == (["b-b_v1", "c-c_v1"], {"deployed": 2, "inactive": 1})
