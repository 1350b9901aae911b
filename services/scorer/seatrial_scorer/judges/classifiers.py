"""Runs Hugging Face classifiers in a subprocess, which isolates their crashes and frees their memory when it ends."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE, STDOUT, Process
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from pydantic_core import to_json

from seatrial_common.process.reports import Transcript
from seatrial_common.process.threads import LOW_SPIN_ENV
from seatrial_common.stages.cores import StepRunner, run_at_once
from seatrial_scorer.judges.panel import Panel
from seatrial_scorer.judges.port import Measurement, Turn, Verdict


class _Classifiers:
    """The client of the classifiers' subprocess, which starts with the first request.

    A request that is cancelled pauses the process. If the same request is made again, its work goes on from there.
    """

    def __init__(self, measurement: Measurement | None) -> None:
        self.measurement = measurement
        self.version = ""
        self._process: Process | None = None
        self._unanswered: bytes | None = None

    async def judge(self, turns: Sequence[Turn]) -> list[Verdict]:
        return [Verdict.model_validate(each) for each in (await self.ask(list(turns)))["verdicts"]]

    async def ask(self, request: object) -> dict[str, Any]:
        line = to_json(request) + b"\n"
        process = self._process = self._process or await _start_process()
        assert process.stdin
        self._signal(signal.SIGCONT)
        try:
            if self._unanswered not in (None, line):
                await self._read_answer(process)
            if self._unanswered is None:
                self._unanswered = line
                process.stdin.write(line)  # If the process has died, its output says why.
            return await self._read_answer(process)
        except asyncio.CancelledError:
            self._signal(signal.SIGSTOP)
            raise

    async def close(self) -> None:
        if self._process:
            self._signal(signal.SIGKILL)
            await self._process.wait()

    async def _read_answer(self, process: Process) -> dict[str, Any]:
        assert process.stdout
        transcript = Transcript()
        while transcript.result is None:
            if not (line := await process.stdout.readline()):
                raise transcript.error("The judge")
            transcript.read(line.decode(errors="replace"))
        self._unanswered = None
        return transcript.result

    def _signal(self, number: signal.Signals) -> None:
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):  # `send_signal` would poll, and so race with asyncio to reap it.
                os.kill(self._process.pid, number)


async def _start_process() -> Process:
    command = (sys.executable, "-P", "-m", "seatrial_scorer.judges.classify")
    env = {**LOW_SPIN_ENV, **os.environ}
    return await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=STDOUT, env=env, limit=2**24)


@asynccontextmanager
async def open_panel(panel: Panel, run_step: StepRunner = run_at_once) -> AsyncIterator[_Classifiers]:
    judge = _Classifiers(panel.measurement)
    try:
        judge.version = (await run_step(partial(judge.ask, panel)))["version"]
        yield judge
    finally:
        await judge.close()
