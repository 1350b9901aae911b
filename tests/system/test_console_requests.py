"""The request log's pages in Chromium."""

from datetime import timedelta

from playwright.async_api import expect

from seatrial_common.contract.base import now
from seatrial_common.contract.feedback_log import FeedbackRow
from tests.support.request_log import put_rows, request_row
from tests.system.test_console import HOSTILE, api, tab

__all__ = ["api", "tab"]


async def test_a_complaint_is_found_and_read_with_its_correction(store, tab, api):
    began = now() - timedelta(days=1)
    wanted = request_row(HOSTILE, "It is lost.", began, user=HOSTILE, metadata={"ticket": "7"})
    others = [request_row(time=began + timedelta(minutes=at), status=503 if at == 1 else 200) for at in range(1, 52)]
    correction = {"role": "assistant", "content": "It comes today."}
    thumb = FeedbackRow(id="fb_1", time=now(), seq=1, request_id=wanted.id, thumbs_up=False, correction=correction)
    put_rows(store, [wanted, *others, thumb])
    await tab.page.goto(api.url)
    await tab.go("Requests")
    await expect(tab.page.locator("tbody tr")).to_have_count(50)
    await tab.press("Show older requests")
    await expect(tab.page.locator("tbody tr")).to_have_count(52)
    await tab.enter("Text", "no such words")
    await tab.shows("No request matches")
    await tab.field("Feedback").select_option("corrected")
    await tab.enter("Text", "ONERROR")
    await tab.lists(wanted.id)
    await tab.page.reload()
    await tab.lists(wanted.id)
    await tab.look("requests")
    await tab.page.locator("tbody a").press("Enter")
    for words in (HOSTILE, "It is lost.", "It comes today.", '{"ticket":"7"}'):
        await tab.shows(words)
    await expect(tab.page.locator("model-health")).to_have_count(1)
    await tab.look("request")
