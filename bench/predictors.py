"""`seatrial serve`, as the benchmarks start it."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.stack import SEATRIAL

THREADS = 2


@dataclass(frozen=True)
class Served:
    url: str
    seconds_to_ready: float
    process: psutil.Process

    @property
    def mib(self) -> int:
        return int(self.process.memory_info().rss) // 2**20


@contextmanager
def served(folder: Path, *options: str, threads: int = THREADS) -> Iterator[Served]:
    started = time.perf_counter()
    env = {**os.environ, "OMP_NUM_THREADS": str(threads)}
    command = [SEATRIAL, "serve", str(folder), "--port", "0", *options]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            assert process.stdout is not None
            url = process.stdout.readline().split()[-1]
            yield Served(url, time.perf_counter() - started, psutil.Process(process.pid))
        finally:
            process.terminate()
