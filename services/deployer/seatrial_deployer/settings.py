"""The deployer's settings."""

from pydantic import PositiveFloat, PositiveInt

from seatrial_common.settings import ServiceSettings
from seatrial_runtimes.settings import RuntimeSettings


class DeployerSettings(ServiceSettings, RuntimeSettings):
    deploy_slots: PositiveInt = 2
    """Services that one deployer starts at once."""
    reconcile_interval: PositiveFloat = 3
    """Seconds between looks at each live service."""
