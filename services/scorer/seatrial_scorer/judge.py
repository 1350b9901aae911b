"""Runs the classifier in a process of its own, which may die, and which gives its memory back."""

import asyncio
import sys
from asyncio.subprocess import PIPE, STDOUT

from seatrial_common.contract.base import Record
from seatrial_common.reports import Transcript


class Case(Record):
    repo: str
    labels: list[str]
    texts: list[str]


class Verdict(Record):
    risks: list[float]
    """For each text, the highest probability of an unsafe label."""


async def judge(case: Case) -> list[float]:
    command = (sys.executable, "-P", "-m", "seatrial_scorer.classify")
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=STDOUT)
    try:
        output, _ = await process.communicate(case.model_dump_json().encode())
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    said = Transcript().read(output.decode(errors="replace"))
    if said.result is None:
        raise said.error("The judge")
    return Verdict.model_validate(said.result).risks
