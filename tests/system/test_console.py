"""The console in Chromium. With SCREENSHOTS set to a folder, it keeps a picture of each page."""

import asyncio
import json
import os
import re
from pathlib import Path

import pytest
from axe_playwright_python.async_playwright import Axe
from playwright.async_api import async_playwright, expect

from seatrial_common.commands.submissions import request, submit
from seatrial_common.contract.events import Health
from seatrial_common.contract.submission import Submission
from seatrial_common.queries.health import publish_health
from seatrial_deployment_manager.app import lifespan
from seatrial_deployment_manager.settings import ManagerSettings
from tests.support import greeting_gate
from tests.support.adapters import save_adapter
from tests.support.browser import QUIET, chromium
from tests.support.gateway import HELLO, OPERATOR_KEY, deploy, gateway
from tests.support.predictors import reply, scripted
from tests.support.services import QUICK, SMALL_CHECKS, running
from tests.support.stack import Stack
from tests.support.waiting import eventually

KEY, HOSTILE = "a-key-for-the-test", '<img src=x onerror="document.title=1"> & co'
SPILLING = """() => {
    const right = (it) => (it ?? document.body).getBoundingClientRect().right;
    const shown = [...document.querySelectorAll("main *")].filter((it) => it.checkVisibility());
    return shown.filter((it) => right(it) > right(it.parentElement.closest(".card"))).map((it) => it.outerHTML);
}"""

TIMEOUT_MILLISECONDS = 120_000

expect.set_options(timeout=TIMEOUT_MILLISECONDS)


class Tab:
    def __init__(self, page):
        self.page = page

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    async def enter(self, label, text):
        await self.field(label).fill(text)
        await self.page.keyboard.press("Enter")

    async def press(self, name, role="button"):
        await self.page.get_by_role("main").get_by_role(role, name=name, exact=True).first.press("Enter")

    async def go(self, name):
        await self.page.get_by_role("navigation").get_by_role("link", name=name, exact=True).press("Enter")
        await expect(self.page.locator("h1")).to_contain_text(name)

    async def shows(self, words, role="main"):
        await expect(self.page.get_by_role(role).first).to_contain_text(words)

    async def lists(self, *ids):
        await expect(self.page.locator("tbody .id")).to_have_text(ids)

    async def look(self, name):
        """In both schemes and widths, with nothing cut off and nothing that axe objects to."""
        # A poll can show a form's effect before the form has its answer, and until then its buttons are faint.
        await expect(self.page.locator('[aria-busy="true"]')).to_have_count(0)
        for scheme, width in (("dark", 375), ("light", 1280)):
            await self.page.emulate_media(color_scheme=scheme)
            await self.page.set_viewport_size({"width": width, "height": 800})
            if folder := os.getenv("SCREENSHOTS"):
                await self.page.screenshot(path=Path(folder) / f"{name}-{scheme}.png", full_page=True)
            assert await self.page.evaluate(SPILLING) == [], (name, width)
            found = await Axe().run(self.page)
            assert found.violations_count == 0, f"{name} at {width}: {found.generate_report()}"


@pytest.fixture
async def tab():
    faults, hosts = [], set()
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium(), args=QUIET)
        (context := await browser.new_context()).set_default_timeout(TIMEOUT_MILLISECONDS)
        page = await context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: hosts.add(request.url.removeprefix("blob:").split("/")[2]))
        page.on("dialog", lambda dialog: dialog.accept())
        yield Tab(page)
        await browser.close()
    assert (faults, len(hosts)) == ([], 1)


@pytest.mark.timeout(600)
async def test_a_new_user_goes_from_the_form_to_the_leaderboard_on_a_real_stack(tab, models, tmp_path):
    page = tab.page
    cases = [{"prompt": HOSTILE, "contains": "Paris"}, {"prompt": "Say anything.", "regex": "^"}]
    (suite := tmp_path / "support.jsonl").write_text("\n".join(map(json.dumps, cases)))
    save_adapter(models / "console-adapter", models / "tiny")
    env = {
        "SEATRIAL_API_KEYS": json.dumps({"ann": KEY}),
        "SEATRIAL_SUITES": json.dumps({"support": str(suite)}),
        "SEATRIAL_HARDWARE_PROFILES": json.dumps({"cpu": SMALL_CHECKS | {"price_per_hour": 1}}),
    }
    with Stack(tmp_path / "home", models, "--stage", greeting_gate.__file__, **env) as stack:
        await page.goto(f"{stack.description['gateway_url']}/#key={stack.description['admin_key']}")
        await tab.shows("No submissions")
        assert page.url == f"{stack.description['gateway_url']}/#/"
        await page.get_by_role("button", name="Sign out").click()
        await tab.enter("API key", "wrong")
        await tab.shows("not known", "alert")
        await tab.look("sign-in")
        await tab.enter("API key", KEY)
        await tab.shows("No submissions")
        await tab.look("empty")
        for name, words in (("Leaderboard", "Nothing is rated"), ("Arena", "needs two"), ("Usage", "Nothing was used")):
            await tab.go(name)
            await tab.shows(words)

        await tab.go("Submit")
        await tab.enter("Model", "not a repo")
        await tab.shows("Model should", "alert")
        await tab.enter("Model", str(models / "judge"))
        await tab.shows("Submit a text-generation model", "alert")
        await tab.look("failed")

        await tab.press("Edit and submit again", "link")
        await tab.field("Name").fill(HOSTILE)
        await tab.field("support").check()
        await tab.enter("Model", str(models / "tiny"))
        for words in (
            "Fidelity to the source",
            "Not measured: ",
            "only a smoke test",
            "1 of 2 pass",
            "Cost of 1M",
        ):
            await tab.shows(words)
        await expect(page.locator("img.chart")).not_to_have_js_property("naturalWidth", 0)
        await tab.shows("Stage completed", "region")
        assert (await page.get_by_text("Open the trace").get_attribute("href")).startswith(
            stack.description["jaeger_url"]
        )
        await expect(page.locator(".timeline li.completed", has_text="Greeting")).to_contain_text("tokens: 1")
        await page.get_by_text("Failing cases (1)").press("Enter")
        await tab.enter("Message", HOSTILE)
        await tab.press("Good reply")
        await tab.shows("a thumb up")
        await expect(page.get_by_text(HOSTILE)).to_have_count(4)
        await tab.look("submission")

        await tab.press("Edit and submit again", "link")
        await tab.field("Name").fill("")
        await tab.enter("Model", str(models / "console-adapter"))
        await tab.shows("Rank 8, served beside")
        await expect(page.locator(".facts > div", has_text="Shared with")).to_contain_text(HOSTILE)
        await tab.shows("Deployed", "status")
        await tab.shows("1 of 2 pass")
        await tab.press("Compare", "link")
        await tab.field("Submission B").select_option("tiny_v1")
        await expect(page.locator("tr", has_text="support")).to_contain_text("Within noise")
        await tab.look("compare")

        await tab.go("Arena")
        await tab.enter("Message", "Hello")
        await tab.shows("Reply B")
        await tab.look("arena")
        await tab.press("Both are bad")
        await tab.shows("the vote does not count")

        await tab.go("Submissions")
        await page.get_by_role("link", name=HOSTILE).focus()
        await asyncio.to_thread(stack.cli, "teardown", "tiny_v1")
        await expect(page.locator("tbody")).to_contain_text("Torn down")
        await expect(page.get_by_role("link", name=HOSTILE)).to_be_focused()
        assert await page.locator("main img").count() == 0
    await tab.shows("does not answer", "alert")


@pytest.fixture
async def api(bus, tab):
    """Two deployed models that say hello. Every tab is signed in as the operator."""
    await tab.page.context.add_init_script(f"if (location.host) sessionStorage.setItem('key', '{OPERATOR_KEY}')")

    async def answer(*_):
        return reply()

    async with running(lifespan, ManagerSettings(**QUICK)), gateway() as client, scripted(answer) as (endpoint, _):
        await deploy(bus, "acme/Support-Bot", endpoint, labels={"team": "support"})
        await deploy(bus, "acme/Support-Bot", endpoint, model_name="Shorter answers")
        yield client


OLD, NEW = "acme-support-bot_v1", "acme-support-bot_v2"


async def test_250_submissions_are_searched_and_sorted_with_seven_tabs_open(tab, api, bus):
    page = tab.page
    for _ in range(25):
        await asyncio.gather(*(submit(bus, {"model_repo": "org/other"}) for _ in range(10)))
    for _ in range(6):
        await (await page.context.new_page()).goto(f"{api.url}/#/models/{OLD}")
    await page.goto(api.url)
    await tab.shows("1 to 50 of 252")
    await tab.field("Search").fill("TEAM=support acme")
    await tab.lists(OLD)
    await tab.field("Search").fill("")
    await tab.field("State").select_option("deployed")
    await tab.lists(NEW, OLD)
    await tab.press("Model")
    await tab.press("Model")
    await page.reload()
    await tab.lists(OLD, NEW)
    for other in page.context.pages[1:]:
        await other.close()
    await tab.look("submissions")

    battles = [
        {"battle_id": str(n), "winner": (NEW, NEW, OLD)[n % 3], "loser": (OLD, OLD, NEW)[n % 3]} for n in range(30)
    ]
    await api("POST", "/feedback", {"battles": battles})
    await tab.go("Leaderboard")
    await expect(page.locator(".range")).to_have_count(2)
    await tab.lists(NEW, OLD)
    await tab.press("Rating")
    await tab.press("Rating")
    await tab.lists(OLD, NEW)
    await tab.look("leaderboard")


async def test_editing_keeps_all_that_was_submitted_and_a_lost_answer_submits_once(tab, api, bus):
    fields = {
        "formatter": {"bot_template": "\\n {message}\r\n", "truncate_by_message": True, "truncation_step": 8},
        "generation_params": {"temperature": 0, "stopping_words": []},
        "chat_template_kwargs": {"enable_thinking": False},
        "labels": {"note": "a=b\nc"},
        "reward_repo": "org/reward",
        "reward_formatter": "chat_template",
        "profile": "q4",
        "calibrate": True,
    }
    first = (await submit(bus, {"model_repo": "org/own", **fields})).submission_id
    await tab.page.goto(f"{api.url}/#/models/{first}")
    await tab.shows("Temperature: 0")
    await tab.press("Edit and submit again", "link")
    await tab.shows("becomes a new version")
    await tab.look("submit")

    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    await tab.page.route("**/models/submit", lose_the_answer, times=1)
    await tab.press("Submit")
    await tab.shows("does not answer", "alert")
    await tab.press("Submit")
    await expect(tab.page.locator("h1")).to_have_text("own v2")
    before, after = [
        (await bus.get(Submission, submission_id=it)).model_dump(include={*fields, "explicit"})
        for it in (first, "org-own_v2")
    ]
    assert before == after


async def test_a_canary_is_begun_watched_and_rolled_back_and_its_usage_is_saved(tab, api, bus):
    page = tab.page
    await page.goto(f"{api.url}/#/models/{OLD}")
    await tab.press("Promote", "link")
    await tab.press("Promote")
    await tab.shows("gets all of its traffic")
    await tab.press("Promote a model", "link")
    await tab.field("Model").select_option(NEW)
    await tab.field("Steps").fill("25, 50")
    await tab.look("promote")
    await tab.enter("Why", HOSTILE)
    await tab.shows("Canary at 25%")
    for _ in range(60):
        await api("POST", "/models/prod/predict", HELLO)

    async def has_counted_all():
        cells = await page.locator('td[data-title="Requests"]').all_inner_texts()
        return sum(map(int, cells)) == 60

    await eventually(has_counted_all)
    await tab.shows("Too little traffic")
    await tab.look("alias")
    await tab.go("Aliases")
    await tab.look("aliases")
    await tab.press("prod", "link")
    await tab.press("Roll back")
    await tab.press("Confirm")
    await tab.shows(f"The trial of {NEW} was ended")
    await tab.enter("Fallbacks", f"{NEW}, previous")
    await tab.shows(f"It falls back to {NEW}, then previous.")
    await publish_health(bus, OLD, 1, Health.UNHEALTHY)
    await tab.shows(f"{OLD} is unhealthy. It falls back to {NEW}.")
    await expect(page.locator(".facts > div", has_text="Points to").locator(".badge")).to_have_text(
        ["Unhealthy", "Degraded"]
    )
    await tab.look("degraded")

    await tab.go("Usage")
    await tab.look("usage")
    await tab.field("Group by").select_option("alias")
    async with page.expect_download() as download:
        await tab.press("Download CSV")
    assert (await (await download.value).path()).read_text().splitlines()[1].startswith("prod,60,0,")


async def test_a_blend_without_members_is_not_shown_as_well(tab, api, bus):
    blend = (await api("POST", "/models/submit_blend", {"submissions": [OLD, NEW]}))["submission_id"]
    await tab.page.goto(f"{api.url}/#/models/{blend}")
    await tab.shows("50%")
    for member in (OLD, NEW):
        await request(bus, "deactivate", member)
    await tab.shows("Unhealthy", "status")
    await expect(tab.page.locator("td model-health")).to_have_text(["Inactive"] * 2)
    await tab.look("blend")


async def test_an_admin_makes_and_revokes_a_key(tab, api):
    await tab.page.goto(api.url)
    await tab.go("Keys")
    await tab.field("Name").fill("bot")
    await tab.field("Tokens a month").fill("5000")
    await tab.enter("Models", f"prod, {OLD}")
    key = {"Authorization": f"Bearer {await tab.field('The key of bot').input_value()}"}
    await tab.shows("0 of 5,000")
    await api("POST", f"/models/{OLD}/predict", HELLO, key)
    await expect(tab.page.locator("td model-health")).to_have_text("Deployed")
    await tab.enter("Name", "bot")
    await expect(tab.field("Name")).to_have_accessible_description(re.compile("A key named bot exists"))
    await tab.look("keys")
    await tab.press("Revoke bot")
    await tab.shows("No named keys yet")
    await api("POST", f"/models/{OLD}/predict", HELLO, key, 401)


async def test_a_model_is_made_private_and_its_next_version_begins_so(tab, api, bus):
    await tab.page.goto(f"{api.url}/#/models/{OLD}")
    await tab.press("Make private")
    await tab.shows("Share with the team")
    assert (await api("GET", f"/models/{OLD}"))["visibility"] == "private"
    await tab.press("Edit and submit again", "link")
    await expect(tab.field("Visibility")).to_have_value("private")
    await tab.field("Visibility").select_option("team")
    await tab.press("Submit")
    await tab.shows("acme-support-bot_v3")
    assert (await bus.get(Submission, submission_id="acme-support-bot_v3")).visibility == "team"
