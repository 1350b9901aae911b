"""Work that earlier releases had queued for their stages, on a real JetStream."""

from nats.js.api import ConsumerConfig

from seatrial_common.contract.control import DeadLetter
from seatrial_common.contract.events import Released, Rerun, StatusChanged
from seatrial_common.contract.flow import Flow
from seatrial_common.migration.stage_queues import requeue_stages
from seatrial_common.queries.flow import current_flow, pinned_flow
from seatrial_common.records.readiness import StageReady
from seatrial_common.settings import ServiceSettings
from tests.support.services import accept, deployed, end_stage
from tests.support.waiting import events


async def ready_after_migrating(bus):
    for _ in range(2):
        await requeue_stages(bus, ServiceSettings())
    return sorted((each.submission_id, each.stage, each.take) for each in await events(bus, StageReady))


async def test_queued_and_set_aside_work_becomes_ready_and_the_old_consumers_go(bus):
    for name, subject in (("teardown", Released.at()), ("score-rerun", Rerun.at(stage="score"))):
        await bus.js.add_consumer("SUBMISSIONS", ConsumerConfig(durable_name=name, filter_subject=subject))
    await accept(bus, "stuck_v1", "failed")
    released = await bus.append_once(Released(submission_id="stuck_v1", run=1))
    (message,) = await (await bus.js.pull_subscribe_bind("teardown", "SUBMISSIONS")).fetch()
    await message.ack_sync()
    await bus.put(DeadLetter(consumer="teardown", seq=released.seq, message_subject=message.subject, error="Planted."))
    await accept(bus, "leaving_v1", "inactive")
    await bus.append_once(Released(submission_id="leaving_v1", run=1))
    await accept(bus, "new_v1")
    await deployed(bus, "live_v1")
    for stage in ("fidelity", "mirror", "stress-check", "score"):
        await end_stage(bus, "live_v1", stage)
    await bus.append_once(Rerun(submission_id="live_v1", run=1, stage="score", take=7))

    assert await ready_after_migrating(bus) == [
        ("leaving_v1", "teardown", 0),
        ("live_v1", "profile", 0),
        ("live_v1", "score", 7),
        ("new_v1", "quantize", 0),
        ("stuck_v1", "teardown", 0),
    ]
    assert [each.name for each in await bus.js.consumers_info("SUBMISSIONS") if each.config.durable_name] == []
    assert await bus.get(DeadLetter) is None


async def test_a_fidelity_gate_that_only_the_result_of_quantize_names_still_holds_the_run(bus):
    await accept(bus)
    await end_stage(bus, "model_v1", "quantize", result={"gated": True})
    assert await ready_after_migrating(bus) == [("model_v1", "fidelity", 0)]
    assert "fidelity" in (await pinned_flow(bus, await bus.get(StatusChanged))).gates
    assert (await current_flow(bus)).stages == Flow().stages


async def test_a_stored_flow_still_holds_deploy_back_for_an_outside_gate(bus):
    stages = [each.model_dump(exclude={"waits_for_gates"}) for each in Flow().stages]
    licence = {"name": "licence", "after": "quantize", "gate": True, "package": "theirs"}
    await bus.send(Flow.SUBJECT, {"stages": [*stages, licence]})
    await accept(bus)
    await end_stage(bus, "model_v1", "quantize")
    assert await ready_after_migrating(bus) == [("model_v1", "licence", 0)]
