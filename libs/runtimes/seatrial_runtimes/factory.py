"""Opens the runtime that the settings name."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog

from seatrial_runtimes.kubernetes.modes import check_kserve_mode, scaling_error
from seatrial_runtimes.local.runtime import LocalRuntime
from seatrial_runtimes.port import Runtime
from seatrial_runtimes.settings import RuntimeSettings

log = structlog.get_logger()


@asynccontextmanager
async def open_runtime(settings: RuntimeSettings) -> AsyncIterator[Runtime]:
    if settings.runtime == "local":
        yield LocalRuntime(settings)
        return
    check_kserve_mode(settings)
    if error := scaling_error(settings):
        log.warning(error.message, remedy=error.remedy)
    # The client is an extra, and takes a second to import.
    from seatrial_runtimes.kubernetes.api import Api
    from seatrial_runtimes.kubernetes.runtime import KubernetesRuntime

    async with Api.connect(settings.namespace) as api:
        yield KubernetesRuntime(api, settings)
