"""The console in Chromium, on a real stack. With SCREENSHOTS set to a folder, it keeps a picture of each page."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import greeting_gate
from tests.support.browser import QUIET, chromium
from tests.support.stack import Stack

KEY, HOSTILE = "a-key-for-the-test", '<img src=x onerror="document.title=1"> & co'

expect.set_options(timeout=120_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium(), args=QUIET)
        yield browser.new_page()
        browser.close()


def look(page, name):
    """In both schemes and widths, with nothing spilling off the side."""
    for scheme, width in (("dark", 375), ("light", 1200)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
        if folder := os.getenv("SCREENSHOTS"):
            page.screenshot(path=Path(folder) / f"{name}-{scheme}.png", full_page=True)


@pytest.mark.timeout(600)
def test_a_new_user_goes_from_the_form_to_the_leaderboard(page, models, tmp_path):
    def type_and_enter(label, text):
        page.get_by_label(label).first.fill(text)
        page.keyboard.press("Enter")

    def go(name):
        page.get_by_role("navigation").get_by_role("link", name=name, exact=True).press("Enter")

    faults, hosts = [], set()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: hosts.add(request.url.removeprefix("blob:").split("/")[2]))
    with Stack(
        tmp_path / "home", models, "--stage", greeting_gate.__file__, SEATRIAL_API_KEYS=f'{{"ann": "{KEY}"}}'
    ) as stack:
        page.goto(url := stack.description["gateway_url"])
        type_and_enter("API key", "wrong")
        expect(page.get_by_role("alert")).to_contain_text("not known")
        look(page, "sign-in")
        type_and_enter("API key", KEY)
        for name, words in (
            ("Leaderboard", "Nothing is rated"),
            ("Arena", "needs two"),
            ("Submissions", "No submissions"),
        ):
            go(name)
            expect(page.get_by_text(words)).to_be_visible()
        look(page, "empty")

        go("Submit")
        type_and_enter("Model", "not a repo")
        expect(page.get_by_role("alert")).to_contain_text("model_repo")
        look(page, "submit")
        type_and_enter("Model", str(models / "judge"))
        expect(page.get_by_role("alert")).to_contain_text("Submit a text-generation model")
        look(page, "failed")

        go("Submit")
        page.get_by_label("Name").fill(HOSTILE)
        type_and_enter("Model", str(models / "tiny"))
        for title in ("Latency in seconds", "Fidelity", "Safety", "Capacity"):
            expect(page.get_by_role("heading", name=title)).to_be_visible()
        expect(page.locator("img.chart")).not_to_have_js_property("naturalWidth", 0)
        expect(page.get_by_role("region", name="Log")).to_contain_text("Stage completed")
        assert page.get_by_text("Open the trace").get_attribute("href").startswith(stack.description["jaeger_url"])
        expect(page.locator(".timeline li.completed", has_text="greeting")).to_contain_text("tokens: 1")
        type_and_enter("Message", HOSTILE)
        expect(page.locator(".said")).to_have_count(2)
        expect(page.get_by_text(HOSTILE)).to_have_count(2)
        look(page, "submission")

        stack.cli("submit", models / "tiny")
        go("Arena")
        type_and_enter("Message", "Hello")
        expect(page.get_by_role("heading", name="Reply B")).to_be_visible()
        look(page, "arena")
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text("You chose tiny_v")

        go("Leaderboard")
        expect(page.locator(".range")).to_have_count(2)
        look(page, "leaderboard")
        shown = [row.split()[1] for row in page.locator("tbody tr").all_inner_texts()]
        assert shown == [line.split()[0] for line in stack.cli("leaderboard").stdout.splitlines()[1:]]

        go("Submissions")
        page.get_by_role("link", name="tiny_v1").focus()
        stack.cli("teardown", "tiny_v1")
        expect(page.get_by_text("torndown", exact=True)).to_be_visible()
        expect(page.get_by_role("link", name="tiny_v1")).to_be_focused()
        look(page, "submissions")
        assert page.locator("main img").count() == 0
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    assert (faults, hosts) == ([], {url.split("/")[2]})
