from pydantic import PositiveInt

from seatrial_common.settings import RootsSettings, ServiceSettings
from seatrial_runtimes.settings import RuntimeSettings


class QuantizerSettings(ServiceSettings, RootsSettings, RuntimeSettings):
    quantize_slots: PositiveInt = 2
    """Jobs that one quantizer runs at once."""
