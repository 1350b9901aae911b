import pytest

from seatrial_cli.commands import doctor
from seatrial_common.errors import FinalError
from seatrial_common.queries.flow import GATEWAY, MANAGER, absent_services
from seatrial_common.stages.registry import Presence
from seatrial_recorder.app import lifespan
from seatrial_recorder.settings import RecorderSettings
from tests.support.services import QUICK, running
from tests.support.waiting import eventually


async def test_the_doctor_names_a_recorder_that_is_down_before_any_record_waits(bus, store, monkeypatch):
    async def complaint():
        with pytest.raises(FinalError) as raised:  # No stage has a worker here.
            await doctor._check_bus()
        return f"{raised.value.message} {raised.value.remedy}"

    async def absent_are(*names):
        return await absent_services(bus) == list(names)

    async def names_the_recorder():
        return "the work of: recorder. Start it with `seatrial run recorder`" in await complaint()

    monkeypatch.setattr(doctor, "with_bus", lambda look: look(bus))
    assert await absent_are("deployment-manager", "gateway", "recorder")
    async with running([Presence(bus, name).keep for name in (MANAGER, GATEWAY)], RecorderSettings(**QUICK)):
        async with running(lifespan, RecorderSettings(**QUICK)):
            await eventually(absent_are)
        await eventually(names_the_recorder)
