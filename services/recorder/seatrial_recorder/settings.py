from seatrial_common.settings import ServiceSettings, StoreSettings


class RecorderSettings(ServiceSettings, StoreSettings):
    """The recorder has no settings of its own."""
