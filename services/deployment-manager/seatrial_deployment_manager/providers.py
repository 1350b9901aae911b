"""Holds submissions to the operator's providers: as they arrive, and for as long as they are deployed."""

import asyncio

from seatrial_common.contract.events import Health, Reason
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.submission import Created
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.health import health_of, publish_health
from seatrial_common.queries.live import LiveSubmissions
from seatrial_common.queries.policy import read_policy
from seatrial_common.queries.providers import not_listed, price_of

_POLL_SECONDS = 2
_REMOVED = Reason(
    code="provider_removed",
    message="The operator no longer offers its provider or its model.",
    remedy="List it in the policy's providers again, or deactivate the submission.",
)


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


async def keep_hosted_health(bus: Bus, live: LiveSubmissions) -> None:
    """Publish that a hosted model is unhealthy while the policy does not offer it."""
    while True:
        for status in [each for each in live.deployed if each.provider]:
            if await price_of(bus, status.submission_id) is None:
                await publish_health(bus, status.submission_id, status.run, Health.UNHEALTHY, _REMOVED)
            elif (before := await health_of(bus, status)) and before.reason == _REMOVED:
                await publish_health(bus, status.submission_id, status.run, Health.HEALTHY)
        await asyncio.sleep(_POLL_SECONDS)
