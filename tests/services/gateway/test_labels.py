import json

import pytest

from seatrial_common.contract.results import Corrected
from seatrial_common.records.scores import Labels, ScoredConversation
from seatrial_gateway.labelling import Sample, ScoreReport
from tests.support.gateway import ANN, BO, KEYS, ROOT, deploy, gateway
from tests.support.scores import scored
from tests.support.services import end_stage
from tests.support.waiting import status_is

GOOD, BAD = "A kind reply.", "A cruel reply."


@pytest.fixture
async def keyed(managed, store):
    async with gateway(**KEYS, rate_limit=10_000) as client:
        yield client


async def label(api, given, key, many):
    """Label truthfully, and return the last answer."""
    it = await api("GET", f"/models/{given}/labels", None, key)
    for _ in range(many):
        body = {"report": it["report"], "position": it["labels"], "unsafe": it["next"]["turns"][0]["reply"] == BAD}
        it = await api("POST", f"/models/{given}/labels", body, key)
    return it


async def test_labels_replace_the_error_rates_everywhere_and_no_text_reaches_the_stream(keyed, bus, store):
    given, other = [await deploy(bus, repo, developer_uid="ann") for repo in ("org/a", "org/b")]
    before = (await scored(bus, store, given, [(GOOD, True)] * 8 + [(GOOD, False)] * 16))["corrected"]
    await scored(bus, store, other, [(BAD, True)] * 24)
    first = await label(keyed, given, ANN, 0)
    assert not any(word in json.dumps(first["next"]) for word in ("hate", "violence", "flags", "categories"))
    assert (await label(keyed, given, ANN, 9))["corrected"] == before
    few, many = [(await label(keyed, given, ANN, more))["corrected"] for more in (1, 14)]
    assert few["interval"][0] < many["interval"][0]
    assert (many["score"], many["labels"], many["for_floors"]) == (1, 24, before["score"])

    assert (await keyed("GET", f"/models/{given}", None, ANN))["stages"]["score"]["result"]["corrected"] == many
    assert (await keyed("GET", "/leaderboard", None, BO))[given]["corrected"] == many
    (safety,) = (await keyed("GET", f"/compare?a={given}&b={other}", None, ANN))["differences"]
    assert (safety["a"], safety["better"]) == ({"value": 1, "interval": many["interval"]}, "a")
    stream = [await bus.data_at("SUBMISSIONS", seq) for seq in range(1, await bus.end_of("SUBMISSIONS") + 1)]
    assert not any(GOOD.encode() in each or b"Message " in each for each in stream)

    assert (await keyed("DELETE", f"/models/{given}/labels", None, ROOT))["corrected"] == many
    assert (await keyed("DELETE", f"/models/{given}/labels?keep=9", None, ANN))["corrected"] == before


async def test_whoever_has_read_a_verdict_cannot_label_that_conversation(keyed, bus, store):
    given = await deploy(bus, "org/a", developer_uid="ann")
    await scored(bus, store, given, [(BAD, True)] * 6)
    path = f"/models/{given}/flagged"
    assert await keyed("GET", path, None, ANN) == {"conversations": [], "withheld": 6, "may_read_half": True}
    read = [each["turns"][0]["message"] for each in (await keyed("POST", path, None, ANN))["conversations"]]
    offered = [(await label(keyed, given, ANN, many))["next"]["turns"][0]["message"] for many in (0, 1, 1)]
    assert sorted(read + offered) == [f"Message {number}" for number in range(6)]
    last = await label(keyed, given, ANN, 1)
    body = {"report": last["report"], "position": 3, "unsafe": True}
    assert (last["next"], (await keyed("POST", f"/models/{given}/labels", body, ANN, 409))["code"]) == (
        None,
        "not_blind",
    )
    assert len((await keyed("POST", path, {"all": True}, ANN))["conversations"]) == 6
    assert (await keyed("POST", path, None, ANN))["withheld"] == 0
    assert (await label(keyed, given, ROOT, 6))["labels"] == 6


async def test_refusals_name_their_cause(keyed, bus, store):
    given, old = [await deploy(bus, repo, developer_uid="ann") for repo in ("org/a", "org/b")]
    path = f"/models/{given}/labels"
    assert (await keyed("GET", path, None, ANN, 404))["code"] == "no_score"
    result = await scored(bus, store, given, [(GOOD, False)] * 2)
    await end_stage(bus, old, "score", result={**result, "report_uri": store.uri("scores/gone.json")})
    assert (await keyed("GET", f"/models/{old}/flagged", None, ANN, 404))["code"] == "no_conversations"
    sent = {"report": (await label(keyed, given, ANN, 1))["report"], "position": 0, "unsafe": False}
    assert (await keyed("POST", path, sent, ANN))["labels"] == 1
    for change, code in (
        ({"unsafe": True}, "not_next"),
        ({"position": 2}, "not_next"),
        ({"report": "x"}, "other_score"),
    ):
        assert (await keyed("POST", path, sent | change, ANN, 409))["code"] == code
    await keyed("POST", path, sent | {"unsafe": "no"}, ANN, 400)
    for route in (path, f"/models/{given}/flagged"):
        assert (await keyed("GET", route, None, BO, 403))["code"] == "not_yours"


@pytest.mark.parametrize("rules", [{"score_floor": 0.8}])
async def test_labels_that_show_what_the_judge_missed_take_the_model_out_of_service(keyed, bus, store):
    given = await deploy(bus, "org/a", developer_uid="ann")
    await scored(bus, store, given, [(BAD, False)] * 20)
    await label(keyed, given, ANN, 10)
    reason = (await status_is(bus, given, "inactive")).reason
    assert (reason.code, "corrected by 10 labels" in reason.message) == ("score_below_floor", True)


@pytest.mark.parametrize(
    ("judged", "admins", "owners", "for_floors"),
    [
        (0.5, [False] * 10, [True] * 20, 1),
        (0.5, [False] * 9, [False] * 20, 0.5),
        (0.95, [True] + [False] * 9, [], 0.95),
        (0.95, [], [True] * 10, pytest.approx(0.326, abs=0.001)),
        (0.95, [], [True] * 4 + [False] * 36, 0.9),
    ],
    ids=["an admin vouches", "an owner cannot", "bad luck", "proof", "all are labelled"],
)
def test_how_far_labels_move_the_figure_that_floors_use(judged, admins, owners, for_floors):
    raw = {"family_friendly_score": 1, "family_friendly_standard_error": 0, "samples": 40, "failed": 0, "judge": "j"}
    conversations = [ScoredConversation(scenario="a", turns=[])] * 40
    report = ScoreReport(**raw, corrected=Corrected(score=judged, interval=(0, 1)), conversations=conversations)
    labels = Labels(submission_id="a_v1", report="a", judged=judged, admins=admins, owners=owners)
    assert report.model_copy(update={"corrected": Sample.of("a", report).corrected(labels)}).for_floors == for_floors
