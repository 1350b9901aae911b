"""A runtime whose predictors are small HTTP servers in the test's process, for tests that must control their timing.

It follows `seatrial_runtimes.port.Runtime`, and answers `/healthz` as `seatrial_predictor.health` does.
"""

import asyncio
from collections import defaultdict
from contextlib import AsyncExitStack

from aiohttp import web

from seatrial_common.process.probes import serve_http
from seatrial_runtimes.port import Service, ServiceHealth, Workload


class FakeRuntime:
    def __init__(self):
        self.specs, self.endpoints, self._listeners = {}, {}, {}
        self.idle_seconds = defaultdict(float)
        """What each predictor reports, by its name."""
        self.calls = []
        """`start`, `started`, `interrupted` or `delete`, each with a name."""
        self.may_start = asyncio.Event()
        self.may_start.set()

    async def ensure_service(self, spec, _on_step):
        self.specs.setdefault(spec.name, spec)
        self.calls.append(("start", spec.name))
        try:
            await self.may_start.wait()
        except asyncio.CancelledError:
            self.calls.append(("interrupted", spec.name))
            raise
        if spec.name not in self.endpoints:
            await self._listen(spec.name)
        self.calls.append(("started", spec.name))
        return await self.inspect_service(spec.name)

    async def inspect_service(self, name):
        return Service(name, self.endpoints.get(name)) if name in self.specs else None

    async def check_service(self, name):
        return ServiceHealth.GENERATING if name in self.endpoints else ServiceHealth.STARTING

    def reachable(self, endpoint):
        return endpoint

    async def list_workloads(self):
        return [Workload(kind="service", name=name, owner=spec.owner) for name, spec in self.specs.items()]

    async def delete(self, workload):
        if workload.name in self.specs and self.specs[workload.name].owner == workload.owner:
            self.calls.append(("delete", workload.name))
            await self.crash(workload.name)

    async def list_secrets(self):
        return {}

    async def crash(self, name):
        del self.specs[name]
        self.endpoints.pop(name, None)
        self.idle_seconds.pop(name, None)
        if listener := self._listeners.pop(name, None):
            await listener.aclose()

    async def _listen(self, name):
        async def answer(_request):
            return web.json_response({"status": "ok", "idle_seconds": self.idle_seconds[name]})

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", answer)
        listener = self._listeners[name] = AsyncExitStack()
        port = await listener.enter_async_context(serve_http(app, "127.0.0.1", 0))
        self.endpoints[name] = f"http://127.0.0.1:{port}"
