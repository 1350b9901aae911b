from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from seatrial_common.contract.feedback import MEAN_RATING
from seatrial_common.contract.names import SubmissionId
from seatrial_common.settings import GuardSettings, RootsSettings, ServiceSettings, Settings, SuitesSettings


class RetirementSettings(Settings):
    anchor: SubmissionId | None = None
    """A model whose rating is held fixed. Without one, the mean of all rated models is 1000."""
    anchor_rating: float = MEAN_RATING
    """That model's rating."""
    rating_floor: NonNegativeFloat = 950
    """A model that is confidently below it is retired. 0 turns the rule off."""
    keep_best: PositiveInt | None = None
    """A model is retired when this many deployed ones are confidently better."""
    retire_min_battles: NonNegativeInt = 100
    """Battles before which no rating retires a model. Chaiverse waits for 5000."""
    import_pause: NonNegativeFloat = 30
    """Battles that come sorted are taken for an import. No rating retires a model until it has paused for this long."""
    max_deployed: PositiveInt | None = None
    """Past this many deployed models, the lowest rated is retired, and among equals the oldest."""
    max_age: PositiveFloat | None = None
    """Seconds after its deployment at which a model is retired."""
    retire_dry_run: bool = False
    """Only log which models these rules would retire."""


class ManagerSettings(ServiceSettings, RootsSettings, SuitesSettings, GuardSettings, RetirementSettings):
    grace_period: NonNegativeFloat = 60
    """Seconds for which a deactivated model's service stays up, so that open conversations can end."""
    score_floor: float | None = Field(default=None, ge=0, le=1)
    """A model whose family-friendly score is lower becomes `inactive`."""
    require_score: bool = False
    """The mesh sends a model nothing until it has a score, and one of at least the floor."""
    allow_unmeasured: list[str] = Field(default=[])
    """JSON: the categories of harm that the judge need not see for the floor to be met."""
