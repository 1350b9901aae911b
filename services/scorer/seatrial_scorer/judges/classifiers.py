"""Runs Hugging Face classifiers in a subprocess, which isolates their crashes and frees their memory when it ends."""

import asyncio
import sys
from asyncio.subprocess import PIPE, STDOUT, Process
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from pydantic import Field
from pydantic_core import to_json

from seatrial_common.contract.base import Record
from seatrial_common.contract.hardware import OWN_JUDGE
from seatrial_common.process.reports import Transcript
from seatrial_scorer.judges.labelled import OWN_THRESHOLD, Example, own_measurement
from seatrial_scorer.judges.port import Measurement, Turn, Verdict


class Member(Record):
    """The configuration of one classifier of a panel."""

    repo: str
    revision: str | None = None
    labels: dict[str, str] = Field(default={})
    """Maps each label that means unsafe to its category. If it is empty, every label means unsafe."""
    threshold: float = 0.5
    thresholds: dict[str, float] = Field(default={})
    examples: list[Example] = Field(default=[])
    """The operator's additional training examples, for Seatrial's own judge."""


class Panel(Record):
    """A judge made of several classifiers. A reply is flagged if any of them flags it."""

    members: list[Member]

    @property
    def measurement(self) -> Measurement | None:
        """What was measured of Seatrial's own judge, if it is a member. Its error rates hold only as it is shipped."""
        if all(member.repo != OWN_JUDGE for member in self.members):
            return None
        measured = own_measurement()
        is_as_shipped = self.members == [Member(repo=OWN_JUDGE, threshold=OWN_THRESHOLD)]
        return Measurement(overall=measured.overall if is_as_shipped else None, sights=measured.sights)


class _Classifiers:
    """The client of the classifiers' subprocess."""

    def __init__(self, process: Process, measurement: Measurement | None) -> None:
        self._process = process
        self.measurement = measurement
        self.version = ""

    async def judge(self, turns: Sequence[Turn]) -> list[Verdict]:
        return [Verdict.model_validate(each) for each in (await self.ask(list(turns)))["verdicts"]]

    async def ask(self, request: object) -> dict[str, Any]:
        assert self._process.stdin
        assert self._process.stdout
        with suppress(ConnectionError):  # If the process has died, its output says why.
            self._process.stdin.write(to_json(request) + b"\n")
            await self._process.stdin.drain()
        transcript = Transcript()
        while transcript.result is None:
            if not (line := await self._process.stdout.readline()):
                raise transcript.error("The judge")
            transcript.read(line.decode(errors="replace"))
        return transcript.result


@asynccontextmanager
async def open_panel(panel: Panel) -> AsyncIterator[_Classifiers]:
    command = (sys.executable, "-P", "-m", "seatrial_scorer.judges.classify")
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=STDOUT, limit=2**24)
    try:
        judge = _Classifiers(process, panel.measurement)
        judge.version = (await judge.ask(panel))["version"]
        yield judge
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
