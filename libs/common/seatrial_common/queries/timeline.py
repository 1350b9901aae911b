"""Reads all of a submission's events from its first, and then those that are new at each call."""

from collections.abc import Sequence

from seatrial_common.contract.base import Event
from seatrial_common.contract.events import HealthChanged, LogLine, Outcome, Progress, Repeated, StatusChanged
from seatrial_common.contract.flow import Declaration
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.flow import current_flow, pinned_flow
from seatrial_common.queries.outcomes import rerun_takes

SubmissionEvent = StatusChanged | Outcome | Progress | LogLine | HealthChanged

KINDS: list[tuple[str, type[SubmissionEvent]]] = [
    ("status", StatusChanged),
    ("stage", Outcome),
    ("stage", Repeated),
    ("progress", Progress),
    ("log", LogLine),
    ("health", HealthChanged),  # A new kind goes last, so that an older cursor keeps its meaning.
]
"""Each kind of event, with its name in a stream of server-sent events."""
_STREAMS = {kind.STREAM for _, kind in KINDS}


class Timeline:
    def __init__(self, bus: Bus, submission_id: str, cursor: str = "") -> None:
        """Start after `cursor`, which `read_new` gave. With any other text, start from the first event."""
        self._bus = bus
        self._id = submission_id
        parts = cursor.split("-")
        resumes = len(parts) <= len(KINDS) and all(part.isdecimal() and len(part) < 19 for part in parts)
        self._seqs = [int(part) for part in parts] if resumes else []
        self._seqs += [0] * (len(KINDS) - len(self._seqs))
        self._ends: dict[str, int] = {}

    async def read_new(self) -> list[tuple[str, str, SubmissionEvent]]:
        """Return each new event with its name and its cursor. Statuses and outcomes come first, in stream order.

        Subjects are read one by one. What comes meanwhile is left for later, or it could take a cursor past an event
        that came to a subject already read.
        """
        ends = {stream: await self._bus.end_of(stream) for stream in _STREAMS}
        grown = dict(ends.items() - self._ends.items())
        runs = await self._stages_by_run() if grown else {}
        found = [
            (stored.event.STREAM != Event.STREAM, stored.event.STREAM, stored.seq, index, stored.event)
            for index, (_, kind) in enumerate(KINDS)
            if runs and kind.STREAM in grown
            for tokens in await self._subjects(kind, runs)
            async for stored in self._bus.history(kind, after=self._seqs[index], submission_id=self._id, **tokens)
            if stored.seq <= grown[kind.STREAM]
        ]
        self._ends = ends
        new_events = []
        for *_, seq, index, event in sorted(found, key=lambda each: each[:3]):
            self._seqs[index] = seq
            new_events.append((KINDS[index][0], "-".join(map(str, self._seqs)), event))
        return new_events

    async def _stages_by_run(self) -> dict[int, Sequence[Declaration]]:
        current = (await current_flow(self._bus)).by_name
        return {
            stored.event.run: list(((await pinned_flow(self._bus, stored.event)).by_name | current).values())
            async for stored in self._bus.history(StatusChanged, submission_id=self._id)
        }

    async def _subjects(self, kind: type[Event], runs: dict[int, Sequence[Declaration]]) -> list[dict[str, object]]:
        """List the tokens of each subject of that kind for the submission, since a wildcard scans the stream."""
        if kind in (StatusChanged, LogLine):
            return [{}]
        if kind is HealthChanged:
            return [{"run": run} for run in runs]
        if kind is Repeated:
            return [
                {"run": run, "stage": stage.name, "take": take}
                for run, stages in runs.items()
                for stage in stages
                if stage.repeatable
                for take in await rerun_takes(self._bus, submission_id=self._id, run=run, stage=stage.name)
            ]
        return [{"run": run, "stage": stage.name} for run, stages in runs.items() for stage in stages]
