"""Checks replies against JSON Schemas within a time limit.

A schema can ask for unbounded work in many ways: `pattern`, `patternProperties`, `uniqueItems`, or references that
multiply. A thread cannot be stopped, so the work is done in a process that ends when its time is up.
"""

import asyncio
import json
import signal
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from typing import Self

from seatrial_common.errors import FinalError, PlatformError
from seatrial_evals import schemas
from seatrial_evals.cases import Case


class SchemaChecker:
    """A context manager that checks replies in a subprocess, which it starts when a case first has a schema."""

    def __init__(self) -> None:
        self._process: Process | None = None
        self._lock = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.wait()

    async def fault_in(self, case: Case, reply: str) -> str | None:
        """Describe how the reply fails the case's schema. Return None if it fits, or if there is no schema."""
        if case.json_schema is None:
            return None
        async with self._lock:
            answer = await self._ask(json.dumps([json.dumps(case.json_schema), reply]))
        if "unknown_ref" in answer:
            message = f"The schema of the case {case.id} refers to {answer['unknown_ref']}, which is not in it."
            raise FinalError("invalid_suite", message, "Put that part under $defs.")
        return answer["fault"]

    async def _ask(self, request: str) -> dict[str, str | None]:
        if self._process is None or self._process.returncode is not None:
            command = [sys.executable, "-P", "-m", schemas.__name__]
            self._process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
        assert self._process.stdin and self._process.stdout  # noqa: PT018
        self._process.stdin.write(f"{request}\n".encode())
        if line := await self._process.stdout.readline():
            return dict(json.loads(line))
        if (status := await self._process.wait()) != -signal.SIGPROF:
            message = f"The process that checks JSON Schemas ended with the status {status}."
            raise PlatformError("internal_error", message, "See the log, and run the suite again.")
        return {"fault": f"it was not found to fit the schema within {schemas.SCHEMA_SECONDS} s"}
