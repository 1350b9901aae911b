import asyncio
from dataclasses import replace

import pytest

from seatrial_common.errors import OutageError
from seatrial_common.messaging import leases
from seatrial_common.messaging.leases import Lease
from seatrial_common.messaging.streams import LEASE_BUCKET
from tests.support.waiting import eventually

LEASE_STREAM = f"KV_{LEASE_BUCKET}"
SHORT = 1.5


async def test_a_lease_has_one_holder_and_is_free_after_use(bus):
    first, second = Lease(bus, "turn"), Lease(bus, "turn")
    assert await first.try_acquire()
    async with first.held():
        assert not await second.try_acquire()
    assert await second.try_acquire()


@pytest.fixture
async def short_leases(bus, monkeypatch):
    config = (await bus.js.stream_info(LEASE_STREAM)).config
    assert config.max_age == leases.LEASE_SECONDS, "the server and the holder must agree on when a lease expires"
    await bus.js.update_stream(replace(config, max_age=SHORT, duplicate_window=SHORT))
    monkeypatch.setattr(leases, "LEASE_SECONDS", SHORT)


async def test_a_dead_holders_lease_blocks_others_until_it_expires_and_is_then_lost_to_it(bus, short_leases):
    dead, successor = Lease(bus, "turn"), Lease(bus, "turn")
    assert await dead.try_acquire()
    assert not await successor.try_acquire()
    await eventually(successor.try_acquire, 10)
    assert not await dead.try_acquire()


async def test_a_live_holder_keeps_its_lease_for_longer_than_it_would_last(bus, short_leases):
    holder, rival = Lease(bus, "turn"), Lease(bus, "turn")

    async def renewed_six_times():
        assert not await rival.try_acquire()
        return (await bus.js.stream_info(LEASE_STREAM)).state.last_seq > 6

    async with holder.when_free():
        await eventually(renewed_six_times, 10)


async def test_a_holder_that_lost_its_lease_is_interrupted_and_leaves_it_to_the_successor(bus, short_leases):
    loser, successor = Lease(bus, "turn"), Lease(bus, "turn")

    async def lose_it():
        async with loser.when_free():
            await bus.js.purge_stream(LEASE_STREAM)  # As if it had expired while the holder was frozen.
            while await successor.try_acquire():
                await asyncio.sleep(SHORT / 10)

    with pytest.raises(OutageError) as caught:
        await lose_it()
    assert caught.value.code == "lease_lost"
    assert not await Lease(bus, "turn").try_acquire()
