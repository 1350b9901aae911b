"""The deployer's settings."""

from pydantic import PositiveFloat, PositiveInt

from seatrial_common.settings import ServiceSettings
from seatrial_runtimes.settings import RuntimeSettings


class DeployerSettings(ServiceSettings, RuntimeSettings):
    deploy_slots: PositiveInt = 2
    """The number of models that one deployer deploys at once."""
    reconcile_interval: PositiveFloat = 3
    """The seconds between the deployer's checks of each server."""
