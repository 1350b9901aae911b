"""Runs services inside the test's process, and plays the part of those that a test leaves out."""

import asyncio
import uuid
from contextlib import asynccontextmanager, nullcontext

from seatrial import Stage
from seatrial_common.contract.events import Outcome, Reason, Released, Rerun, RunEvent, StatusChanged
from seatrial_common.contract.flow import Flow
from seatrial_common.contract.submission import Created
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.streams import declare_streams
from seatrial_common.messaging.subscriptions import Subscription
from seatrial_common.process.service import run_components
from seatrial_common.queries.flow import flow_to_pin
from seatrial_common.stages.announcements import announce_ready_stages, announce_rerun

QUICK = {"ack_wait": 1, "retry_delay": 0.01, "retry_delay_max": 0.05}
NO_REDELIVERY = QUICK | {"ack_wait": 30}
"""For a test that counts what several slots or replicas do. With `QUICK`, a stall of a second repeats a message."""
ANNOUNCERS = {"test-statuses": StatusChanged, "test-outcomes": Outcome, "test-releases": Released}
SMALL_CHECKS = {
    "engine": "embedded",
    "stress": {"timeout": 60},
    "score": {"samples": 3},
    "sweep": {"batch_sizes": [1, 2], "samples": 2, "input_tokens": 64, "output_tokens": 4},
}


@asynccontextmanager
async def running(lifespan, settings, announce=True):
    """`lifespan` is a service's own, or a list of components. Each has a connection of its own, as a replica would.

    With `announce`, stages are told when they are ready even though no deployment manager runs.
    """
    ready = asyncio.Event()

    async def serve():
        async with Bus.connect(settings, "under-test") as bus:
            await declare_streams(bus.js, 1)
            async with nullcontext(lifespan) if isinstance(lifespan, list) else lifespan(settings, bus) as components:
                has_stages = any(isinstance(each, Stage) for each in components)
                announcer = _announcer(bus) if announce and has_stages else []
                return await run_components([*components, *announcer], bus, settings, ready.set)

    service = asyncio.create_task(serve())
    service.add_done_callback(lambda _: ready.set())
    await ready.wait()
    try:
        if service.done():
            service.result()
        yield
    finally:
        service.cancel()
        (ending,) = await asyncio.gather(service, return_exceptions=True)
        assert isinstance(ending, asyncio.CancelledError), ending


def _announcer(bus):
    """The one part of the deployment manager that a stage cannot do without."""

    async def announce(delivery):
        event = delivery.read(RunEvent)
        await announce_ready_stages(bus, event.submission_id, event.run)

    return [
        Subscription("test-reruns", Rerun.at(), lambda delivery: announce_rerun(bus, delivery.read(Rerun))),
        *(Subscription(name, kind.at(), announce) for name, kind in ANNOUNCERS.items()),
    ]


def submission(submission_id="model_v1", uid=None, created_seq=1, **fields):
    """As intake accepts it."""
    created = Created.model_validate({"model_repo": "org/model", **fields})
    return created.accepted(submission_id, uid or uuid.uuid4().hex[:12], "cpu", created_seq)


async def accept(bus, submission_id="model_v1", status="pending", **fields):
    accepted = (await bus.append_once(submission(submission_id, **fields))).event
    await set_status(bus, submission_id, status)
    return accepted


async def set_status(bus, submission_id, status, run=1):
    """A run pins the flow with its first status, as it does in the deployment manager."""
    last = await bus.get(StatusChanged, submission_id=submission_id)
    flow_seq = last.flow_seq if last and last.run == run else await flow_to_pin(bus)
    nameless = dict.fromkeys(("request_id", "model_repo", "model_name", "developer_uid", "previous"))
    event = StatusChanged(
        submission_id=submission_id, run=run, kind="model", status=status, cause_seq=0, flow_seq=flow_seq, **nameless
    )
    await bus.update(StatusChanged, lambda _: event, submission_id=submission_id)


async def end_stage(bus, submission_id, stage, outcome="completed", run=1, result=None):
    reason = None if outcome == "completed" else Reason(code="planted", message="Planted.", stage=stage)
    ending = {"stage": stage, "outcome": outcome, "seconds": 0, "result": result, "reason": reason}
    await bus.append_once(Outcome(submission_id=submission_id, run=run, **ending))


async def deployed(bus, submission_id="model_v1", **fields):
    """With the results of the stages before, the same for every id."""
    await accept(bus, submission_id, **fields)
    artifact = {"artifact_uri": "s3://b/a/", "commit": None, "profile": "s0", "source_bytes": 2, "bytes": 1}
    await end_stage(bus, submission_id, "quantize", result=artifact)
    await end_stage(bus, submission_id, "deploy", result={"name": "model", "endpoint": "http://127.0.0.1:1"})
    await set_status(bus, submission_id, "deployed")


def built_in(name, work, slots=1, cleanup=None, admit=None):
    """A built-in stage with other work."""
    return Stage(
        name,
        Flow().by_name[name],
        work,
        slots,
        cleanup=cleanup,
        admit=admit,
        uses_model=False,
        retry_until_done=name == "teardown",
    )
