"""Starts a predictor. It listens at once, and is ready when the model is loaded."""

import argparse
import asyncio
import gc
import os
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack
from importlib import import_module
from pathlib import Path

import structlog

from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.process.probes import serve_http
from seatrial_common.process.reports import Report, Step, StepSink, report_step, run_reporting
from seatrial_common.process.signals import run_until_signal
from seatrial_common.process.threads import LOW_SPIN_ENV
from seatrial_common.records.converters import read_record
from seatrial_common.telemetry import tracing
from seatrial_predictor.artifact import fetch_artifact
from seatrial_predictor.compute import ComputeThread
from seatrial_predictor.server import Server

log = structlog.get_logger()

_ASSEMBLY = "seatrial_predictor.assembly"


def serve(config: PredictorConfig, host: str, port: int, on_step: StepSink, on_ready: Callable[[str], None]) -> None:
    """Load the model and serve it until SIGTERM, and then finish the open requests."""

    async def run(config: PredictorConfig, scratch: Path, compute: ComputeThread) -> None:
        server = Server(config)
        # The engine is opened last and closed last, so that it outlives the requests that are drained.
        async with AsyncExitStack() as engine, serve_http(server.app(), host, port) as bound:
            folder = await asyncio.wrap_future(compute.submit(fetch_artifact, config.artifact, scratch, on_step))
            on_step(Step(message="Loading the model", phase="loading"))
            # torch takes seconds to import, and probes are answered meanwhile.
            assembly = await asyncio.wrap_future(compute.submit(import_module, _ASSEMBLY))
            model = await engine.enter_async_context(assembly.open_model(folder, config, compute))
            attached = server.share(model) if config.variants else None
            if attached is None:
                server.dedicate(await engine.enter_async_context(model.predictor_for(config)))
            gc.freeze()  # Otherwise each full collection walks all of torch and transformers, in mid-reply.
            gc.enable()
            on_ready(f"http://{host}:{bound}")
            await (attached.keep_releasing_detached() if attached else asyncio.Future())

    gc.disable()  # Until it is ready: collecting would take a sixth of the start.
    os.environ.update({**LOW_SPIN_ENV, **os.environ})
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, ComputeThread() as compute:
        asyncio.run(run_until_signal(run(config, Path(scratch), compute)))


def main() -> None:
    """Serve the submission that `SEATRIAL_INPUT` describes, reporting progress to the runtime that started it."""
    parser = argparse.ArgumentParser(description="Serves the submission that SEATRIAL_INPUT describes.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8080)
    arguments = parser.parse_args()
    if "SEATRIAL_INPUT" not in os.environ:
        parser.error("SEATRIAL_INPUT is not set. To serve a folder, use `seatrial serve`.")

    def ready(endpoint: str) -> None:
        log.info("Ready", endpoint=endpoint)
        Report(ready=True).send()

    def work() -> None:
        config = read_record(PredictorConfig, os.environ["SEATRIAL_INPUT"])
        spans = tracing.configure("predictor")
        try:
            serve(config, arguments.host, arguments.port, report_step, ready)
        finally:
            spans.shutdown()

    run_reporting("predictor", work)
