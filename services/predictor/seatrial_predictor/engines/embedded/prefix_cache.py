"""The keys and values of recent prompts, for the next turns of their conversations."""

from itertools import compress, count
from operator import ne

from torch import Tensor

_MOST = 256
_CUE_TOKENS = 8
"""A turn's prompt begins with the one before it, but for about this much of its end."""


class PrefixCache:
    """Tokens are the last dimension but one. The least recently used goes first."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._kept: dict[tuple[int, ...], Tensor] = {}

    def restore(self, prompt: list[int], target: Tensor) -> int:
        """Copies the longest known beginning of the prompt, and returns its length."""
        shared, known = max(((_shared(prompt, each), each) for each in self._kept), default=(0, ()))
        if shared:
            self._kept[known] = self._kept.pop(known)
            target[..., :shared, :] = self._kept[known][..., :shared, :]
        return shared

    def keep(self, prompt: list[int], cache: Tensor) -> None:
        """It holds on to the request's own buffer, since a copy would delay the first token."""
        if (room := self._budget - _bytes(cache)) < 0:
            return
        self._kept = {old: kept for old, kept in self._kept.items() if _shared(prompt, old) < len(old) - _CUE_TOKENS}
        while len(self._kept) >= _MOST or sum(map(_bytes, self._kept.values())) > room:
            del self._kept[next(iter(self._kept))]
        self._kept[tuple(prompt)] = cache


def _bytes(cache: Tensor) -> int:
    return cache.untyped_storage().nbytes()


def _shared(prompt: list[int], known: tuple[int, ...]) -> int:
    return next(compress(count(), map(ne, prompt, known)), min(len(prompt), len(known)))
