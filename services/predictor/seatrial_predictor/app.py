"""Starts a predictor. It listens at once, and is ready when the model is loaded."""

import argparse
import asyncio
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING

import structlog

from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.health import listening
from seatrial_common.reports import Report, Step, StepSink, report_step, run_reporting
from seatrial_common.signals import until_stopped
from seatrial_predictor.artifact import fetch_artifact
from seatrial_predictor.routes import Routes

if TYPE_CHECKING:
    from seatrial_predictor.predictor import Predictor

log = structlog.get_logger()


def serve(config: PredictorConfig, host: str, port: int, on_step: StepSink, on_ready: Callable[[str], None]) -> None:
    """Serves until SIGTERM, and then finishes the requests that it has."""

    async def run(scratch: Path) -> None:
        routes = Routes(config.submission_id)
        async with listening(routes.app(), host, port) as bound:
            routes.predictor = await _abandonable(lambda: _load(config, scratch, on_step))
            on_ready(f"http://{host}:{bound}")
            await asyncio.Future()

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        asyncio.run(until_stopped(run(Path(scratch))))


def _load(config: PredictorConfig, scratch: Path, on_step: StepSink) -> "Predictor":
    folder = fetch_artifact(config.artifact, scratch, on_step)
    on_step(Step(message="Loading the model"))
    from seatrial_predictor.predictor import Predictor  # torch takes seconds to load; probes are answered meanwhile.

    return Predictor(folder, config)


async def _abandonable(load: Callable[[], "Predictor"]) -> "Predictor":
    """Runs in a thread that a stop does not wait for."""
    loaded: Future[Predictor] = Future()
    loaded.set_running_or_notify_cancel()

    def run() -> None:
        try:
            loaded.set_result(load())
        except Exception as error:
            loaded.set_exception(error)

    Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(loaded)


def main() -> None:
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
        config = PredictorConfig.model_validate_json(os.environ["SEATRIAL_INPUT"])
        serve(config, arguments.host, arguments.port, report_step, ready)

    run_reporting("predictor", work)
