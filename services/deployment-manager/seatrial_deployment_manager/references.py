"""Checks what a new submission refers to: a hosted model's provider, or a blend's members."""

from seatrial_common.contract.blends import BlendCreated
from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.status import Status
from seatrial_common.contract.submission import Created
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.policy import read_policy
from seatrial_common.queries.providers import not_listed, require_listed
from seatrial_common.queries.visibility import may_blend, private_members, visibility_of


async def check_provider(bus: Bus, created: Created) -> None:
    """Raise unless the submitter may use the provider and the model, and names no provider's key as a Hub token."""
    if not (created.provider or created.hf_token_secret):
        return
    providers = (await read_policy(bus)).providers
    if created.provider is None:
        if any(each.secret == created.hf_token_secret for each in providers.values()):
            raise InvalidInputError("hf_token_secret: that secret holds a provider's key")
        return
    is_admin = not created.is_from_a_developer
    usable = [name for name, each in providers.items() if is_admin or created.developer_uid in each.developers]
    if (provider := providers.get(created.provider)) is None:
        cause = f"should be one of {', '.join(usable)}" if usable else "the operator has listed none that you may use"
        raise InvalidInputError(f"provider: {cause}")
    if created.provider not in usable:
        raise not_listed(created.provider, created.developer_uid)
    if isinstance(provider.prices, dict) and provider.price_of(created.model or "") is None:
        raise InvalidInputError(f"model: should be one that has a price: {', '.join(provider.prices)}")


async def check_members(bus: Bus, blend: BlendCreated) -> None:
    """Raise unless every member of a blend is a deployed model that its developer may see."""
    faults = []
    for index, member in enumerate(blend.members):
        status = await bus.get(StatusChanged, submission_id=member.submission_id)
        if status and status.provider and blend.is_from_a_developer and await _is_shared(bus, blend, status):
            await require_listed(bus, member.submission_id, blend.developer_uid)
        if status is None or not await _may_see(bus, blend, status):
            state = "not one" if blend.is_from_a_developer else "not a submission"
        else:
            state = "a blend" if status.kind == "blend" else status.status
        if state is not Status.DEPLOYED:
            faults.append(f"members.{index}: should be a deployed model, and {member.submission_id} is {state}")
    if not faults and blend.visibility == "team" and (private := await private_members(bus, blend)):
        faults.append(f"visibility: should not be team while a member is private, as {private[0]} is")
    if faults:
        raise InvalidInputError("; ".join(faults))


async def _is_shared(bus: Bus, blend: BlendCreated, member: StatusChanged) -> bool:
    """Return whether the blend's developer knows of the member, and so may be told why it is refused."""
    return member.developer_uid == blend.developer_uid or await visibility_of(bus, member.submission_id) == "team"


async def _may_see(bus: Bus, blend: BlendCreated, member: StatusChanged) -> bool:
    if not blend.is_from_a_developer:
        return True
    return member.is_shown_to(blend.developer_uid) and await may_blend(bus, blend, member.submission_id)
