"""The leaderboard, its voters and the arena in Chromium."""

from playwright.async_api import expect

from seatrial_common.commands.submissions import request
from seatrial_common.contract.feedback import Battle
from tests.support.gateway import deploy
from tests.system.test_console import HOSTILE, NEW, OLD, api, tab

__all__ = ["api", "tab"]


def cell(tab, submission_id, title):
    return tab.page.get_by_role("row").filter(has_text=submission_id).locator(f'[data-title="{title}"]')


async def test_the_leaderboard_shows_notices_ties_and_ranks_and_an_admin_voids_a_voter(tab, api, bus):
    await request(bus, "deactivate", gone := await deploy(bus, "acme/gone"))
    sides = [(NEW, OLD)] * 130 + [(OLD, NEW)] * 20
    battles = [{"battle_id": at, "winner": winner, "loser": loser} for at, (winner, loser) in enumerate(sides)]
    tie = {"battle_id": "tie", "winner": gone, "loser": NEW, "outcome": "tie", "voter": HOSTILE}
    await api("POST", "/feedback", {"battles": [tie, *battles]})
    await tab.page.goto(f"{api.url}/#/leaderboard")
    await expect(cell(tab, OLD, "Model")).to_contain_text("On notice")
    await tab.shows("That is confidently below the floor of 950. Unless that changes, it is retired at")
    for submission_id, title, words in (
        (OLD, "Rank", "2"),
        (gone, "Rank", "Not deployed"),
        (gone, "Won", "0%100% tied"),
    ):
        await expect(cell(tab, submission_id, title)).to_have_text(words)

    await tab.enter("Key's name", "nobody")
    await tab.shows("No key is named nobody")
    await tab.field("End user").fill(HOSTILE)
    await tab.enter("Key's name", "(operator)")
    await expect(cell(tab, gone, "Battles")).to_have_text("0")
    await tab.look("voters")
    await tab.page.get_by_role("button", name="Restore (operator), user").press("Enter")
    await tab.page.get_by_role("button", name="Void (operator), user").press("Enter")
    await expect(tab.page.get_by_role("table", name="Voided voters")).to_contain_text("(operator), user")

    await tab.page.goto(f"{api.url}/#/models/{OLD}")
    await tab.shows("Unless that changes, it is retired at")


async def test_a_vote_whose_answer_was_lost_stands_and_the_page_says_so(tab, api, bus):
    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    await tab.page.goto(f"{api.url}/#/arena")
    await tab.enter("Message", "Hello")
    await tab.page.route("**/arena/vote", lose_the_answer, times=1)
    await tab.press("A tie")
    await tab.shows("does not answer", "alert")
    await tab.press("B is better")
    await tab.shows("Your first vote, “A tie”, had already arrived, and it stands.")
    assert {each.event.outcome async for each in bus.history(Battle)} == {"tie"}
