import asyncio

import pytest

from seatrial_common.commands.submissions import request, submit
from seatrial_common.contract.events import EndpointMoved, Receipt, Released, StatusChanged
from tests.support.services import end_stage
from tests.support.waiting import drained, events, eventually, status_is

ID = "a-b_v1"


async def deploy(bus):
    await submit(bus, {"model_repo": "a/b"})
    await bus.append_once(EndpointMoved(submission_id=ID, run=1, endpoint="http://here"))
    await end_stage(bus, ID, "stress-check")
    return await status_is(bus, ID, "deployed")


async def released(bus, run=1):
    return await eventually(lambda: bus.get(Released, submission_id=ID, run=run))


async def history(bus):
    await drained(bus, "requests", "outcomes")
    return [(each.run, each.previous, each.status) for each in await events(bus, StatusChanged)]


async def test_a_whole_life_announces_each_status_once(managed):
    assert (await deploy(managed)).endpoint == "http://here"
    receipts = await asyncio.gather(*(request(managed, "deactivate", ID) for _ in range(5)))
    assert sorted(each.verdict for each in receipts) == ["accepted"] + ["rejected"] * 4
    assert await managed.get(Released) is None
    await request(managed, "teardown", ID)
    await released(managed)
    await end_stage(managed, ID, "teardown")
    await status_is(managed, ID, "torndown")
    await request(managed, "redeploy", ID)
    assert await history(managed) == [
        (1, None, "pending"),
        (1, "pending", "deployed"),
        (1, "deployed", "inactive"),
        (1, "inactive", "torndown"),
        (2, "torndown", "pending"),
    ]


@pytest.mark.parametrize("stage", ["quantize", "deploy", "stress-check"])
async def test_a_failed_gate_fails_and_releases_the_run(managed, stage):
    await submit(managed, {"model_repo": "a/b"})
    await end_stage(managed, ID, stage, "failed")
    assert (await status_is(managed, ID, "failed")).reason.stage == stage
    await released(managed)
    await end_stage(managed, ID, "teardown")
    assert (await history(managed))[-1] == (1, "pending", "failed")


async def test_a_failed_score_or_profile_leaves_the_status_alone(managed):
    await deploy(managed)
    for stage in ("score", "profile"):
        await end_stage(managed, ID, stage, "failed")
    assert (await history(managed))[-1] == (1, "pending", "deployed")


async def test_the_grace_period_runs_on_across_a_restart(bus, manager):
    async with manager(grace_period=2):
        await deploy(bus)
        await request(bus, "deactivate", ID)
        inactive = await status_is(bus, ID, "inactive")
    async with manager():
        assert ((await released(bus)).time - inactive.time).total_seconds() >= 2


async def test_a_redeploy_releases_the_old_run_whose_outcomes_then_change_nothing(managed):
    await deploy(managed)
    await request(managed, "deactivate", ID)
    await request(managed, "redeploy", ID)
    await released(managed, run=1)
    await end_stage(managed, ID, "deploy", "failed", run=1)
    await end_stage(managed, ID, "teardown", run=1)
    assert (await history(managed))[-1] == (2, "inactive", "pending")


@pytest.mark.parametrize(
    ("action", "submission_id", "run", "code"),
    [
        ("redeploy", ID, None, "wrong_status"),
        ("deactivate", ID, 2, "stale_run"),
        ("deactivate", "other_v1", None, "unknown_submission"),
        ("deactivate", "*", None, "invalid_request"),
        ("explode", ID, None, "unknown_action"),
    ],
)
async def test_a_request_that_cannot_be_met_is_refused_in_its_receipt(managed, action, submission_id, run, code):
    await submit(managed, {"model_repo": "a/b"})
    receipt = await request(managed, action, submission_id, run)
    assert (receipt.verdict, receipt.reason.code) == ("rejected", code)
    assert await history(managed) == [(1, None, "pending")]


async def test_a_request_may_follow_the_receipt_at_once(managed):
    receipts = await managed.client.subscribe(Receipt.at())
    await managed.send("submission.created", {"model_repo": "a/b"})
    await receipts.next_msg(10)
    assert (await request(managed, "deactivate", ID)).verdict == "accepted"
