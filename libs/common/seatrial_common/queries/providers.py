"""Reads the providers of hosted models: who may use each, and what it charges."""

from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.providers import Price, Provider
from seatrial_common.contract.submission import Submission
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.policy import read_policy
from seatrial_common.queries.submissions import members_of, read_submission


async def provider_of(bus: Bus, name: str | None) -> Provider | None:
    return (await read_policy(bus)).providers.get(name) if name else None


async def price_of(bus: Bus, submission_id: str) -> Price | None:
    """Return a hosted model's price for a token, or None if the submission is not one or is no longer offered."""
    submission = await read_submission(bus, submission_id)
    if isinstance(submission, Submission) and (provider := await provider_of(bus, submission.provider)):
        return provider.price_of(submission.model or "")
    return None


async def providers_behind(bus: Bus, submission_id: str) -> list[str]:
    """Return the provider of a hosted model, or those of a blend's hosted members."""
    members = await members_of(bus, submission_id)
    statuses = [await bus.get(StatusChanged, submission_id=member.submission_id) for member in members]
    return [status.provider for status in statuses if status and status.provider]


async def lists_developer(bus: Bus, name: str, developer: str | None) -> bool:
    provider = await provider_of(bus, name)
    return provider is not None and developer in provider.developers


async def require_listed(bus: Bus, submission_id: str, developer: str | None) -> None:
    """Raise unless every provider that may answer for a submission lists the developer."""
    for name in await providers_behind(bus, submission_id):
        if not await lists_developer(bus, name, developer):
            raise not_listed(name, developer)


def not_listed(provider: str, developer: str | None) -> SubmissionError:
    message = f"Only admins and the developers whom it lists may use the provider {provider}."
    return SubmissionError("provider_not_allowed", message, f"Ask an admin to add {developer} to its `developers`.")
