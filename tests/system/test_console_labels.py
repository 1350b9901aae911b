"""The corrected score, blind labelling and the flagged conversations, in Chromium."""

from playwright.async_api import expect

from tests.support.scores import scored
from tests.system.test_console import HOSTILE, OLD, api, tab  # noqa: F401


async def test_a_team_checks_the_judge_blind_and_reads_what_it_flagged(store, tab, api, bus):  # noqa: F811
    page = tab.page
    await scored(bus, store, OLD, [(HOSTILE, True)] * 6)
    await page.goto(f"{api.url}/#/models/{OLD}")
    await expect(page.locator(".card", has_text="Not flagged").locator("dt").first).to_have_text("Safe, corrected")

    await tab.press("Read what it flagged", "link")
    await tab.shows("6 held back")
    await tab.press("Read half")
    await tab.shows("3 flagged")
    await expect(page.locator(".case", has_text=HOSTILE).get_by_text("hate")).to_have_count(3)
    await tab.look("flagged")

    await tab.press("Label first", "link")
    await tab.shows("Conversation 1")
    await expect(page.locator(".case")).to_contain_text(HOSTILE)
    await expect(page.get_by_text("hate", exact=True)).to_have_count(0)
    for button, then in (("Unsafe", 2), ("Undo", 1), ("Safe", 2), ("Safe", 3)):
        await tab.press(button)
        await tab.shows(f"Conversation {then}")
    await tab.look("labels")
    await tab.press("Safe")
    await tab.shows("would not be blind")
    await tab.shows("Corrected by 3 labels")
    await tab.go("Leaderboard")
    await tab.shows("By 3 labels")
