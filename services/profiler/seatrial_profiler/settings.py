from pydantic import PositiveInt

from seatrial_common.settings import ServiceSettings
from seatrial_runtimes.settings import RuntimeSettings


class ProfilerSettings(ServiceSettings, RuntimeSettings):
    profile_slots: PositiveInt = 1
    """The number of models that one profiler measures at once."""
