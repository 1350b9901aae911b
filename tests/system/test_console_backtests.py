"""A backtest's page in Chromium."""

from seatrial_deployment_manager.app import lifespan as manager
from seatrial_deployment_manager.settings import ManagerSettings
from seatrial_recorder.app import lifespan as recorder
from seatrial_recorder.settings import RecorderSettings
from tests.support.backtests import backtester, saying, tickets
from tests.support.gateway import OPERATOR_KEY, deploy, gateway
from tests.support.predictors import scripted
from tests.support.request_log import put_rows
from tests.support.services import QUICK, running
from tests.system.test_console import HOSTILE, expect, tab

__all__ = ["tab"]


async def test_a_backtest_shows_its_verdict_and_the_differing_replies_as_text(tab, bus, store):
    put_rows(store, tickets(8, '{"team": "billing"}'))
    async with (
        running(manager, ManagerSettings(**QUICK)),
        running(recorder, RecorderSettings(**QUICK)),
        backtester(hardware_profiles={"cpu": {"price_per_hour": 1}}),
        gateway() as api,
        scripted(saying(HOSTILE)) as (endpoint, _),
    ):
        old, new = await deploy(bus, "org/old"), await deploy(bus, "org/new", endpoint)
        await api("PUT", "/aliases/prod", {"submission_id": old})
        await tab.page.goto(f"{api.url}/#key={OPERATOR_KEY}")
        await tab.go("Backtests")
        await tab.field("Alias").fill("prod")
        await tab.enter("Candidates", new)
        await tab.shows("1 to 8 of 8")
        await expect(tab.page.locator("tbody span.badge")).to_have_text(["Recorded", "Worse"])
        await expect(tab.page.locator(".pair").first.locator(".reply")).to_have_text(['{"team": "billing"}', HOSTILE])
        await expect(tab.page.locator("tbody model-health")).to_have_text(["Deployed", "Deployed"])
        await tab.shows("The others are compared with it")
        await tab.look("backtest")
        await tab.go("Backtests")
        await expect(tab.page.locator("tbody span.badge")).to_have_text(["Worse"])
