"""In place of the cluster's DNS and kube-proxy, for aiohttp. Python runs this as a stand-in container starts."""

import json
import os
from pathlib import Path

from aiohttp.resolver import ThreadedResolver

_usual = ThreadedResolver.resolve


async def resolve(self, host, port=0, *family, **named):
    """The stand-in node keeps the file, from the EndpointSlices that the real controller writes."""
    if not host.endswith(".svc"):
        return await _usual(self, host, port, *family, **named)
    if not (target := json.loads(Path(os.environ["CLUSTER_SERVICES"]).read_text()).get(f"{host}:{port}")):
        raise OSError(f"{host}:{port} has no ready endpoint")
    return await _usual(self, "127.0.0.1", target, *family, **named)


if __name__ == "sitecustomize":
    ThreadedResolver.resolve = resolve
