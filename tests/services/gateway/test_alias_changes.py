"""What makes a request to an alias stale, and the changes that do not move it."""

import pytest

from tests.services.gateway.test_aliases import point, traffic_until
from tests.support.gateway import ANN, KEYS, ROOT, gateway

ENDLESS = {"canary": [50], "step_seconds": 3600}


async def roll_back(api, seen, status=200):
    return await api(
        "POST", "/aliases/prod/rollback", {"revision": seen["revision"], "why": "Too wordy."}, None, status
    )


@pytest.fixture
async def three(api, model):
    """Three models. The alias points to the second, and would roll back to the first."""
    ids = [(await model(f"{it}/{it}"))[0] for it in "abc"]
    for submission_id in ids[:2]:
        await point(api, submission_id)
    return ids


@pytest.mark.parametrize("progress", ["canary_advanced", "promoted"])
async def test_a_canarys_own_progress_does_not_make_its_rollback_stale(api, three, bus, progress):
    a, b, c = three
    seen = await point(api, c, canary=[50, 60], step_seconds=0, step_requests=10)
    await traffic_until(bus, [api], progress)
    state = await roll_back(api, seen)
    assert (state["submission_id"], state["canary"], state["previous"]) == (b, None, a)
    assert state["reason"]["message"].endswith("Too wordy.")
    assert (await roll_back(api, seen, 409))["code"] == "stale_alias"


async def test_a_canary_that_has_rolled_itself_back_is_neither_rolled_back_further_nor_finished(api, three, bus):
    _, b, c = three
    seen = await point(api, c, **ENDLESS)
    await api("POST", f"/models/{c}/deactivate?force=true")
    await traffic_until(bus, [api], "rolled_back")
    assert (await roll_back(api, seen))["submission_id"] == b
    assert (await point(api, c, 409, revision=seen["revision"]))["code"] == "stale_alias"


async def test_someone_elses_move_makes_a_rollback_stale_and_a_change_of_settings_does_not(api, three):
    a, b, c = three
    first = await point(api, c, **ENDLESS)
    second = await point(api, a, **ENDLESS)
    assert second["reason"]["message"] == f"{a} gets 50% of its traffic. The trial of {c} was ended."
    await api("PUT", "/aliases/prod", {"fallbacks": []})
    for stale in (first, {"revision": 99}):
        assert (await roll_back(api, stale, 409))["code"] == "stale_alias"
    await api("PUT", "/aliases/prod", {"fallbacks": [a], "revision": second["revision"]}, status=409)
    state = await roll_back(api, second)
    assert (state["submission_id"], state["canary"]) == (b, None)


async def test_revision_0_only_makes_a_new_alias(api, model):
    (a, _), (b, _) = await model("a/a"), await model("b/b")
    await point(api, a, revision=0)
    assert (await point(api, b, 409, revision=0))["code"] == "stale_alias"
    await api("DELETE", "/aliases/prod")
    await point(api, b, revision=0)


async def test_a_developer_is_granted_and_revoked_while_a_canary_goes_on(api, three):
    _, b, c = three
    canary = (await point(api, c, **ENDLESS))["canary"]
    async with gateway(**KEYS) as keyed:
        await keyed("POST", "/keys", {"name": "shop", "role": "app"}, ROOT)
        for field, names in (("developer_uid", "anne"), ("developer_uid", "shop"), ("readers", ["ann", "anne"])):
            refusal = await keyed("PUT", "/aliases/prod", {field: names}, ROOT, 400)
            assert refusal["message"].startswith(f"{field}: no developer's key is named ")
        for change in ({"developer_uid": "ann"}, {"developer_uid": "bo", "submission_id": b}, {"developer_uid": ""}):
            assert (await keyed("PUT", "/aliases/prod", change, ROOT))["canary"] == canary
        await point(keyed, c, 200, ROOT, developer_uid="ann")
    assert [move["reason"]["message"] for move in (await api("GET", "/aliases/prod/history"))[:4]] == [
        f"{c} gets all of its traffic. ann may move it.",
        "Only an admin may move it. bo no longer may.",
        "bo may move it. ann no longer may.",
        "ann may move it.",
    ]


async def test_its_developer_sees_a_rollback_target_that_is_torn_down(model):
    old, new = [(await model("a/a", developer_uid="ann"))[0] for _ in range(2)]
    async with gateway(**KEYS) as api:
        await point(api, old, 200, ROOT, developer_uid="ann")
        await point(api, new, 200, ANN)
        await api("POST", f"/models/{old}/teardown?force=true", None, ROOT)
        assert (await api("GET", "/aliases/prod", None, ANN))["previous"] == old
