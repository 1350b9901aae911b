"""Reads whether a submission is private, and which members a blend may use."""

from seatrial_common.contract.blends import Blend, BlendCreated, Member
from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.visibility import Visibility, VisibilityChanged
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.providers import lists_developer, require_listed
from seatrial_common.queries.submissions import read_submission
from seatrial_common.records.artifacts import SourceCheck


async def visibility_of(bus: Bus, submission_id: str) -> Visibility:
    """Return what the owner chose last, or else the default.

    By default a model is private until its weights are known to be public. A blend is private while it uses a private
    member, whatever was chosen.
    """
    submission = await read_submission(bus, submission_id)
    change = await bus.get(VisibilityChanged, submission_id=submission_id)
    chosen = change.visibility if change else submission.visibility if submission else None
    if isinstance(submission, Blend):
        return "private" if await private_members(bus, submission) else chosen or "team"
    if chosen:
        return chosen
    source = await bus.get(SourceCheck, submission_id=submission_id)
    return "team" if source and source.public else "private"


async def require_open_to_mover(bus: Bus, submission_id: str, mover: str | None) -> None:
    """Refuse to send an alias that a developer may move back to another developer's private submission.

    A hosted model is refused too, unless its provider lists that developer.
    """
    if mover:
        await require_listed(bus, submission_id, mover)
    submission = await read_submission(bus, submission_id) if mover else None
    is_anothers = submission and submission.is_from_a_developer and submission.developer_uid != mover
    if is_anothers and await visibility_of(bus, submission_id) == "private":
        message = "What the alias pointed to before is private to another developer."
        raise SubmissionError("private_model", message, "Ask its owner to share it, or an admin to move the alias.")


async def may_blend(bus: Bus, blend: Blend | BlendCreated, model_id: str) -> bool:
    """Return whether a blend may use a model: the blend is an admin's or its owner's, or the model is the team's.

    A hosted model's provider must also list a developer who blends it.
    """
    if not blend.is_from_a_developer:
        return True
    status = await bus.get(StatusChanged, submission_id=model_id)
    if status is None or (status.provider and not await lists_developer(bus, status.provider, blend.developer_uid)):
        return False
    return status.developer_uid == blend.developer_uid or await visibility_of(bus, model_id) == "team"


async def usable_members(bus: Bus, submission_id: str) -> list[Member]:
    """Return the models that may answer for this id now. A blend loses a member that another has made private."""
    submission = await read_submission(bus, submission_id)
    if isinstance(submission, Blend):
        return [each for each in submission.members if await may_blend(bus, submission, each.submission_id)]
    return [Member(submission_id=submission_id)]


async def private_members(bus: Bus, blend: Blend | BlendCreated) -> list[str]:
    """Return the private models that a blend may use."""
    ids = [member.submission_id for member in blend.members]
    return [each for each in ids if await visibility_of(bus, each) == "private" and await may_blend(bus, blend, each)]
