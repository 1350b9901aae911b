"""What the quantizer is asked to make."""

from pathlib import Path

from seatrial_common.contract.base import Record
from seatrial_common.contract.submission import Profile


class Order(Record):
    source: str
    revision: str | None = None
    destination: str
    """A folder or an `s3://` prefix that holds nothing yet."""
    profile: Profile
    group_size: int | None = None
    reward_repo: str | None = None
    """Pinned beside the model, so that every replica ranks with the same commit."""
    roots: list[Path] | None = None
    """The folders that may be read. None allows any."""
    shard_bytes: int = 2**31
    """Source bytes that go into one shard."""
