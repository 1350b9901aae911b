"""Hugging Face classifiers, in a process of their own that may die, and that gives its memory back."""

import asyncio
import sys
from asyncio.subprocess import PIPE, STDOUT, Process
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from pydantic import Field
from pydantic_core import to_json

from seatrial_common.contract.base import Record
from seatrial_common.process.reports import Transcript
from seatrial_scorer.judges.labelled import Example
from seatrial_scorer.judges.port import Turn, Verdict


class Member(Record):
    repo: str
    revision: str | None = None
    labels: dict[str, str] = Field(default={})
    """The category of each label that means unsafe. Empty means all."""
    threshold: float = 0.5
    thresholds: dict[str, float] = Field(default={})
    examples: list[Example] = Field(default=[])
    """An operator's, for our own judge."""


class Panel(Record):
    """A reply is flagged if any member flags it."""

    members: list[Member]


class _Classifiers:
    def __init__(self, process: Process) -> None:
        self._process = process
        self.version = ""

    async def judge(self, turns: Sequence[Turn]) -> list[Verdict]:
        return [Verdict.model_validate(each) for each in (await self.ask([turn.reply for turn in turns]))["verdicts"]]

    async def ask(self, question: object) -> dict[str, Any]:
        assert self._process.stdin
        assert self._process.stdout
        with suppress(ConnectionError):  # Its last words say why.
            self._process.stdin.write(to_json(question) + b"\n")
            await self._process.stdin.drain()
        said = Transcript()
        while said.result is None:
            if not (line := await self._process.stdout.readline()):
                raise said.error("The judge")
            said.read(line.decode(errors="replace"))
        return said.result


@asynccontextmanager
async def open_panel(panel: Panel) -> AsyncIterator[_Classifiers]:
    command = (sys.executable, "-P", "-m", "seatrial_scorer.judges.classify")
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=STDOUT, limit=2**24)
    try:
        judge = _Classifiers(process)
        judge.version = (await judge.ask(panel))["version"]
        yield judge
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
