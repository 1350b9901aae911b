"""Which requests still apply after a canary has moved on by itself."""

import pytest

from seatrial_common.contract.aliases import Alias, AliasRequested, PromotionRequested
from seatrial_common.contract.events import Reason
from seatrial_common.errors import SubmissionError
from seatrial_deployment_manager.aliases.staleness import is_still_wanted

STEP, PASSED = ("canary_advanced", "step_passed"), ("promoted", "canary_passed")
WORSE, DEGRADED = ("rolled_back", "canary_worse"), ("degraded", "model_unavailable")
BEGAN = ("canary_began", "promotion_requested")


def outcome(action, events, **fields):
    since = [
        Alias(name="prod", submission_id="new_v1", action=name, reason=Reason(code=code, message=""), cause_seq=1)
        for name, code in events
    ]
    request = (PromotionRequested if fields else AliasRequested)(alias="prod", revision=1, **fields)
    try:
        return "applied" if is_still_wanted(action, request, since[-1], since) else "already done"
    except SubmissionError as refusal:
        return refusal.code


@pytest.mark.parametrize(
    ("events", "rollback", "finish", "replace"),
    [
        ([STEP, DEGRADED, STEP], "applied", "applied", "applied"),
        ([STEP, PASSED], "applied", "applied", "stale_alias"),
        ([STEP, WORSE], "already done", "stale_alias", "stale_alias"),
        ([BEGAN, STEP], "stale_alias", "stale_alias", "stale_alias"),
        ([WORSE, BEGAN, PASSED], "stale_alias", "stale_alias", "stale_alias"),
    ],
)
def test_a_request_is_stale_only_if_its_meaning_has_changed(events, rollback, finish, replace):
    assert outcome("rollback", events) == rollback
    assert outcome("promote", events, submission_id="new_v1") == finish
    assert outcome("promote", events, submission_id="other_v1") == replace
