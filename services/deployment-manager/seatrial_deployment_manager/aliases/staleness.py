"""Decides whether a request that names an older revision of an alias still means what its sender meant.

Nothing here does I/O.
"""

from seatrial_common.contract.aliases import Alias, AliasRequested, PromotionRequested
from seatrial_common.errors import SubmissionError

_PROGRESS = ("canary_advanced", "degraded", "recovered", "fallbacks_checked")
_SETTINGS = ("reassigned", "fallbacks_set", "recording_set")
_CANARY_PASSED = ["canary_passed"]
_CANARY_FAILED = (["canary_worse"], ["canary_left"])


def is_still_wanted(action: str, request: AliasRequested, alias: Alias, since: list[Alias]) -> bool:
    """Return whether to apply a request, given the alias's events since the revision that it names.

    Return False if a canary has already done by itself what the request asks for. Raise if the request is stale.
    """
    if request.revision == 0 and alias.submission_id is None:
        return True
    # A rollback is urgent, and a change of settings does not alter what it does.
    harmless = (*_PROGRESS, *_SETTINGS) if action == "rollback" else _PROGRESS
    changes = [event for event in since if event.action not in harmless]
    if since and not changes:
        return True
    codes = [event.reason.code for event in changes]
    if action == "rollback" and codes in _CANARY_FAILED:
        return False  # Otherwise it would go on to leave the incumbent too.
    is_for_the_candidate = isinstance(request, PromotionRequested) and request.submission_id == alias.submission_id
    if codes == _CANARY_PASSED and (action == "rollback" or is_for_the_candidate):
        return True
    last = changes[-1] if changes else alias
    who = f"{last.moved_by} changed it: " if last.moved_by else ""
    message = f"{alias.name} has moved since, and is at revision {alias.revision}. {who}{last.reason.message}"
    raise SubmissionError("stale_alias", message, "Look at it again.")
