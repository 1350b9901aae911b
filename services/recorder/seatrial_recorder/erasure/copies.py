"""Erases the evaluation cases that were exported from a user's requests. They are in suites, reports and saved work.

An exported case has its request's id as its own, and that is how its copies are found.
"""

import re
from contextlib import aclosing
from datetime import timedelta

from pydantic_core import to_json

from seatrial_common.contract.feedback_log import request_id_in
from seatrial_common.contract.request_log import REQUEST_ID_PATTERN, time_of_request
from seatrial_common.contract.suites import EvaluateResult
from seatrial_common.errors import FinalError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.tail import tail
from seatrial_common.records.saved_work import SavedResult
from seatrial_common.storage.store import Store
from seatrial_recorder.feedback.mover import delete_message

_CLOCK_SKEW = timedelta(hours=1)
_SAVED_CASE_ID = re.compile(rb'"id":"((?:[^"\\]|\\.)*)"')


class Copies:
    """Finds and removes the cases that were exported from some requests. The methods that are not async block."""

    def __init__(self, store: Store, request_ids: set[str]) -> None:
        self._store = store
        self._ids = request_ids

    def find(self, prefix: str) -> list[str]:
        """Return the objects under a prefix that name one of the requests."""
        if not (times := [time for each in self._ids if (time := time_of_request(each))]):
            return []
        since = min(times) - _CLOCK_SKEW
        recent = [each.uri for each in self._store.objects(self._store.uri(prefix)) if each.time >= since]
        return [uri for uri in recent if self._is_named_in(self._store.get(uri) or b"")]

    def rewrite_suite(self, uri: str) -> None:
        """Store a suite without the requests' cases. It becomes JSON, which is read under any file's name."""
        from seatrial_evals.suites import parse_suite  # Few erasures need it.

        try:
            suite = parse_suite(self._store.get(uri) or b"", uri)
        except FinalError:  # No evaluation can use it either.
            self._store.delete(uri)
            return
        kept = [case for case in suite.cases if request_id_in(case.id) not in self._ids]
        cases = suite.model_copy(update={"cases": kept}).model_dump(mode="json", exclude_defaults=True)
        self._store.put(uri, to_json({"cases": [], **cases}))

    def rewrite_report(self, uri: str) -> bool:
        """Store a report without the texts of the requests' cases, and return whether it had any. Its scores stay."""
        report = EvaluateResult.model_validate_json(self._store.get(uri) or b"{}")
        suites = {}
        for name, suite in report.suites.items():
            failures = [it.without_text("erased") if request_id_in(it.id) in self._ids else it for it in suite.failures]
            suites[name] = suite.model_copy(update={"failures": failures})
        if changed := suites != report.suites:
            self._store.put(uri, report.model_copy(update={"suites": suites}).model_dump_json(indent=2).encode())
        return changed

    async def delete_saved_cases(self, bus: Bus) -> None:
        """Delete the answers that evaluations have saved for the requests' cases."""
        if not self._ids:
            return
        end = await bus.end_of(SavedResult.STREAM)
        async with aclosing(tail(bus, SavedResult.STREAM, None, 0)) as batches:
            async for batch in batches:
                for entry in batch.entries:
                    if self._is_named_in(b" ".join(_SAVED_CASE_ID.findall(entry.data))):
                        await delete_message(bus, SavedResult.STREAM, entry.seq)
                if batch.caught_up or (batch.entries and batch.entries[-1].seq >= end):
                    return

    def _is_named_in(self, data: bytes) -> bool:
        """Return whether the data has one of the ids. Null bytes are dropped, so that UTF-16 matches too."""
        found = re.findall(REQUEST_ID_PATTERN.encode(), data.replace(b"\0", b""))
        return any(each.decode() in self._ids for each in found)
