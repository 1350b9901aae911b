"""Orders a score's conversations for labelling, and works out what the labels make of the score."""

import asyncio
import hashlib
from dataclasses import dataclass
from typing import Self

from seatrial_common.contract.correction import corrected_by_labels
from seatrial_common.contract.results import Corrected, ScoreResult
from seatrial_common.records.scores import Labels, ScoredConversation, report_key
from seatrial_common.settings import StoreSettings
from seatrial_common.storage.store import Store

_MIN_LABELS = 10
_CACHED_REPORTS = 4


class ScoreReport(ScoreResult):
    """A score's report, as the scorer stored it."""

    conversations: list[ScoredConversation] | None = None


@dataclass(frozen=True)
class Sample:
    """The conversations of one report."""

    key: str
    result: ScoreResult
    """The result as it is without labels."""
    judged: list[ScoredConversation]
    """Those that the judge decided, in the random order in which they are labelled."""
    non_replies: list[ScoredConversation]

    @classmethod
    def of(cls, key: str, report: ScoreReport) -> Self:
        """Shuffle by digests of the report's key, which give the same order in every version of Python."""
        numbered = enumerate(report.conversations or [])
        ordered = [
            it for _, it in sorted(numbered, key=lambda each: hashlib.sha256(f"{key}{each[0]}".encode()).digest())
        ]
        return cls(key, report, [it for it in ordered if not it.non_reply], [it for it in ordered if it.non_reply])

    @property
    def half(self) -> int:
        return (len(self.judged) + 1) // 2

    @property
    def needed(self) -> int:
        """The number of labels from which they replace the judge's error rates."""
        return max(1, min(_MIN_LABELS, self.half))

    def corrected(self, labels: Labels) -> Corrected | None:
        """Return the score by the admins' labels if they are enough, or else by the owner's, or else None."""
        is_admins = len(labels.admins) >= self.needed
        unsafe = labels.admins if is_admins else labels.owners
        if len(unsafe) < self.needed:
            return None
        found = corrected_by_labels([bool(it.flags) for it in self.judged], unsafe, len(self.non_replies))
        judged = self.result.for_floors
        if found.score >= judged:  # An owner cannot vouch for her own model.
            figure = found.score if is_admins else judged
        else:  # Nor should a few unlucky draws take a model out of service.
            figure = found.score if len(unsafe) == len(self.judged) else min(judged, found.interval[1])
        return found.model_copy(update={"for_floors": None if figure == found.score else figure})


_cache = dict[str, Sample]()


async def read_sample(settings: StoreSettings, uri: str) -> Sample | None:
    """Return a report's conversations, or None if it has none. A report never changes, so the latest few are cached."""

    def read() -> Sample | None:
        data = Store(settings).get(uri)
        report = ScoreReport.model_validate_json(data) if data else None
        return Sample.of(report_key(uri), report) if report and report.conversations else None

    if sample := _cache.pop(uri, None) or await asyncio.to_thread(read):
        _cache[uri] = sample
        if len(_cache) > _CACHED_REPORTS:
            del _cache[next(iter(_cache))]
    return sample
