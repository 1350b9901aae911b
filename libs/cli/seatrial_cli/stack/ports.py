"""`ports.json`: the ports that a home had, so that its addresses last across restarts."""

from contextlib import suppress
from pathlib import Path

from pydantic import Field, ValidationError

from seatrial_common.contract.base import Record
from seatrial_runtimes.local.files import write_private

_FILE = "ports.json"


class Ports(Record):
    """The ports that the stack tries first. If one is taken, a free port is used instead."""

    nats: int = Field(default=4222, ge=1, le=65535)
    s3: int = Field(default=3900, ge=1, le=65535)
    jaeger: int = Field(default=16686, ge=1, le=65535)
    gateway: int = Field(default=8000, ge=1, le=65535)

    @classmethod
    def of(cls, home: Path) -> "Ports":
        """Return the ports that a home used last, or the defaults."""
        with suppress(FileNotFoundError, ValidationError):
            return cls.model_validate_json((home / _FILE).read_bytes())
        return cls()

    def save(self, home: Path) -> None:
        write_private(home / _FILE, self.model_dump_json(indent=2) + "\n")
