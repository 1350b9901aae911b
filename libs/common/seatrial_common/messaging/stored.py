"""An event together with its place in a stream."""

from dataclasses import dataclass
from typing import Generic

from seatrial_common.contract.base import E


@dataclass(frozen=True)
class Stored(Generic[E]):
    event: E
    seq: int
    headers: dict[str, str]
