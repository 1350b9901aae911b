"""What format 1 stored must open in every later version. Never record these files again: add a folder beside them."""

import json
from pathlib import Path

from seatrial_common.commands.submissions import submit
from seatrial_common.contract.predict import PredictRequest
from seatrial_common.contract.results import RESULTS, FidelityResult
from seatrial_common.messaging.saved_work import SavedWork
from seatrial_common.records.artifacts import Artifact, PreflightRecord, artifact_key
from seatrial_deployment_manager.app import lifespan
from seatrial_deployment_manager.settings import ManagerSettings
from seatrial_predictor.artifact import fetch_artifact
from tests.support.gateway import gateway
from tests.support.services import QUICK, running
from tests.support.serving import opened
from tests.support.waiting import drained, eventually

RECORDED = Path(__file__).parent / "data" / "format-1"
EXPECTED = json.loads((RECORDED / "expected.json").read_text())


async def test_a_recorded_stream_opens_whole_and_is_carried_on(bus):
    for line in (RECORDED / "streams.jsonl").read_text().splitlines():
        message = json.loads(line)
        await bus.js.publish(message["subject"], json.dumps(message["body"]).encode())

    async def public_events():
        return (await bus.js.stream_info("SUBMISSIONS", subjects_filter="submission.>")).state.subjects

    stored = await public_events()
    async with running(lifespan, ManagerSettings(**QUICK)), gateway() as api:
        await drained(bus, "intake", "requests", "outcomes", "releases")
        assert await public_events() == stored
        assert {name: each["status"] for name, each in (await api("GET", "/models/")).items()} == EXPECTED["statuses"]
        for name in EXPECTED["statuses"]:
            for stage, outcome in (await api("GET", f"/models/{name}"))["stages"].items():
                assert outcome["reason"] or RESULTS[stage].model_validate(outcome["result"])
        assert all([await bus.latest(kind) for kind in (Artifact, PreflightRecord)])
        stages = (await api("GET", "/models/org-model_v1"))["stages"]
        key = artifact_key(stages["quantize"]["result"]["artifact_uri"])
        saved = await SavedWork(bus, "fidelity", permanent=True).get(key, FidelityResult)
        assert saved.kl_divergence == stages["fidelity"]["result"]["kl_divergence"]

        async def wins():
            return {name: row["num_wins"] for name, row in (await api("GET", "/leaderboard")).items()} == EXPECTED[
                "wins"
            ]

        await eventually(wins, 30)
        assert (await submit(bus, {"model_repo": "org/model", "request_id": "first"})).verdict == "duplicate"
        assert (await submit(bus, {"model_repo": "org/model"})).submission_id == "org-model_v3"


async def test_a_recorded_artifact_says_what_it_said(tmp_path):
    async with opened(fetch_artifact(str(RECORDED / "artifact"), tmp_path, lambda _: None)) as predictor:
        response = await predictor.predict(PredictRequest.model_validate(EXPECTED["request"]))
    assert response.predictions == EXPECTED["predictions"]
