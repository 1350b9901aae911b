"""A process that has imported torch and the models, from which jobs and predictors are forked to start quickly.

Run as a program, this module is that process.
"""

import gc
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from seatrial_cli.stack.member import Member
from seatrial_common.process.imports import importing
from seatrial_runtimes.local import forking
from seatrial_runtimes.local.environment import for_workloads

NAME = "launcher"
_MODULES = (
    "seatrial_predictor.app",
    "seatrial_predictor.assembly",
    "seatrial_predictor.openai",
    "seatrial_quantizer.writing.convert",
    *(f"transformers.models.{family}.modeling_{family}" for family in ("llama", "mistral", "qwen2", "qwen3")),
)


class Launcher(Member):
    def __init__(self, home: Path, env: Mapping[str, str]) -> None:
        """`env` is the services' environment. The secrets that workloads must not have are removed from it."""
        self._address = forking.launcher_folder(home) / forking.ADDRESS
        super().__init__(home, NAME, [sys.executable, "-P", "-m", __name__], for_workloads(env), ready_url="")

    def launch(self) -> None:
        self._address.unlink(missing_ok=True)
        super().launch()

    async def responds(self) -> bool:
        """Always return True. If the launcher hangs, workloads start as new processes instead."""
        return True

    async def _is_ready(self) -> bool:
        return self._address.exists()


def _warm_up() -> None:
    with importing():  # A collection in a fork would copy every page that it walks.
        for module in _MODULES:
            import_module(module)
        gc.collect()


if __name__ == "__main__":
    forking.serve(_warm_up)
