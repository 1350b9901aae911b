"""The deployer's settings."""

from pydantic import PositiveFloat, PositiveInt

from seatrial_common.settings import ServiceSettings
from seatrial_runtimes.settings import RuntimeSettings


class DeployerSettings(ServiceSettings, RuntimeSettings):
    deploy_slots: PositiveInt = 2
    """Services that one deployer starts at once."""
    teardown_slots: PositiveInt = 4
    """Services that one deployer removes at once."""
    reconcile_interval: PositiveFloat = 3
    """Seconds between looks at each live service."""
    sweep_interval: PositiveFloat = 60
    """Seconds between sweeps for workloads and uploaded tokens that nobody owns."""
    usage_interval: PositiveFloat = 15
    """Seconds between the looks at the servers from which their GPU hours and cost are summed."""
