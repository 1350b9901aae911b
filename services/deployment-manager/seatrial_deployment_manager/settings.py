from pydantic import NonNegativeFloat

from seatrial_common.settings import RootsSettings, ServiceSettings


class ManagerSettings(ServiceSettings, RootsSettings):
    grace_period: NonNegativeFloat = 60
    """Seconds for which a deactivated model's service stays up, so that open conversations can end."""
