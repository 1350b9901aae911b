"""Who a vote's voter is, voiding, and notices and ranks, through the API and the command line."""

import json
from functools import partial

import pytest

from seatrial_common.commands.submissions import request
from seatrial_common.contract.feedback import Battle
from tests.services.gateway.test_policy import cli
from tests.support.gateway import ANN, HELLO, KEYS, ROOT, bearer, gateway
from tests.support.waiting import eventually

EVE = "eve@example.com"


async def vote(api, key, user=None):
    headers = key | ({"X-Seatrial-User": user} if user else {})
    duel = await api("POST", "/arena", HELLO, headers)
    await api("POST", "/arena/vote", {"battle_id": duel["battle_id"], "winner": "a"}, headers)


async def battles_are(api, count, headers=ROOT):
    rows = (await api("GET", "/leaderboard", headers=headers)).values()
    return [row["num_battles"] for row in rows] == [count, count]


async def test_only_apps_and_admins_speak_for_many_and_a_voiding_can_be_undone(managed, model):
    (a, _), (b, _) = await model("a/a"), await model("b/b")
    async with gateway(**KEYS) as api, gateway(**KEYS) as replica:
        app = bearer((await api("POST", "/keys", {"name": "app", "role": "app", "models": [a, b]}, ROOT))["key"])
        for key, user in ((ANN, EVE), (ANN, "another"), (ANN, None), (app, EVE), (app, EVE), (app, "bob"), (ROOT, EVE)):
            await vote(api, key, user)
        battles = [{"battle_id": 1, "winner": a, "loser": b, "voter": EVE}, {"battle_id": 2, "winner": a, "loser": b}]
        await replica("POST", "/feedback", {"battles": battles}, ROOT)
        await eventually(partial(battles_are, api, 9))
        voters = (await api("GET", "/voters", headers=ROOT))["voters"]
        listed = [(each["key"], bool(each["user_digest"]), each["votes"]) for each in voters]
        assert listed == [("ann", False, 3), ("app", True, 2), ("root", True, 2), ("app", True, 1)]
        stored = [await managed.data_at(Battle.STREAM, seq) for seq in range(1, 10)]
        assert [each for each in stored if b"eve@" in each or b"bob" in each] == []

        for action, voter, left in (
            ("void", {"key": "app", "user": EVE}, 7),
            ("void", {"key": "ann"}, 4),
            ("void", {"key": "app"}, 3),
            ("restore", {"key": "app"}, 4),
            ("restore", {"key": "app", "user_digest": voters[1]["user_digest"]}, 6),
        ):
            await replica("POST", f"/voters/{action}", voter, ROOT)
            await eventually(partial(battles_are, api, left))
        await vote(api, ANN)
        await vote(api, ROOT)
        await eventually(partial(battles_are, api, 7))
        assert [(it["key"], it["by"]) for it in (await api("GET", "/voters", headers=ROOT))["voided"]] == [
            ("ann", "root")
        ]

        await api("DELETE", "/keys/app", headers=ROOT)
        await api("POST", "/voters/void", {"key": "app"}, ROOT)
        for action, voter, key, code in (
            ("void", {"key": "bo"}, ANN, "admin_only"),
            ("restore", {"key": "ann"}, ANN, "admin_only"),
            ("void", {"key": "nobody"}, ROOT, "unknown_voter"),
            ("void", {"key": "bo", "user": EVE}, ROOT, "invalid_request"),
            ("void", {"key": "root", "user": ""}, ROOT, "invalid_request"),
            ("restore", {"key": "bo"}, ROOT, "not_voided"),
            ("restore", {"key": "app", "user": EVE}, ROOT, "key_voided"),
        ):
            assert (await api("POST", f"/voters/{action}", voter, key, None))["code"] == code
        await api("GET", "/voters", headers=ANN, status=403)
        await api("POST", "/feedback", battles[1] | {"cast_by": {"key": "ann"}}, ROOT, 400)


async def test_an_app_is_held_to_its_models_and_its_limits_in_the_arena(api, model):
    (a, _), (b, _), (_, asked) = await model("a/a"), await model("b/b"), await model("c/c")
    await api("GET", "/v1/models/c-c_v1")  # It waits for the gateway's routes.
    terms = {"name": "app", "role": "app", "models": [a, b], "requests_per_minute": 6}
    app = bearer((await api("POST", "/keys", terms))["key"])
    for _ in range(3):
        await vote(api, app)
    assert ((await api("POST", "/arena", HELLO, app, 429))["code"], asked) == ("rate_limited", [])


async def test_each_key_ends_only_its_own_import(managed, model):
    (a, _), (b, _) = await model("a/a"), await model("b/b")
    async with gateway(**KEYS) as api:
        other = bearer((await api("POST", "/keys", {"name": "other", "role": "admin"}, ROOT))["key"])
        for key, more in ((ROOT, True), (other, False)):
            battle = {"battle_id": str(more), "winner": a, "loser": b}
            await api("POST", "/feedback", {"battles": [battle], "more": more}, key)
    marks = [(each.event.imported_by, each.event.more) async for each in managed.history(Battle)]
    assert marks == [("root", True), ("other", False)]


@pytest.mark.system
async def test_the_command_line_shows_notices_ranks_and_ties_and_voids_a_voter(api, managed, model):
    (good, _), (bad, _), (gone, _) = await model("a/good"), await model("a/bad"), await model("a/gone")
    sides = [(good, bad)] * 130 + [(bad, good)] * 20
    battles = [{"battle_id": at, "winner": winner, "loser": loser} for at, (winner, loser) in enumerate(sides)]
    tie = {"battle_id": "tie", "winner": gone, "loser": good, "outcome": "tie", "voter": EVE}
    await request(managed, "deactivate", gone)
    await api("POST", "/feedback", {"battles": [tie, *battles]})

    async def settled():
        rows = await api("GET", "/leaderboard")
        found = {name: (row["num_battles"], row["rank"], bool(row["notice"])) for name, row in rows.items()}
        return found == {good: (151, 1, False), gone: (1, None, False), bad: (150, 2, True)}

    await eventually(settled)
    assert (await api("GET", f"/models/{bad}"))["notice"]["code"] == "rating_below_floor"
    shown = await cli(api, "leaderboard")
    lines = {line.split()[0]: line.split()[1:] for line in shown.stdout.splitlines()}
    assert (lines[bad][:4], lines[gone][1], lines[gone][-3:-1]) == (
        ["deployed,", "on", "notice", "2"],
        "-",
        ["0.0%", "100.0%"],
    )
    assert f"{bad} is on notice." in shown.stderr
    assert "\nOn notice Its rating is " in (await cli(api, "status", bad)).stdout

    voiding = json.loads((await cli(api, "voters", "void", "(operator)", "--user", EVE, "--json")).stdout)
    assert f"(operator) {voiding['user_digest']} 1 voided" in " ".join(
        (await cli(api, "voters", "list")).stdout.split()
    )
    await cli(api, "voters", "restore", "(operator)", "--digest", voiding["user_digest"])
    assert (await api("GET", "/voters"))["voided"] == []
