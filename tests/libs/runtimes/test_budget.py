import asyncio
from functools import partial

from hypothesis import given
from hypothesis import strategies as st

from seatrial_common.contract.events import Progress, StageName
from seatrial_common.contract.results import TeardownResult
from seatrial_common.records.pools import Claim, Pool
from seatrial_common.records.workloads import Owner
from seatrial_common.settings import ServiceSettings
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.specs import workload_of
from tests.support.services import NO_REDELIVERY, accept, built_in, end_stage, running
from tests.support.waiting import eventually, outcome_of

WANTS = st.lists(st.tuples(st.sampled_from(["quantize", "deploy", "profile"]), st.integers(1, 4)), max_size=20)


@given(WANTS, st.randoms())
def test_a_pool_keeps_its_budget_and_its_order_and_serves_everyone(wants, random):
    pool = Pool(name="default")
    for since, (stage, gpus) in enumerate(wants):
        owner = Owner(submission_id=f"m_v{since + 1}", uid="u", run=1, stage=stage)
        pool = pool.joined_by(Claim(owner=owner, amount=gpus, since=since, late=stage == "profile"))
    order, served = sorted(range(len(wants)), key=lambda since: wants[since][0] == "profile"), set()
    while pool.claims:
        pool = pool.granting(4)
        granted = [claim for claim in pool.claims if claim.granted]
        served |= {claim.since for claim in granted}
        assert 0 < pool.held <= 4
        assert served == set(order[: len(served)])
        pool = pool.left_by(random.choice(granted).owner)


async def test_replicas_share_a_budget_and_those_beyond_it_wait_in_order_and_visibly(bus):
    profiles = {"gpu": {"max_replicas": 2}, "huge": {"num_gpus": 4}}
    settings = ServiceSettings(**NO_REDELIVERY, hardware_profiles=profiles)
    budget, deployed = Budget(bus, {"default": 3}), []

    async def deploy(run):
        await budget.hold(run)
        deployed.append(run.id)
        return TeardownResult(name=run.name)

    async def arrive(name, hardware="gpu"):
        accepted = await accept(bus, name, hardware=hardware)
        await end_stage(bus, name, "quantize")
        return accepted

    async def waits_for_gpus(name):
        return (said := await bus.get(Progress, submission_id=name)) and said.waiting == "gpus" and said

    duties = [built_in(StageName.DEPLOY, deploy, 1, admit=budget.admit)]
    async with running(duties, settings), running(duties, settings):
        holder = await arrive("a_v1")
        await outcome_of(bus, "a_v1", "deploy")
        waiters = []
        for ahead, name in enumerate(("b_v1", "c_v1", "d_v1")):
            waiters.append(await arrive(name))
            said = await eventually(partial(waits_for_gpus, name))
            assert f"2 in use, {ahead} ahead" in said.message

        await asyncio.gather(arrive("cpu_v1", "cpu"), arrive("huge_v1", "huge"))
        assert (await outcome_of(bus, "cpu_v1", "deploy")).outcome == "completed", "a waiter holds no slot"
        assert (await outcome_of(bus, "huge_v1", "deploy")).reason.code == "over_budget"

        for waiter in waiters:
            assert waiter.submission_id not in deployed
            await budget.release(workload_of(holder, 1, StageName.DEPLOY).owner)
            await outcome_of(bus, waiter.submission_id, "deploy")
            holder = waiter
    assert deployed == ["a_v1", "cpu_v1", "b_v1", "c_v1", "d_v1"]
