from seatrial_common.messaging.leases import Lease
from tests.support.waiting import eventually


async def test_a_lease_has_one_holder_and_is_free_after_use(bus):
    first, second = Lease(bus, "turn"), Lease(bus, "turn")
    assert await first.try_acquire()
    async with first.held():
        assert not await second.try_acquire()
    assert await second.try_acquire()


async def test_a_dead_holders_lease_expires(bus):
    assert await Lease(bus, "turn").try_acquire()
    assert await eventually(Lease(bus, "turn").try_acquire)
