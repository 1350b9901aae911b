"""Opens the runtime that the settings name."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial_runtimes.kubernetes.modes import check_kserve_mode
from seatrial_runtimes.local.runtime import LocalRuntime
from seatrial_runtimes.port import Runtime
from seatrial_runtimes.settings import RuntimeSettings


@asynccontextmanager
async def open_runtime(settings: RuntimeSettings) -> AsyncIterator[Runtime]:
    if settings.runtime == "local":
        yield LocalRuntime(settings)
        return
    check_kserve_mode(settings)
    # The client is an extra, and takes a second to import.
    from seatrial_runtimes.kubernetes.api import Api
    from seatrial_runtimes.kubernetes.runtime import KubernetesRuntime

    async with Api.connect(settings.namespace) as api:
        yield KubernetesRuntime(api, settings)
