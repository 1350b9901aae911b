"""Chooses and configures the runtime."""

from seatrial_common.settings import Settings


class RuntimeSettings(Settings):
    local_host: str = "127.0.0.1"
    """The address on which the local runtime's predictors listen and are reached."""
