"""Everyday jobs in the console, in Chromium, on a gateway and a manager whose models are scripted."""

import asyncio
import json
import re

import pytest
from aiohttp import web
from playwright.async_api import expect

from seatrial_common.commands.submissions import request, submit
from seatrial_common.contract.base import now
from seatrial_common.contract.events import Health, LogLine, Repeated, Rerun
from seatrial_common.contract.flow import Declaration, Flow
from seatrial_common.contract.submission import Created, Submission
from seatrial_common.queries.health import publish_health
from seatrial_common.queries.leaderboard import read_leaderboard
from seatrial_deployment_manager.app import lifespan
from seatrial_deployment_manager.settings import ManagerSettings
from tests.support.gateway import OPERATOR_KEY, deploy, gateway
from tests.support.predictors import scripted
from tests.support.providers import provider
from tests.support.services import QUICK, end_stage, running
from tests.support.waiting import eventually
from tests.system.test_console import NEW, OLD, api, tab

__all__ = ["api", "tab"]

WEIGHTS = {"artifact_uri": "s3://b/a/", "commit": None, "profile": "s0", "source_bytes": 2, "bytes": 1}


def profile(*steps):
    """A profile's result, from pairs of a throughput and a mean latency."""
    latencies = [
        {"batch_size": size, "throughput": throughput}
        | dict.fromkeys(("latency_mean", "latency_p50", "latency_p90"), latency)
        for size, (throughput, latency) in enumerate(steps, 1)
    ]
    sizes = {"best_of": 1, "input_tokens": 9, "output_tokens": 9}
    return {"latencies": latencies, "throughput_3p7s": None, "summary_uri": "s3://b/summary.json", **sizes}


async def has_fault(tab, label, words):
    """The field is on the screen, and is described by an error in these words."""
    await expect(tab.field(label)).to_be_visible()
    await expect(tab.field(label)).to_have_attribute("aria-invalid", "true")
    await expect(tab.field(label)).to_have_accessible_description(re.compile(re.escape(words)))


async def toggle(tab, title):
    await tab.page.locator("summary", has_text=title).press("Enter")


async def test_the_submit_form_shows_each_fault_beside_its_field_and_survives_a_reload(tab, api, bus):
    page = tab.page
    await page.goto(f"{api.url}/#/submit")
    await toggle(tab, "Prompt")
    await tab.field("Format").select_option("own")
    await tab.field("Messages dropped at a time").fill("0")
    await tab.field("A user's turn").fill("{user_name}: {mesage}\\n")
    await tab.field("System prompt").fill("Be brief.\nBe kind.")
    await toggle(tab, "Prompt")
    await tab.press("Submit")
    await has_fault(tab, "Model", "Model must be filled in.")
    await has_fault(tab, "Messages dropped at a time", "should be at least 1.")

    await tab.field("Messages dropped at a time").fill("")
    for title, label, text in (("Generation", "Top p", "7"), ("Source", "Revision", "a b")):
        await toggle(tab, title)
        await tab.field(label).fill(text)
        await toggle(tab, title)
    await tab.enter("Model", "org/mine")
    await has_fault(tab, "Top p", "Top p should be less than or equal to 1.")
    await has_fault(tab, "Revision", "Give the name of a branch")
    await has_fault(tab, "A user's turn", "A user's turn has {mesage}, which is not filled in.")
    assert not re.search(r"top_p|user_template|\^", " ".join(await page.get_by_role("alert").all_inner_texts()))
    await tab.look("faults")

    await tab.field("Hub token").fill("hf_not_to_be_kept")
    await page.reload()
    await tab.shows("What you had typed is restored.")
    await expect(tab.field("A user's turn")).to_have_value("{user_name}: {mesage}\\n")
    assert "hf_not" not in await page.evaluate("JSON.stringify(sessionStorage)")

    # A field that no longer applies stands in nobody's way.
    await tab.field("Messages dropped at a time").fill("0")
    await tab.field("Format").select_option("")
    await tab.field("Top p").fill("0.5")
    await tab.enter("Revision", "")
    await expect(page.locator("h1")).to_have_text("mine v1")
    stored = await bus.get(Submission, submission_id="org-mine_v1")
    assert (stored.explicit, stored.system_prompt) == (["top_p"], "Be brief.\nBe kind.")
    await tab.go("Submit")
    await expect(tab.field("Model")).to_have_value("")


async def test_every_field_is_shown_as_submitted_and_kept_by_an_admin_who_edits_it(tab, api, bus):
    fields = {
        "model_repo": "org/full",
        "model_name": "Everything",
        "developer_uid": "ann",
        "as_admin": True,
        "visibility": "private",
        "revision": "v-two",
        "subfolder": "inner",
        "base_repo": "org/base",
        "base_revision": "v-one",
        "merge_adapter": True,
        "dedicated": True,
        "profile": "q4",
        "calibrate": False,
        "fidelity": False,
        "generation_params": {"temperature": 0.25},
        "system_prompt": "Be  brief.",
        "formatter": {"user_template": "  {message}   ", "truncation_step": 4},
        "chat_template_kwargs": {"enable_thinking": False},
        "reward_repo": "org/reward",
        "reward_formatter": {"bot_template": "R {message}", "truncate_by_message": True},
        "max_cached_responses": 37,
        "hf_token_secret": "team-token",
        "labels": {"team": "support"},
        "hardware": "cpu",
    }
    assert Created.model_fields.keys() - fields.keys() == {"provider", "model", "request_id", "suites"}
    first = (await submit(bus, fields)).submission_id
    await tab.page.goto(f"{api.url}/#/models/{first}")
    card = tab.page.locator(".card", has_text="As submitted")
    await expect(card.locator("dt")).to_have_count(len(fields) + 2)  # Intake adds the request id and the chat style.
    shown = await card.inner_text()
    for words in ('"  {message}   "', "Be  brief.", '"R {message}"', "v-one", "37", "Messages dropped at a time: 4"):
        assert words in shown
    await tab.look("as-submitted")

    await tab.press("Edit and submit again", "link")
    await expect(tab.field("Owner")).to_have_value("ann")
    await tab.press("Submit")
    await tab.shows("org-full_v2")
    before, after = [await bus.get(Submission, submission_id=it) for it in (first, "org-full_v2")]
    assert after.model_dump(include=set(fields)) == before.model_dump(include=set(fields))


async def test_an_error_outlasts_a_redraw_and_a_revoked_key_is_asked_for_again(tab, api, bus):
    page = tab.page
    await api("PUT", "/aliases/prod", {"submission_id": OLD})
    await page.goto(f"{api.url}/#/models/{OLD}")
    await tab.press("Tear down")
    await tab.shows("Point the alias at another model first.", "alert")
    await request(bus, "pin", OLD)
    await tab.shows("Unpin")
    await tab.shows("The alias prod serves from", "alert")
    await tab.look("notice")
    await tab.press("Dismiss")
    await expect(page.get_by_role("alert")).to_have_count(0)

    keys = [(await api("POST", "/keys", {"name": name, "role": "developer"}))["key"] for name in ("ann", "ann2")]
    await page.get_by_role("button", name="Sign out").click()
    await tab.enter("API key", "wrong")
    await has_fault(tab, "API key", "not known")
    await tab.enter("API key", keys[0])
    await expect(page.locator("#who")).to_contain_text("ann")
    await tab.go("Submit")
    await tab.field("Model").fill("org/unsent")
    await api("DELETE", "/keys/ann")
    await tab.shows("Your key is no longer accepted.", "alert")
    await tab.enter("API key", keys[1])
    await expect(tab.field("Model")).to_have_value("org/unsent")


async def test_advice_for_the_command_line_is_said_in_the_consoles_words(tab, api):
    said = {
        "See `seatrial status`.": "See the list of submissions.",
        "An admin can grant it, with `seatrial record A`.": "An admin can grant it on the alias's page, under “Readers”.",  # noqa: E501
        "vLLM ended. Its --max-model-len is too large.": "vLLM ended. Its --max-model-len is too large.",
        "Wait for it, or run `seatrial rerun a_v1 score`.": "Wait for it, or run the stage “score” again on the page of a_v1.",  # noqa: E501
        "Read its failing cases in `seatrial status a_v1`, and go on.": "Read its failing cases under Evaluations, and go on.",  # noqa: E501
        "Lower best_of or max_output_tokens.": "Lower “Candidates a reply” or “Most tokens out”.",
        "Submit it again. For `seatrial serve`, quantize it.": "Submit it again.",
        "org/best_of has {user_name}.": "org/best_of has {user_name}.",
    }
    await tab.page.goto(api.url)
    reword = "async (texts) => texts.map((await import('./console/rewording.js')).reworded)"
    assert await tab.page.evaluate(reword, list(said)) == list(said.values())


async def test_back_returns_to_the_lists_page_and_a_log_opens_at_its_newest_line(tab, api, bus):
    page = tab.page
    await asyncio.gather(*(submit(bus, {"model_repo": "org/other"}) for _ in range(50)))
    for number in range(60):
        line = {"timestamp": now(), "level": "info", "service": "tests", "entry": f"Line {number}."}
        await bus.put(LogLine(submission_id=OLD, **line))
    await page.goto(api.url)
    await tab.shows("1 to 50 of 52")
    await tab.press("Next page")
    await tab.press("Support-Bot v1", "link")
    await page.get_by_role("region", name="Log").scroll_into_view_if_needed()
    await expect(page.get_by_text("Line 59.")).to_be_in_viewport()
    await page.go_back()
    await tab.shows("51 to 52 of 52")


async def test_a_blend_is_made_and_every_page_follows_its_members_health(tab, api, bus):
    page = tab.page
    await page.goto(api.url)
    await tab.press("Make a blend", "link")
    for label in ("Member 1", "Member 2"):
        await tab.field(label).select_option(OLD)
    await tab.enter("Weight 2", "3")
    await has_fault(tab, "Member 2", "a member already")
    await tab.look("make-a-blend")
    await tab.field("Member 2").select_option(NEW)
    await tab.enter("Name", "Mix")
    await expect(page.locator('td[data-title="Share now"]')).to_have_text(["25%", "75%"])
    blend = page.url.rpartition("/")[2]
    await publish_health(bus, NEW, 1, Health.UNHEALTHY)
    await expect(page.locator("td model-health")).to_have_text(["Deployed", "Unhealthy"])
    await expect(page.locator('td[data-title="Share now"]')).to_have_text(["100%", "0%"])

    await end_stage(bus, OLD, "quantize", result=WEIGHTS)
    await page.goto(f"{api.url}/#/models/{OLD}")
    shared = page.locator(".facts > div", has_text="Shared with")
    await expect(shared).to_contain_text("Shorter answers Unhealthy")
    await request(bus, "deactivate", NEW)
    await expect(shared).to_have_count(0)

    rival = await deploy(bus, "acme/rival")
    battles = [{"battle_id": str(n), "winner": blend, "loser": rival} for n in range(5)]
    await api("POST", "/feedback", {"battles": battles})
    await tab.go("Leaderboard")
    row = page.locator("tr", has_text="Mix")
    await expect(row.locator('[data-title="Rank"]')).to_have_text("1")
    await expect(row).to_contain_text("Not measured for a blend")
    await request(bus, "deactivate", OLD)
    await expect(row.locator("model-health")).to_have_text("Unhealthy")
    await expect(row.locator('[data-title="Rank"]')).to_have_text("No member in service")
    await tab.lists(rival, blend)
    assert [(await read_leaderboard(bus, 10))[name].rank for name in (rival, blend)] == [1, None]


async def test_an_empty_figure_says_why_and_compare_keeps_up(tab, api, bus):
    page = tab.page
    await page.goto(f"{api.url}/#/compare?a={OLD}&b={NEW}")
    await tab.shows("as they are measured")
    await end_stage(bus, OLD, "profile", result=profile((10, 0.1), (21.6, 0.2)))
    peak = page.locator("tr", has_text="Requests a second, at most")
    await expect(peak.locator("td.number")).to_have_text(["21.6", "Being measured"])
    await publish_health(bus, NEW, 1, Health.UNHEALTHY)
    await expect(page.locator("model-health")).to_have_text(["Deployed", "Unhealthy"])
    await tab.look("compare-live")

    await end_stage(bus, NEW, "profile", result=profile((2, 1), (3, 9)) | {"throughput_at_target": 2.5})
    await end_stage(bus, NEW, "score", "failed")
    slow = await deploy(bus, "acme/slow")
    await end_stage(bus, slow, "profile", result=profile((0.2, 5)))
    await tab.go("Leaderboard")
    await tab.press("Requests a second")
    await expect(page.locator('td[data-title="Requests a second"]')).to_have_text(
        ["at least 21.6", "2.5", "No load was served within 3.7 s"]
    )
    await expect(page.locator('td[data-title="Safe"]')).to_have_text(
        ["Being measured", "The measurement failed", "Being measured"]
    )
    assert "\N{EN DASH}" not in await page.get_by_role("table", name="Leaderboard").inner_text()
    await tab.look("gaps")

    timed = {"requests": 5, "brief": 3, "failed": 0, "percentiles": {"50": 1, "90": 1, "99": 1}, "mean": 1, "rounds": 1}
    given = (await submit(bus, {"model_repo": "acme/checked"})).submission_id
    await end_stage(bus, given, "stress-check", result=timed)
    await end_stage(bus, given, "profile", result=profile((21.6, 0.2)))
    await page.goto(f"{api.url}/#/models/{given}")
    await expect(page.locator('td[data-title="Timed"]')).to_have_text("2")
    for words in ("3 brief, and not timed", "at least 21.6", "No price is set"):
        await tab.shows(words)


@pytest.fixture
async def with_suites(bus, store, tab):
    """A gateway that can read the bucket, and has two suites."""
    await tab.page.context.add_init_script(f"if (location.host) sessionStorage.setItem('key', '{OPERATOR_KEY}')")
    await bus.put(Flow().declaring([Declaration(name="evaluate", after="stress-check", package="seatrial_evals")]))
    suites = {name: f"s3://b/{name}.jsonl" for name in ("support", "tone")}
    async with running(lifespan, ManagerSettings(**QUICK, suites=suites)), gateway(suites=suites) as client:
        yield client


async def evaluated(bus, store, repo, failing):
    """Deploys a model that fails the first of 120 cases. As the stage's does, its result has only some of them."""
    given = await deploy(bus, repo)
    failures = [{"number": n, "id": f"case-{n}", "prompt": "?", "reply": "No.", "fault": "x"} for n in range(failing)]
    marks = "0" * failing + "1" * (120 - failing)
    suite = {"version": "1", "cases": 120, "passed": 120 - failing, "score": 0.1, "interval": [0, 1]}
    suite |= {"marks": marks, "notes": []}
    uri = store.uri(f"evaluations/{given}/report.json")
    store.ensure_bucket(uri)
    store.put(uri, json.dumps({"suites": {"support": suite | {"failures": failures}}}).encode())
    result = {"suites": {"support": suite | {"failures": failures[:3]}}, "report_uri": uri}
    await end_stage(bus, given, "evaluate", result=result)
    return given


async def test_every_failing_case_is_read_and_a_suite_is_run(tab, with_suites, bus, store):
    page, url = tab.page, with_suites.url
    worse, better = await evaluated(bus, store, "org/worse", 60), await evaluated(bus, store, "org/better", 1)
    await page.goto(f"{url}/#/compare?a={worse}&b={better}")
    await expect(page.locator(".case")).to_have_count(59)

    await page.goto(f"{url}/#/models/{worse}")
    await toggle(tab, "Failing cases (60)")
    await tab.shows("50 of 60")
    await tab.press("Show more cases")
    await expect(page.locator(".case")).to_have_count(60)
    await expect(page.locator(".case").last).to_contain_text("case-59")
    await toggle(tab, "Failing cases (60)")

    await tab.field("Suite").select_option("tone")
    await tab.press("Run the suite")
    await tab.shows("You asked for tone.")
    asked = await bus.get(Rerun, stage="evaluate", submission_id=worse, run=1)
    assert asked.suites == ["tone"]
    failure = {"outcome": "failed", "seconds": 1, "reason": {"code": "planted", "message": "The judge is away."}}
    await bus.append_once(Repeated(stage="evaluate", submission_id=worse, run=1, take=asked.take, **failure))
    await expect(page.get_by_text("so the earlier result stands. The judge is away.")).to_have_count(2)
    await expect(page.get_by_text("You asked for tone.")).to_have_count(0)
    await end_stage(bus, worse, "score", "failed")
    await tab.press("Run again: Score safety")
    await eventually(lambda: bus.get(Rerun, stage="score", submission_id=worse, run=1))
    await tab.look("evaluations")


async def test_a_chat_takes_lines_shows_its_work_marks_cuts_and_keeps_what_a_thumb_judges(tab, api, bus):
    page, may_answer = tab.page, asyncio.Event()
    cuts = [{"cause": "stopping_word", "stopping_word": "\n"}, {"cause": "max_output_tokens", "tokens": 64}]

    async def answer(number, _body):
        await may_answer.wait()
        usage = dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens"), 1)
        cut = cuts[min(number, 2) - 1]
        return web.json_response({"predictions": [f"Reply {number}"], "model_input": "", "usage": usage, "cut": cut})

    async with scripted(answer) as (endpoint, bodies):
        given = await deploy(bus, "acme/talker", endpoint)
        await page.goto(f"{api.url}/#/models/{given}")
        await tab.field("Message").fill("One")
        await page.keyboard.press("Shift+Enter")
        await page.keyboard.type("Two\n")
        await tab.shows("Writing a reply…", "log")
        may_answer.set()
        await tab.shows("Cut at the first line break by the setting “Stop at”.", "log")
        await tab.enter("Message", "Three")
        await tab.shows("Cut after 64 tokens by the setting “Most tokens out”.", "log")
        await tab.press("Bad reply")
        await tab.shows("a thumb down")
        (thumb,) = (await eventually(lambda: thumbs_of(api, given))).values()
        assert [each["message"] for each in thumb["conversation"]] == ["One\nTwo", "Reply 1"]
        await toggle(tab, "Thumbs so far")
        await expect(page.locator(".case")).to_contain_text("Reply 1")
        await tab.look("chat")

        await tab.press("New conversation")
        await tab.enter("Message", "Afresh")
        await tab.shows("Reply 3", "log")
        await expect(page.locator(".said")).to_have_count(2)
        assert bodies[-1]["chat_history"] == [{"sender": "user", "message": "Afresh"}]

        await request(bus, "deactivate", NEW)
        await tab.go("Leaderboard")
        await tab.lists(OLD, given)
        await tab.go("Arena")
        await tab.enter("Message", "Hello")
        await expect(page.locator(".cut")).to_have_count(1)


async def thumbs_of(api, submission_id):
    return (await api("GET", f"/feedback/{submission_id}"))["feedback"]


async def test_a_hosted_model_is_submitted_without_the_fields_that_need_weights(tab, api):
    async with provider() as far:
        await api("PUT", "/policy", {"providers": {"far": far.entry()}})
        await eventually(lambda: api("GET", "/providers"))
        await tab.page.goto(f"{api.url}/#/submit")
        await tab.field("Quantization").select_option("q4")
        await tab.field("Where it runs").select_option("far")
        await expect(tab.field("Quantization")).to_be_hidden()
        await tab.enter("Hosted model", "big")
        card = tab.page.locator(".card", has_text="As submitted")
        await expect(card).to_contain_text("Hosted modelbig")
        await expect(card).not_to_contain_text("Quantization")
        await tab.press("Edit and submit again", "link")
        await expect(tab.field("Hosted model")).to_have_value("big")
        await tab.press("Submit")
        await expect(tab.page.locator("h1")).to_contain_text("v2")
