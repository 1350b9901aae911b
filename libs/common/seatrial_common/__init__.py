"""What every service shares: the contract, messaging, stages, views, storage and telemetry."""

from seatrial_common import _deprecated

_deprecated.install()
