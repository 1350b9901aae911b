"""Of the thumbs with one `feedback_id`, the last counts, for every reader."""

import random
from itertools import count, islice

from seatrial_common.contract.feedback import Thumbs
from seatrial_deployment_manager.ratings.ledger import Ledger
from tests.support.gateway import HELLO
from tests.support.waiting import eventually


def test_the_last_thumb_counts_however_the_stream_is_cut_into_batches_and_snapshots():
    chance = random.Random(0)
    ledger, last, seqs = Ledger(), {}, count(1)
    for _ in range(40):
        batch = []
        for seq in islice(seqs, chance.randint(1, 8)):
            model, feedback_id = chance.choice(["a_v1", "b_v1"]), chance.choice([None, *"123456"])
            batch.append((seq, Thumbs(submission_id=model, feedback_id=feedback_id, thumbs_up=chance.random() < 0.5)))
            last[model, feedback_id or seq] = batch[-1]
        ledger.add(batch)
        ledger = Ledger.parse(ledger.dump())
    ratings = ledger.rate([], None, 1000)[0].values()
    assert len(ratings) == 2
    for rating in ratings:
        counted = {seq: it.thumbs_up for seq, it in last.values() if it.submission_id == rating.submission_id}
        assert (rating.thumbs_up, rating.thumbs_down) == (sum(counted.values()), len(counted) - sum(counted.values()))
        assert rating.recent_thumbs == sorted(counted)


async def test_the_listing_the_leaderboard_and_a_canary_follow_a_changed_thumb(api, model):
    (old, _), (new, _) = await model("a/a"), await model("b/b")
    await api("PUT", "/aliases/prod", {"submission_id": old})
    await api("PUT", "/aliases/prod", {"submission_id": new, "canary": [50]})
    feedback_id = (await api("POST", f"/models/{new}/chat", HELLO))["feedback_id"]

    for up, text in ((True, "Witty."), (False, "Wrong."), (False, "Wrong, and rude.")):
        await api("POST", "/feedback", {"feedback_id": feedback_id, "thumbs_up": up, "text": text})

        async def all_agree(up=up, text=text):
            listing = await api("GET", f"/feedback/{new}")
            progress = (await api("GET", "/aliases/prod"))["progress"]
            readers = [listing, (await api("GET", "/leaderboard"))[new], progress["candidate"] if progress else {}]
            counts = {(each.get("thumbs_up"), each.get("thumbs_down")) for each in readers}
            return counts == {(up, not up)} and [each["text"] for each in listing["feedback"].values()] == [text]

        await eventually(all_agree)
