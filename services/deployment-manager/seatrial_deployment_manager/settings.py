from pydantic import Field, NonNegativeFloat

from seatrial_common.settings import RootsSettings, ServiceSettings


class ManagerSettings(ServiceSettings, RootsSettings):
    grace_period: NonNegativeFloat = 60
    """Seconds for which a deactivated model's service stays up, so that open conversations can end."""
    score_floor: float | None = Field(default=None, ge=0, le=1)
    """A model whose family-friendly score is lower becomes `inactive`."""
    require_score: bool = False
    """The mesh sends a model nothing until it has a score, and one of at least the floor."""
