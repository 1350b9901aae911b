"""Caches the candidates that ranked below the best, for a user who asks for another reply."""

import hashlib

from seatrial_common.contract.predict import PredictRequest, PredictResponse


class RunnerUpCache:
    """Holds at most `limit` replies, and evicts those of the oldest conversation first."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._count = 0
        self._kept: dict[bytes, list[PredictResponse]] = {}

    def take(self, request: PredictRequest) -> PredictResponse | None:
        """Remove and return the best reply that is cached for this request, if there is one."""
        if not self._applies(request) or (key := _key(request)) not in self._kept:
            return None
        return self._pop(key, 0)

    def keep(self, request: PredictRequest, responses: list[PredictResponse]) -> None:
        """Cache a request's runners-up, which are given best first."""
        if responses and self._applies(request) and (key := _key(request)) not in self._kept:
            self._kept[key] = responses
            self._count += len(responses)
            while self._count > self._limit:
                self._pop(next(iter(self._kept)), -1)

    def _applies(self, request: PredictRequest) -> bool:
        return self._limit > 0 and not request.no_cache and request.seed is None

    def _pop(self, key: bytes, index: int) -> PredictResponse:
        response = self._kept[key].pop(index)
        self._count -= 1
        if not self._kept[key]:
            del self._kept[key]
        return response


def _key(request: PredictRequest) -> bytes:
    return hashlib.sha256(request.model_dump_json(exclude_unset=True, exclude={"submission_id"}).encode()).digest()
