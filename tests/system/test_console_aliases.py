"""Aliases, their canaries and usage in Chromium."""

from playwright.async_api import expect

from seatrial_common.contract.aliases import Alias
from seatrial_common.contract.backtests import BacktestGate
from seatrial_common.contract.events import Health
from seatrial_common.queries.health import publish_health
from tests.services.gateway.test_aliases import point, traffic_until
from tests.support.gateway import HELLO, bearer, deploy
from tests.system.test_console import HOSTILE, NEW, OLD, api, tab

__all__ = ["api", "tab"]

ENDLESS = {"canary": [50], "step_seconds": 3600}


def fact(tab, title):
    return tab.page.locator(".facts > div").filter(has=tab.page.get_by_text(title, exact=True))


def why(tab, form):
    return tab.page.get_by_role("form", name=form).get_by_label("Why")


async def has_fault(tab, label, words):
    await expect(tab.field(label)).to_have_accessible_error_message(words)


async def test_a_rollback_outlasts_a_step_of_its_canary_but_not_a_colleagues_move(tab, api, bus):
    await point(api, OLD)
    await point(api, NEW, canary=[50, 60], step_seconds=0, step_requests=10)
    await tab.page.goto(f"{api.url}/#/aliases/prod")
    await tab.press("Roll back")
    await why(tab, "Roll back").fill(HOSTILE)
    await traffic_until(bus, [api], "canary_advanced")
    await tab.shows("Canary at 60%")
    await tab.look("rollback")
    await tab.press("Confirm")
    await tab.shows(f"The trial of {NEW} was ended. {HOSTILE}")

    await point(api, NEW, **ENDLESS)
    await tab.shows("Canary at 50%")
    await tab.press("Roll back")
    await point(api, NEW)
    await tab.press("Confirm")
    await tab.shows("prod has changed since you looked, so your move was not made.", "alert")
    await api("POST", f"/models/{OLD}/deactivate?force=true")
    await publish_health(bus, NEW, 1, Health.UNHEALTHY)
    await expect(fact(tab, "Points to").locator(".badge")).to_have_text(["Unhealthy", "Degraded"])
    for title in ("Rolls back to", "Falls back to"):
        await expect(fact(tab, title).locator("model-health")).to_have_text("Inactive")
    first_move = tab.page.get_by_role("table", name="History").get_by_role("row").last
    await expect(first_move.locator("model-health")).to_have_text("Inactive")
    await tab.shows("your move was not made", "alert")
    await tab.press("Dismiss")
    await expect(tab.page.get_by_role("alert")).to_have_count(0)

    await tab.go("Aliases")
    await expect(tab.page.locator("td model-health")).to_have_text(["Unhealthy", "Inactive"])
    await tab.press("prod", "link")
    await tab.press("Remove")
    await why(tab, "Remove").fill("Unused.")
    await tab.press("Confirm")
    await tab.shows("No aliases yet")
    assert (await bus.get(Alias, name="prod")).reason.message == f"It pointed to {NEW}. Unused."


async def test_promoting_shows_a_colleagues_canary_and_replaces_it_only_when_told_to(tab, api, bus):
    third = await deploy(bus, "acme/third")
    colleague = bearer((await api("POST", "/keys", {"name": "cy", "role": "admin"}))["key"])
    await point(api, OLD)
    await tab.page.goto(f"{api.url}/#/promote?as=prod&id={third}")
    await expect(fact(tab, "Points to")).to_contain_text(OLD)
    await tab.enter("Steps", "a few")
    await has_fault(tab, "Steps", "Steps should be whole percentages, such as 5, 25, 50.")
    await tab.enter("Steps", "50, 5")
    await has_fault(tab, "Steps", "Steps should be rising percentages, such as 5,25,50.")
    await tab.field("How").select_option("now")

    await point(api, NEW, headers=colleague)
    await tab.press("Promote")
    await tab.shows(f"cy changed it: {NEW} gets all of its traffic.", "alert")
    await expect(fact(tab, "Points to")).to_contain_text(NEW)
    await tab.press("Dismiss")

    await point(api, OLD, headers=colleague, **ENDLESS)
    await expect(fact(tab, "On trial")).to_contain_text("Canary at 50%")
    await expect(fact(tab, "Begun by")).to_contain_text("cy")
    await tab.press("Promote")
    await tab.shows(f"{OLD} is on trial. Tick this to replace its trial", "alert")
    await tab.look("promote-over-a-canary")
    await tab.field("Replace the running trial").check()

    await api("PUT", "/policy", {"backtests": {"prod": BacktestGate().model_dump()}, "revision": 0})
    await tab.press("Promote")
    force = "Even if a suite or a backtest would refuse it"
    remedy = f"Backtest {third} on the requests of prod, or an admin can tick “{force}”"
    await has_fault(tab, "Model", f"prod needs a backtest of {third}, and there is none. {remedy} on the form.")
    await tab.field(force).check()
    await tab.enter("Why", "It is urgent.")
    await tab.shows(f"{third} gets all of its traffic, by force. The trial of {OLD} was ended. It is urgent.")


async def test_an_admin_changes_access_and_recording_while_a_canary_goes_on(tab, api, bus):
    await api("POST", "/keys", {"name": "ann", "role": "developer"})
    await point(api, OLD)
    trial = (await point(api, NEW, **ENDLESS))["canary"]["trial"]
    await tab.page.goto(f"{api.url}/#/aliases/prod")
    await tab.enter("Fallbacks", "Not An Id!")
    await has_fault(tab, "Fallbacks", "Fallbacks should be ids of models, with commas between them.")
    await tab.field("Readers").fill("ann")
    await tab.enter("Developer", "anne")
    await has_fault(tab, "Developer", "Developer: no developer's key is named anne.")

    await tab.field("Prompts and replies").select_option("on")
    await tab.field("Percentage of requests").fill("7")
    await tab.enter("Days to keep them", "0")
    await has_fault(tab, "Days to keep them", "Days to keep them should be greater than 0.")
    await tab.enter("Days to keep them", "14")
    await expect(fact(tab, "Records")).to_contain_text("7% of prompts and replies, for 14 days")

    await why(tab, "Access").fill("She is on call.")
    await tab.enter("Developer", "ann")
    await tab.shows("ann may move it. Its traffic may be read by admins, ann. She is on call.")
    await expect(fact(tab, "Who may move it")).to_contain_text("ann, and the admins")
    await tab.enter("Developer", "")
    await tab.shows("Only an admin may move it. ann no longer may.")
    await expect(fact(tab, "Who may move it")).to_contain_text("The admins")
    alias = await bus.get(Alias, name="prod")
    assert (alias.canary.trial, alias.developer_uid, alias.readers, alias.record.sample) == (trial, None, ["ann"], 0.07)

    await tab.press("Give it all now")
    await why(tab, "Give it all now").fill("It has done well.")
    await tab.press("Confirm")
    await tab.shows(f"{NEW} gets all of its traffic. It has done well.")

    await expect(tab.page.get_by_role("link", name="Its requests")).to_have_attribute("href", "#/requests?alias=prod")
    await tab.press("Its backtests", "link")
    await tab.shows("No backtests")


async def test_usage_is_grouped_by_developer_and_model_together(tab, api, bus):
    endpoint = (await api("GET", f"/models/{OLD}"))["endpoint"]
    hers = await deploy(bus, "acme/hers", endpoint, developer_uid="ann")
    for name in (hers, hers, OLD):
        await api("POST", f"/models/{name}/predict", HELLO)
    await tab.page.goto(f"{api.url}/#/usage")
    await tab.field("Group by").select_option("developer")
    await tab.field("Then by").select_option("submission")
    await tab.page.reload()
    await expect(tab.page.locator('[data-title="Developer"]')).to_have_text(["No owner", "ann"])
    await tab.lists(OLD, hers)
    await expect(tab.page.locator('[data-title="Requests"]')).to_have_text(["1", "2"])
    await publish_health(bus, hers, 1, Health.UNHEALTHY)
    await expect(tab.page.locator("td model-health")).to_have_text(["Deployed", "Unhealthy"])
    await tab.look("usage-by-two")
    async with tab.page.expect_download() as download:
        await tab.press("Download CSV")
    assert f"ann,{hers},2,0," in (await (await download.value).path()).read_text()


async def test_a_developer_rolls_her_alias_back_and_is_offered_nothing_that_is_for_admins(tab, api, bus):
    key = (await api("POST", "/keys", {"name": "ann", "role": "developer"}))["key"]
    hers = await deploy(bus, "acme/hers", developer_uid="ann")
    await point(api, OLD, developer_uid="ann")
    await tab.page.goto(f"{api.url}/#key={key}")
    await tab.go("Aliases")
    await tab.press("Promote a model", "link")
    await tab.field("Model").select_option(hers)
    await tab.enter("Alias", "beta")
    await has_fault(tab, "Alias", "Only an admin may make an alias.")
    await tab.field("Alias").fill("prod")
    await tab.field("How").select_option("now")
    await tab.press("Promote")
    await tab.press("Roll back")
    await why(tab, "Roll back").fill("Too wordy.")
    await tab.press("Confirm")
    await tab.shows(f"Back from {hers} to {OLD}. Too wordy.")
    await expect(tab.page.get_by_role("button", name="Save")).to_have_text(["Save fallbacks"])
