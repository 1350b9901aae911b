"""The deployment manager's settings. The floors, the retirement rules and the webhooks win over the policy's."""

from pydantic import Field, NonNegativeFloat

from seatrial_common.contract.policy import Floors, RetirementRules
from seatrial_common.contract.webhooks import MAX_RECEIVERS, Receiver, ReceiverName
from seatrial_common.settings import GuardSettings, RootsSettings, ServiceSettings, SuitesSettings


class ManagerSettings(Floors, RetirementRules, ServiceSettings, RootsSettings, SuitesSettings, GuardSettings):
    model_config = ServiceSettings.model_config  # The policy's records have one of their own.

    grace_period: NonNegativeFloat = 60
    """The seconds for which a deactivated model's predictor keeps running, so that open conversations can end."""
    webhooks: dict[ReceiverName, Receiver] = Field(default={}, max_length=MAX_RECEIVERS)
    """The receivers of webhooks by name, as JSON. Each has a `url`, a `secret` and optionally `events`."""
