"""Pure functions that return an alias's next revision, one for each kind of move."""

from seatrial_common.contract.aliases import PREVIOUS, Alias, Canary
from seatrial_common.contract.base import now
from seatrial_common.contract.events import Reason
from seatrial_common.contract.recording import Recording

_MAX_EARLIER = 10


def next_revision(alias: Alias, action: str, code: str, message: str, /, **changes: object) -> Alias:
    common = {"action": action, "reason": Reason(code=code, message=message), "moved_by": None, "time": now()}
    return alias.model_copy(update=common | {"revision": alias.revision + 1} | changes)


def point_at(alias: Alias, submission_id: str, code: str, message: str) -> Alias:
    """Give a submission all of the alias's traffic, and remember the incumbent for a rollback."""
    history = [each for each in (alias.submission_id, alias.previous, *alias.earlier) if each and each != submission_id]
    changes = {"submission_id": submission_id, "canary": None, "degraded": False, **_history_fields(history)}
    return next_revision(alias, "promoted", code, message, **changes)


def set_canary(alias: Alias, canary: Canary, code: str, message: str) -> Alias:
    return next_revision(alias, "canary_advanced" if canary.step else "canary_began", code, message, canary=canary)


def roll_back(alias: Alias, code: str, message: str) -> Alias:
    """End the canary, or else return to the previous submission. No later rollback returns to the one it leaves."""
    if alias.canary:
        return next_revision(alias, "rolled_back", code, message, canary=None)
    changes = {"submission_id": alias.previous, "degraded": False, **_history_fields(alias.earlier)}
    return next_revision(alias, "rolled_back", code, message, **changes)


def remove(alias: Alias, code: str, message: str) -> Alias:
    changes = {"submission_id": None, "canary": None, "developer_uid": None, **_history_fields([])}
    changes |= {"record": Recording(content=False), "readers": []}
    return next_revision(alias, "removed", code, message, fallbacks=[PREVIOUS], barred={}, degraded=False, **changes)


def with_settings(before: Alias, after: Alias | None, action: str, message: str, /, **changes: object) -> Alias:
    """Add a change of settings to the revision that a request has made so far, or make it a revision of its own."""
    if after is None:
        return next_revision(before, action, "promotion_requested", message, **changes)
    reason = after.reason.model_copy(update={"message": f"{after.reason.message} {message}"})
    return after.model_copy(update=changes | {"reason": reason})


def report(alias: Alias, action: str, code: str, message: str, /, **changes: object) -> Alias:
    """Record what has happened to an alias's models. The revision stays, so that no one's move is refused as stale."""
    return next_revision(alias, action, code, message, revision=alias.revision, **changes)


def _history_fields(history: list[str]) -> dict[str, object]:
    """Split the submissions that an alias pointed to, newest first, into its `previous` and `earlier` fields."""
    return {"previous": next(iter(history), None), "earlier": history[1 : 1 + _MAX_EARLIER]}
