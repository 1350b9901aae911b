import random
from collections import Counter

from seatrial_common.contract.feedback import Rating
from seatrial_gateway.api.arena import pairing
from tests.support.gateway import HELLO, deploy, gateway
from tests.support.waiting import eventually


async def test_a_blind_vote_counts_once_on_any_replica(api, managed, model):
    (first, _), _ = await model("a/a"), await deploy(managed, "c/down")
    assert (await api("POST", "/arena", HELLO, status=503))["code"] == "too_few_models"
    second, _ = await model("b/b")
    await api("POST", f"/models/{second}/chat", HELLO)
    duel = await api("POST", "/arena", HELLO)
    assert ({duel["a"], duel["b"]}, "_v1" in str(duel) + str(api.headers)) == ({"a/a", "b/b"}, False)
    side, other = "ab" if duel["a"] == "a/a" else "ba"
    nonce, *seals = duel["battle_id"].split(".")
    await api("POST", "/arena/vote", {"battle_id": ".".join([nonce[::-1], *seals]), "winner": side}, status=404)
    async with gateway() as replica:
        for winner in (side, other):
            revealed = await replica("POST", "/arena/vote", {"battle_id": duel["battle_id"], "winner": winner})
            assert revealed == {side: first, other: second}

    await api("POST", "/feedback", {"kind": "thumbs", "submission_id": first, "thumbs_up": True, "text": "<b>Good</b>"})

    async def counted():
        board = await api("GET", "/leaderboard")
        return board[first]["thumbs_up"] and board[second]["num_battles"] and board  # Each rating comes by itself.

    board = await eventually(counted)
    assert [(row["num_battles"], row["num_wins"]) for row in board.values()] == [(1, 1), (1, 0), (0, 0)]
    assert [each["text"] for each in (await api("GET", f"/feedback/{first}"))["feedback"].values()] == ["<b>Good</b>"]


def test_the_least_known_model_fights_most_and_strangers_meet():
    ratings = {name: Rating(submission_id=name, rating=1000, standard_error=10, group=name == "d") for name in "abcd"}
    chance = random.Random(0)
    assert Counter(pairing(list("abce"), ratings, chance)[0] for _ in range(200))["e"] > 190
    assert sum("d" in pairing(list("abcd"), ratings, chance)[:2] for _ in range(200)) > 190
