"""Runs the stages of outside modules: `seatrial run MODULE`."""

import importlib
import sys
from contextlib import nullcontext
from pathlib import Path

import structlog

from seatrial_common.errors import SeatrialError
from seatrial_common.settings import WorkerSettings
from seatrial_common.stages.stage import Stage, invalid_stage
from seatrial_common.telemetry import logs


def stages_in(module: str) -> list[Stage]:
    """Import a module and return the stages that it defines.

    `module` is a name, which is also looked for in the working folder, or the path of a `.py` file.
    """
    folder = Path.cwd()
    name = module
    if module.endswith(".py"):
        folder = Path(module).expanduser().absolute().parent
        name = Path(module).stem
    sys.path.insert(0 if module.endswith(".py") else len(sys.path), str(folder))
    try:
        found = [each for each in vars(importlib.import_module(name)).values() if isinstance(each, Stage)]
    except SeatrialError:
        raise
    except Exception as error:
        remedy = "Install its package beside Seatrial, or give the path of its file."
        missing = isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")
        message = f"{module} cannot be imported: {type(error).__name__}: {error}."
        raise invalid_stage(message, remedy if missing else "Correct the module.") from error
    if not found:
        raise invalid_stage(f"{module} has no stage.", "Put `@seatrial.stage(...)` on a function at its top level.")
    return list({id(stage): stage for stage in found}.values())


def worker_name(module: str) -> str:
    """Return the name that the module's worker has in its log, its spans and its process."""
    return Path(module).stem if module.endswith(".py") else module


def run_worker(module: str) -> None:
    from seatrial_common.process.service import run_service  # A client has no use for FastStream.

    try:
        stages = stages_in(module)
    except SeatrialError as error:  # As a service's own last line, which is where a supervisor looks.
        logs.configure(worker_name(module))
        structlog.get_logger().error(error.message, code=error.code, remedy=error.remedy)
        sys.exit(1)
    run_service(worker_name(module), WorkerSettings, lambda _settings, _bus: nullcontext(stages))
