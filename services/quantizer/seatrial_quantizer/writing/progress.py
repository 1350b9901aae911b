"""Reports the progress of writing an artifact, in a few steps whatever the model's size."""

import time
from collections.abc import Sequence

from seatrial_common.process.reports import Step, StepSink
from seatrial_quantizer.preflight.plan import Entry

_STEPS = 10


class ProgressMeter:
    def __init__(self, verb: str, entries: Sequence[Entry], on_step: StepSink, phase: str = "transfer") -> None:
        self._phase = phase
        self._verb = verb
        self._on_step = on_step
        self._started = time.monotonic()
        self._bytes = sum(entry.stored.size for entry in entries)
        self._tensors = len(entries)
        self._done = self._ended = self._reported_step = 0
        if entries:
            self._report(None)

    def add(self, size: int, ended: int) -> None:
        """Count source bytes, and the tensors that they complete."""
        self._done += size
        self._ended += ended
        if (step := self._done * _STEPS // max(1, self._bytes)) > self._reported_step:
            self._reported_step = step
            self._report(round((time.monotonic() - self._started) * (self._bytes / self._done - 1), 1))

    def _report(self, seconds_left: float | None) -> None:
        amounts = f"{self._done / 1e6:,.0f} of {self._bytes / 1e6:,.0f} MB, {self._ended} of {self._tensors} tensors"
        left = f", about {seconds_left:.0f} s left" if seconds_left and seconds_left >= 1 else ""
        counts = {"done": self._done, "total": self._bytes, "tensors_done": self._ended, "tensors_total": self._tensors}
        message = f"{self._verb}: {amounts}{left}"
        self._on_step(Step(message=message, phase=self._phase, seconds_left=seconds_left, **counts))
