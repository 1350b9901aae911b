"""Who pays for a hosted model's copies as a shadow, and for its verdicts as a rubric's judge."""

import asyncio

from seatrial_common.contract.events import Outcome
from seatrial_evals.stage import evaluate_stage
from seatrial_gateway.mesh.router import Router
from seatrial_scorer.settings import ScorerSettings
from tests.services.gateway.test_backtests import LONG, SHORT, backtest
from tests.services.gateway.test_hosted import platform
from tests.support.backtests import backtester, saying, tickets
from tests.support.gateway import ANN, KEYS, ROOT, bearer, gateway
from tests.support.providers import provider
from tests.support.request_log import put_rows
from tests.support.services import QUICK, running
from tests.support.waiting import eventually

PRICE = 0.02
"""Of one request to the stand-in. A stress check sends three."""


async def developer(it, requests):
    """Make the key `cy`, whose budget is spent by that many requests."""
    terms = {"name": "cy", "role": "developer", "monthly_cost": (requests - 0.5) * PRICE}
    return bearer((await it.api("POST", "/keys", terms, ROOT))["key"])


async def paid_requests():
    """What usage shows by key, which a gateway has stored by the time that it has stopped."""
    async with gateway(**KEYS) as api:
        rows = (await api("GET", "/usage?by=caller", headers=ROOT))["rows"]
    return {row["caller"]: round(row["cost"] / PRICE) for row in rows if row["cost"]}


async def test_a_shadows_copies_are_charged_to_its_owner_and_end_with_the_budget(managed, model, monkeypatch):
    ended, call_shadow = asyncio.Queue(), Router._call_shadow

    async def watched(*arguments):
        ended.put_nowait(await call_shadow(*arguments))

    monkeypatch.setattr(Router, "_call_shadow", watched)
    async with provider() as far, platform(managed) as it:
        cy = await developer(it, 3 + 2)
        await it.offer(far=far.entry(developers=["cy"]))
        shadow = {"submission_id": await it.host(cy), "shadow": True}
        local, _ = await model("a/local", saying("Hello."))
        await it.api("PUT", "/aliases/prod", {"submission_id": local, "developer_uid": "cy"}, ROOT)
        await it.api("PUT", "/aliases/prod", shadow, cy)
        for _ in range(4):
            await it.ask("prod")
            await ended.get()
        assert len(far.bodies) == 3 + 2
        assert (await it.api("PUT", "/aliases/prod", shadow, cy, 429))["code"] == "budget_spent"
    assert await paid_requests() == {"cy": 3 + 2}


async def test_a_judges_verdicts_are_charged_to_those_they_are_for_whom_the_provider_must_list(
    store, managed, model, tmp_path
):
    (suite := tmp_path / "polite.csv").write_text("prompt,rubric\nHi,It is polite.\n")
    async with provider() as far, platform(managed) as it:
        far.text = "PASS"
        cy = await developer(it, 1 + 2)
        await it.offer(far=far.entry(developers=["cy"]))
        judge = {"rubric_url": it.api.url, "rubric_model": await it.host()}
        settings = ScorerSettings(**QUICK, **judge, suites={"polite": {"file": str(suite), "required": True}})

        async def evaluated(repo, owner):
            given, _ = await model(repo, saying(SHORT), developer_uid=owner)
            return given, (await eventually(lambda: managed.get(Outcome, stage="evaluate", submission_id=given))).result

        async with running([evaluate_stage(settings, settings, store, gate=False, worker=settings)], settings):
            (own, listed), (hers, unlisted) = await evaluated("a/own", "cy"), await evaluated("a/hers", "ann")
            assert listed["suites"]["polite"]["passed"] == 1
            assert "developers whom it lists" in unlisted["errors"]["polite"]

            await it.api("PUT", "/aliases/prod", {"submission_id": own, "readers": ["ann", "cy"]}, ROOT)
            put_rows(store, tickets(1, LONG))
            async with backtester(**judge):
                assert (await backtest(it.api, hers, headers=ANN))["reason"]["code"] == "provider_not_allowed"
                assert (await backtest(it.api, own, headers=cy))["status"] == "done"
            assert "monthly budget" in (await evaluated("a/later", "cy"))[1]["errors"]["polite"]
        assert len(far.bodies) == 3 + 1 + 2
    assert await paid_requests() == {"root": 3, "cy": 1 + 2}
