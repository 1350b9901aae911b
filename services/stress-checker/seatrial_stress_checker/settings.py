from pydantic import PositiveInt

from seatrial_common.settings import CheckSettings, ServiceSettings


class StressSettings(ServiceSettings, CheckSettings):
    stress_slots: PositiveInt = 4
    """The number of models that one stress-checker checks at once."""
