import asyncio
import random
from collections import Counter

from seatrial_common.commands.submissions import request
from seatrial_common.contract.feedback import Battle, Rating
from seatrial_gateway.pairing import Entrant, pairing
from tests.support.gateway import ANN, BO, HELLO, KEYS, ROOT, deploy, gateway
from tests.support.waiting import eventually


async def test_a_blind_vote_counts_once_on_any_replica(api, managed, model):
    (first, _), _ = await model("a/a"), await deploy(managed, "c/down")
    assert (await api("POST", "/arena", HELLO, status=503))["code"] == "too_few_models"
    second, _ = await model("b/b")
    await api("POST", f"/models/{second}/chat", HELLO)
    duel = await api("POST", "/arena", HELLO)
    assert ({duel["a"], duel["b"]}, "_v1" in str(duel) + str(api.headers)) == ({"a/a", "b/b"}, False)
    side, other = "ab" if duel["a"] == "a/a" else "ba"
    await api("POST", "/arena/vote", {"battle_id": duel["battle_id"][::-1], "winner": side}, status=404)
    async with gateway() as replica:
        for client in (replica, api):
            revealed = await client("POST", "/arena/vote", {"battle_id": duel["battle_id"], "winner": side})
            assert (revealed[side], revealed[other]) == (first, second)
            refusal = await api("POST", "/arena/vote", {"battle_id": duel["battle_id"], "winner": other}, status=409)
            assert (refusal["code"], f"`{side}`" in refusal["message"]) == ("already_voted", True)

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
    a, b, c, d, e = (Entrant(name, frozenset([name]), frozenset()) for name in "abcde")
    assert Counter(pairing([a, b, c, e], ratings, chance)[0] for _ in range(200))["e"] > 190
    assert sum("d" in pairing([a, b, c, d], ratings, chance)[:2] for _ in range(200)) > 190


async def battles(bus):
    return [each.event async for each in bus.history(Battle)]


async def test_a_ballot_is_its_voters_and_outlives_its_models_and_an_owners_vote_does_not_count(managed, model):
    (first, _), (second, _) = await model("a/a", developer_uid="ann"), await model("b/b")
    async with gateway(**KEYS) as api:
        hers, his = await api("POST", "/arena", HELLO, ANN), await api("POST", "/arena", HELLO, BO)
        await request(managed, "teardown", first)
        vote = {"battle_id": his["battle_id"], "winner": "both_bad"}
        await api("POST", "/arena/vote", vote, ANN, status=404)
        await api("POST", "/arena/vote", vote, {**BO, "X-Seatrial-User": "another"}, status=404)
        assert not (await api("POST", "/arena/vote", {"battle_id": hers["battle_id"], "winner": "a"}, ANN))["counted"]
        revealed = await api("POST", "/arena/vote", vote, BO)
        assert [({it.winner, it.loser}, it.outcome) for it in await battles(managed)] == [({first, second}, "both_bad")]
        for feedback_id in revealed["feedback_ids"].values():
            await api("POST", "/feedback", {"feedback_id": feedback_id, "thumbs_up": False}, BO)

        async def counted():
            rows = (await api("GET", "/leaderboard", headers=ROOT)).values()
            return [(it["num_both_bad"], it["win_ratio"], it["thumbs_down"]) for it in rows] == [(1, 0.5, 1)] * 2

        await eventually(counted)


async def test_a_hung_model_is_replaced_and_then_drawn_last_and_a_blend_never_meets_its_member(
    managed, model, monkeypatch
):
    monkeypatch.setattr("seatrial_gateway.api.arena.ANSWER_SECONDS", 1)
    (first, _), _ = await model("a/a"), await model("b/b")
    _, hung = await model("c/hung", lambda *_: asyncio.Future())
    async with gateway() as api:
        await api("POST", "/models/submit_blend", {"submissions": [first]})
        while not hung:
            await api("POST", "/arena", HELLO)
        # Or a stall would make a sound model count as slow too.
        monkeypatch.setattr("seatrial_gateway.api.arena.ANSWER_SECONDS", 60)
        duels = [await api("POST", "/arena", HELLO) for _ in range(20)]
    assert ({frozenset((it["a"], it["b"])) for it in duels}, len(hung)) == ({frozenset(("a/a", "b/b"))}, 1)


async def test_each_reply_has_a_feedback_id_that_counts_once(api, model):
    named, _ = await model("a/a")
    ids = [(await api("POST", f"/models/{named}/{route}", HELLO))["feedback_id"] for route in ("chat", "predict")]
    assert api.headers["X-Seatrial-Feedback-Id"] == ids[1]
    await api("POST", "/feedback", {"kind": "thumbs", "feedback_id": ids[0][:-1] + "x", "thumbs_up": True}, status=400)
    for feedback_id, up in ((ids[0], True), (ids[0], True), (ids[1], False)):
        await api("POST", "/feedback", {"kind": "thumbs", "feedback_id": feedback_id, "thumbs_up": up})

    async def counted():
        return (row := (await api("GET", "/leaderboard"))[named])["thumbs_down"] and row

    assert (await eventually(counted))["thumbs_up"] == 1


async def test_a_batch_is_marked_so_that_nothing_is_decided_on_half_of_it(api, managed, model):
    (a, _), (b, _) = await model("a/a"), await model("b/b")
    for more in (True, False):
        batch = [{"battle_id": f"{more}{number}", "winner": a, "loser": b} for number in range(2)]
        await api("POST", "/feedback", {"battles": batch, "more": more})
    assert [each.more for each in await battles(managed)] == [True, True, True, False]


async def test_the_leaderboard_shows_a_private_repo_only_to_its_developer(managed, model):
    await model("a/public", developer_uid="ann")
    await model("a/secret", developer_uid="ann", hf_token_secret="hers", reward_repo="a/reward")
    async with gateway(**KEYS) as api:
        boards = [await api("GET", "/leaderboard", headers=key) for key in (BO, ANN)]
    repos = [[(row["model_repo"], row["reward_repo"]) for row in board.values()] for board in boards]
    assert repos == [[("a/public", None), (None, None)], [("a/public", None), ("a/secret", "a/reward")]]
