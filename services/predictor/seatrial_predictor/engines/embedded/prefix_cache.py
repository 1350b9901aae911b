"""The keys and values of recent prompts, for the next turns of their conversations."""

from itertools import compress, count
from operator import ne

from torch import Tensor

_MOST = 256
_CUE_TOKENS = 8
"""A turn's prompt begins with the one before it, but for about this much of its end."""


class PrefixCache:
    """Tokens are the last dimension but one. Of the tenant that holds the most, the least recently used goes first."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._kept: dict[str, dict[tuple[int, ...], Tensor]] = {}

    def restore(self, prompt: list[int], target: Tensor, tenant: str = "") -> int:
        """Copies the longest beginning of the prompt that this tenant has had, and returns its length."""
        own = self._kept.get(tenant, {})
        shared, known = max(((_shared(prompt, each), each) for each in own), default=(0, ()))
        if shared:
            own[known] = own.pop(known)
            target[..., :shared, :] = own[known][..., :shared, :]
        return shared

    def keep(self, prompt: list[int], cache: Tensor, tenant: str = "") -> None:
        """It holds on to the request's own buffer, since a copy would delay the first token."""
        if (room := self._budget - _bytes(cache)) < 0:
            return
        before = self._kept.get(tenant, {}).items()
        self._kept[tenant] = {old: kept for old, kept in before if _shared(prompt, old) < len(old) - _CUE_TOKENS}
        held = {name: sum(map(_bytes, own.values())) for name, own in self._kept.items()}
        while sum(map(len, self._kept.values())) >= _MOST or sum(held.values()) > room:
            largest = max(held, key=held.__getitem__)
            held[largest] -= _bytes(self._kept[largest].pop(next(iter(self._kept[largest]))))
        self._kept[tenant][tuple(prompt)] = cache

    def forget(self, tenant: str) -> None:
        self._kept.pop(tenant, None)


def _bytes(cache: Tensor) -> int:
    return cache.untyped_storage().nbytes()


def _shared(prompt: list[int], known: tuple[int, ...]) -> int:
    return next(compress(count(), map(ne, prompt, known)), min(len(prompt), len(known)))
