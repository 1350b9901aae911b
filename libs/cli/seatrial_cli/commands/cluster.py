"""The part of `seatrial doctor` that looks at a Kubernetes cluster."""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from seatrial_common.settings import load
from seatrial_runtimes.settings import RuntimeSettings

if TYPE_CHECKING:
    from seatrial_runtimes.kubernetes.checks import Check


def cluster_checks(namespace: str | None) -> dict[str, Callable[[], str]]:
    """Return the cluster's checks by name.

    With a namespace, any variable that is not set takes the value that the chart has installed there.
    """
    from seatrial_runtimes.kubernetes.api import Api  # The client takes a second to import.
    from seatrial_runtimes.kubernetes.checks import ClusterChecks
    from seatrial_runtimes.kubernetes.inventory import ConfigMap

    def run(check: "Check") -> str:
        async def connected() -> str:
            async with Api.connect(settings.namespace) as api:
                return await check(api)

        return asyncio.run(connected())

    async def adopt_settings(api: Api) -> str:
        found = await api.get(ConfigMap, f"{settings.installation}-settings")
        installed = {name: value for name, value in found.data.items() if name.startswith("SEATRIAL_")} if found else {}
        os.environ.update({**installed, **os.environ})
        return f"From the {'chart' if found else 'variables, since there is no chart'} named {settings.installation}"

    settings = load(RuntimeSettings, namespace=namespace, runtime="kubernetes")
    source = run(adopt_settings) if namespace else None
    settings = load(RuntimeSettings, namespace=namespace, runtime="kubernetes")
    checks = {name: partial(run, check) for name, check in ClusterChecks(settings).by_name().items()}
    return {"config": lambda: source, **checks} if source else {**checks}
