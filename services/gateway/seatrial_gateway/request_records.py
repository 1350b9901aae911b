"""Gives every inference request an id and a row in the request log, however it ends."""

from collections.abc import Collection
from time import monotonic

from aiohttp import web

from seatrial_common.contract.api import USER_HEADER
from seatrial_gateway.mesh.log_entry import LOG_ENTRY, LogEntry
from seatrial_gateway.routing import Gateway
from seatrial_log.transit import DROPPED

_KEYLESS_PER_SECOND = 10
"""Anyone can send requests without a key, so their records must not be able to fill the log."""


class RequestRecords:
    def __init__(self, gateway: Gateway, routes: Collection[str]) -> None:
        """`routes` are the paths of the inference operations."""
        self._gateway = gateway
        self._routes = routes
        self._second = self._keyless = 0

    def begin(self, request: web.Request, route: str) -> LogEntry | None:
        """Start an entry, if this is an inference request."""
        if request.method != "POST" or route not in self._routes:
            return None
        entry = LogEntry(route, request.headers.get(USER_HEADER) or None, name=request.match_info.get("id"))
        request[LOG_ENTRY] = entry
        return entry

    def publish(self, entry: LogEntry) -> None:
        """Queue the entry's rows. This never waits."""
        if not entry.has_key:
            entry.user = None  # A stranger must not add to a user's records.
            if not self._has_room_for_keyless():
                DROPPED.labels("keyless_flood").inc()
                return
        for row in entry.rows(is_alias=entry.name in self._gateway.view.aliases):
            self._gateway.records.add(row)
        entry.call = None  # It refers to the HTTP request, and that cycle would keep the body until a collection.

    def _has_room_for_keyless(self) -> bool:
        if (second := int(monotonic())) != self._second:
            self._second, self._keyless = second, 0
        self._keyless += 1
        return self._keyless <= _KEYLESS_PER_SECOND
