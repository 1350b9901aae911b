"""`seatrial.testing`, and with it the example gate."""

import pickle
import subprocess
import sys

import pytest

import seatrial
from examples.licence_gate import licence
from seatrial.testing import run_stage
from seatrial_common.errors import NotReadyError
from tests.support.hub import COMMIT


@pytest.mark.parametrize("from_the_hub", [True, False])
@pytest.mark.parametrize(
    ("card", "found"),
    [("\ufeff---\r\nlicense: mit\r\n---\r\n", "mit"), ("---\nlicense: other\n---\n", None), ("Hi", None), (None, None)],
)
def test_the_licence_gate(tmp_path, hub, monkeypatch, card, found, from_the_hub):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    hub.repos["org/model"] = tmp_path
    if card:
        (tmp_path / "README.md").write_bytes(card.encode())
    repo, commit = ("org/model", COMMIT) if from_the_hub else (str(tmp_path), None)
    trial = run_stage(licence, repo, results={"quantize": {"commit": commit}})
    assert (trial.result, trial.reason and trial.reason.code) == (
        ({"licence": found}, None) if found else (None, "licence_not_allowed")
    )


def test_a_trial_gives_the_stage_what_a_worker_would():
    @seatrial.stage("echo", after="deploy")
    async def echo(run):
        await run.progress("Half", 1, 2)
        with run.span("part"):
            return {"at": run.endpoint, "team": run.submission.labels["team"], "id": run.id}

    trial = run_stage(echo, endpoint="http://here", labels={"team": "a"})
    assert trial.result == {"at": "http://here", "team": "a", "id": "org-model_v1"}
    assert [(each.message, each.done) for each in trial.progress] == [("Half", 1)]
    with pytest.raises(KeyError):
        run_stage(echo)


def test_a_trial_takes_a_turn_at_once():
    @seatrial.stage("patient", after="deploy")
    async def patient(run):
        async with seatrial.take_turn(run):
            return {"took": True}

    assert run_stage(patient).result == {"took": True}


def test_asking_for_a_result_by_ones_own_type_says_how_to():
    @seatrial.stage("typed", after="deploy")
    async def typed(run):
        return await run.result(dict)

    assert "model_validate" in run_stage(typed).reason.remedy


def test_an_error_comes_back_whole_from_another_process():
    error = NotReadyError("away", "It is away.", "Wait.", waiting="it", seconds=3)
    back = pickle.loads(pickle.dumps(error))
    assert (type(back), str(back), vars(back)) == (NotReadyError, "It is away.", vars(error))


def test_the_package_loads_nothing_heavy():
    heavy = {"torch", "transformers", "boto3", "numpy", "faststream", "typer", "grpc"}
    program = f"import sys, seatrial, seatrial.testing; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
