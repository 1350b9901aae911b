import asyncio
from dataclasses import replace

import pytest

from seatrial_common.errors import OutageError
from seatrial_common.messaging import leases
from seatrial_common.messaging.leases import Lease, any_held
from seatrial_common.messaging.streams import LEASE_BUCKET
from tests.support.waiting import eventually

LEASE_STREAM = f"KV_{LEASE_BUCKET}"


async def test_a_lease_has_one_holder_and_is_free_after_use(bus):
    first, second = Lease(bus, "turn"), Lease(bus, "turn")
    assert await first.try_acquire()
    async with first.held():
        assert not await second.try_acquire()
    assert await second.try_acquire()


async def expire_leases_after(bus, seconds):
    config = (await bus.js.stream_info(LEASE_STREAM)).config
    await bus.js.update_stream(replace(config, max_age=seconds, duplicate_window=seconds))


async def test_the_server_and_the_holder_agree_on_when_a_lease_expires(bus):
    assert (await bus.js.stream_info(LEASE_STREAM)).config.max_age == leases.LEASE_SECONDS


async def test_a_dead_holders_lease_blocks_others_until_it_expires_and_is_then_lost_to_it(bus):
    async def has_expired():
        return not await any_held(bus, "turn")

    dead, successor = Lease(bus, "turn"), Lease(bus, "turn")
    assert await dead.try_acquire()
    assert not await successor.try_acquire()
    await expire_leases_after(bus, 0.5)
    await eventually(has_expired)
    await expire_leases_after(bus, 120)
    assert await successor.try_acquire()
    assert not await dead.try_acquire()


async def test_a_live_holder_keeps_its_lease_for_longer_than_it_would_last(bus, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 4)  # A machine that stalls for three quarters of it loses the lease.
    await expire_leases_after(bus, leases.LEASE_SECONDS)
    holder, rival = Lease(bus, "turn"), Lease(bus, "turn")

    async def renewed_six_times():
        assert not await rival.try_acquire()
        return (await bus.js.stream_info(LEASE_STREAM)).state.last_seq > 6

    async with holder.when_free():
        await eventually(renewed_six_times)


async def test_a_holder_that_lost_its_lease_is_interrupted_and_leaves_it_to_the_successor(bus, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 3)
    await expire_leases_after(bus, 120)
    successor = Lease(bus, "turn")

    async def take_over():
        await bus.js.purge_stream(LEASE_STREAM)  # As if it had expired while the holder was frozen.
        return await successor.try_acquire()  # The holder's next renewal may get there first.

    async def lose_it():
        async with Lease(bus, "turn").when_free():
            await eventually(take_over)
            await asyncio.Future()

    with pytest.raises(OutageError) as caught:
        await lose_it()
    assert caught.value.code == "lease_lost"
    assert not await Lease(bus, "turn").try_acquire()
