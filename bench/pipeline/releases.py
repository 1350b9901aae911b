"""The burst of today's code beside the first release's, each under its own benchmark, taking turns."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from bench.tables import heading, row
from tests.support.releases import ROOT, unpack_first_release

_ROUNDS = 5
_ONE_BURST = """
import asyncio
from bench.pipeline import load

async def main():
    async with load.platform() as stack, load.services(stack):
        await asyncio.sleep(2)
        print(await load.burst(stack.bus))

asyncio.run(main())
"""


def _burst(folder: Path, path: str) -> float:
    env = {**os.environ, "PYTHONPATH": path}
    return float(subprocess.check_output([sys.executable, "-c", _ONE_BURST], cwd=folder, env=env).split()[-1])


def measure() -> None:
    with tempfile.TemporaryDirectory() as folder:
        if (path := unpack_first_release(Path(folder))) is None:
            sys.exit("The git history lacks the first release.")
        rates = [(_burst(Path(folder), path), _burst(ROOT, "")) for _ in range(_ROUNDS)]
    first, today = map(median, zip(*rates, strict=True))
    heading("The burst, beside the first release", "First release, a second", "Today, a second", "Ratio")
    row(round(first), round(today), f"{today / first:.2f}")
