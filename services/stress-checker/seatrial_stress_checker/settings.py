from pydantic import PositiveInt

from seatrial_common.settings import ServiceSettings


class StressSettings(ServiceSettings):
    stress_slots: PositiveInt = 4
    """Services that one stress-checker checks at once."""
