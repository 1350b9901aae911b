"""What each move makes of an alias. Nothing here does I/O."""

from seatrial_common.contract.aliases import Alias, Canary
from seatrial_common.contract.base import now
from seatrial_common.contract.events import Reason

_MOST_EARLIER = 10


def moved(alias: Alias, action: str, code: str, message: str, /, **changes: object) -> Alias:
    usual = {"action": action, "reason": Reason(code=code, message=message), "moved_by": None, "time": now()}
    return alias.model_copy(update=usual | {"revision": alias.revision + 1} | changes)


def pointed_at(alias: Alias, submission_id: str, code: str, message: str) -> Alias:
    history = [each for each in (alias.submission_id, alias.previous, *alias.earlier) if each and each != submission_id]
    return moved(alias, "promoted", code, message, submission_id=submission_id, canary=None, **_behind(history))


def with_canary(alias: Alias, canary: Canary, code: str, message: str) -> Alias:
    return moved(alias, "canary_advanced" if canary.step else "canary_began", code, message, canary=canary)


def rolled_back(alias: Alias, code: str, message: str) -> Alias:
    """It ends a canary, or else goes back one step. What it leaves is forgotten, so no rollback returns to that."""
    if alias.canary:
        return moved(alias, "rolled_back", code, message, canary=None)
    return moved(alias, "rolled_back", code, message, submission_id=alias.previous, **_behind(alias.earlier))


def removed(alias: Alias, code: str, message: str) -> Alias:
    return moved(alias, "removed", code, message, submission_id=None, canary=None, developer_uid=None, **_behind([]))


def _behind(history: list[str]) -> dict[str, object]:
    return {"previous": next(iter(history), None), "earlier": history[1 : 1 + _MOST_EARLIER]}
