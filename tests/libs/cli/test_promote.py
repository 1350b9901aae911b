from typer.testing import CliRunner

from seatrial import AliasState
from seatrial_cli.commands import aliases
from seatrial_cli.main import app


def test_a_promotion_says_what_it_did_even_if_its_canary_has_been_judged_already(monkeypatch):
    sides = {"incumbent": {}, "candidate": {}}
    state = AliasState(
        name="prod",
        submission_id="old_v1",
        action="canary_began",
        cause_seq=1,
        reason={"code": "promotion_requested", "message": "It falls back to spare_v1."},
        canary={"submission_id": "new_v1", "trial": 1, "steps": [5], "step_seconds": 60, "step_requests": 200},
        progress={"trial": 1, "step": 0, "verdict": "holding", "message": "It needs more requests.", **sides},
    )
    monkeypatch.setattr(aliases, "with_client", lambda _work: state)
    printed = CliRunner().invoke(app, ["promote", "new_v1", "--as", "prod", "--canary", "5"]).stdout
    assert printed.splitlines()[1:3] == ["It falls back to spare_v1.", "It needs more requests."]
