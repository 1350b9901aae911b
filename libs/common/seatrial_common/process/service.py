"""The shell of every service: settings, telemetry, the bus, health routes and a clean stop."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

import structlog
import uvloop

from seatrial_common.contract.events import LogLine
from seatrial_common.errors import SeatrialError, as_seatrial_error
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.connection import require_supported_server
from seatrial_common.messaging.consumer import Consumer, consume
from seatrial_common.messaging.retries import backoff
from seatrial_common.messaging.streams import declare_streams
from seatrial_common.messaging.subscriptions import Subscription
from seatrial_common.process.allocator import return_buffers
from seatrial_common.process.probes import health_app, serve_http
from seatrial_common.process.signals import run_until_signal
from seatrial_common.settings import ServiceSettings, load
from seatrial_common.stages.registry import Presence, declare_stages
from seatrial_common.stages.stage import Stage
from seatrial_common.stages.worker import subscription_of
from seatrial_common.telemetry import logs, tracing
from seatrial_common.telemetry.metrics import BUS_CONNECTED, BUS_STALLED
from seatrial_common.variables import misspelt_variables

log = structlog.get_logger()

STOP_SECONDS = 35
"""How long a service may take to stop. Open requests get 30 s of that, and Kubernetes allows 40."""

S = TypeVar("S", bound=ServiceSettings)
BackgroundTask = Callable[[], Coroutine[Any, Any, None]]
"""A loop that runs for as long as the service does. If it fails, it is started again."""
Component = Stage | Subscription | BackgroundTask
Lifespan = Callable[[S, Bus], AbstractAsyncContextManager[Sequence[Component]]]


def run_service(name: str, settings_type: type[S], wire: Lifespan[S]) -> None:
    """Run a service until SIGTERM."""
    logs.configure(name)
    return_buffers()
    for warning in misspelt_variables():
        log.warning(warning)
    try:
        settings = load(settings_type)
        provider = tracing.configure(name)
        try:
            uvloop.run(run_until_signal(_serve(name, settings, wire), _limit_stop))
        finally:
            provider.shutdown()
    except SeatrialError as error:
        log.error(error.message, code=error.code, remedy=error.remedy)
        sys.exit(1)


def _limit_stop() -> None:
    """End the process if it has not stopped in time. That is as safe as a crash, which every service survives.

    A clean-up can wait for a server that is away, and nats-py and asyncio can each lose a cancellation.
    """

    def exit_now() -> None:
        log.error(f"The service did not stop within {STOP_SECONDS} s, so it ends without its clean-up")
        os._exit(1)

    timer = threading.Timer(STOP_SECONDS, exit_now)
    timer.daemon = True
    timer.start()


async def run_components(
    components: Sequence[Component], bus: Bus, settings: ServiceSettings, on_ready: Callable[[], None] = lambda: None
) -> None:
    """Declare the stages and the durables, and then run everything until cancelled."""
    stages = [each for each in components if isinstance(each, Stage)]
    subscriptions = [each for each in components if isinstance(each, Subscription)]
    background = [each for each in components if not isinstance(each, Stage | Subscription)]
    if stages:
        flow = await declare_stages(bus, [stage.declaration for stage in stages])
        for stage in stages:
            subscriptions.append(subscription_of(stage, flow, bus, settings))
            await (presence := Presence(bus, stage.name)).announce()
            background.append(presence.keep)
    stopping = asyncio.Event()
    async with asyncio.TaskGroup() as tasks:
        for each in background:
            tasks.create_task(_restart_on_failure(each, settings, stopping))
        try:
            await consume(bus, [Consumer(bus, each, settings) for each in subscriptions], on_ready)
        finally:
            stopping.set()


async def _restart_on_failure(task: BackgroundTask, settings: ServiceSettings, stopping: asyncio.Event) -> None:
    """Run a loop again whenever it fails, unless the service is stopping.

    A loop that fails while it is being cancelled raises its error in place of the cancellation.
    """
    failures = 0
    while True:
        started = time.monotonic()
        try:
            return await task()
        except Exception as error:
            if stopping.is_set():
                return None
            log.warning("A background loop failed; starting it again", error=as_seatrial_error(error).message)
            failures = 1 if time.monotonic() - started > settings.retry_delay_max else failures + 1
            await asyncio.sleep(max(backoff(failures, settings), 0.1))


async def _serve(name: str, settings: S, wire: Lifespan[S]) -> None:
    ready = asyncio.Event()
    health = health_app(ready.is_set, lambda: bus.check())
    async with (
        serve_http(health, settings.health_host, settings.health_port) as port,
        Bus.connect(settings, name) as bus,
    ):
        require_supported_server(bus.client)
        BUS_CONNECTED.set_function(lambda: bus.client.is_connected)
        BUS_STALLED.set_function(lambda: bus.outage() is not None)
        logs.configure(name, settings.log_level, _log_sink(bus))
        await bus.retry_during_outage(lambda: declare_streams(bus.js, settings.stream_replicas))
        async with wire(settings, bus) as components:
            log.info("Service started", health_port=port)
            await run_components(components, bus, settings, ready.set)


def _log_sink(bus: Bus) -> Callable[[LogLine], None]:
    """Return a function that publishes a log line, and that may be called from any thread."""
    loop = asyncio.get_running_loop()
    publishing = set[asyncio.Task[None]]()

    def publish(line: LogLine) -> None:
        publishing.add(task := loop.create_task(bus.publish_best_effort(line)))
        task.add_done_callback(publishing.discard)

    def sink(line: LogLine) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(publish, line)

    return sink
