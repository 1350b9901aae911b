"""Opens the runtime that the settings name."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial_runtimes.local.runtime import LocalRuntime
from seatrial_runtimes.port import Runtime
from seatrial_runtimes.settings import RuntimeSettings


@asynccontextmanager
async def open_runtime(settings: RuntimeSettings) -> AsyncIterator[Runtime]:
    yield LocalRuntime(settings)
