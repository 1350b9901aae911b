"""What Seatrial's and the peer's process share. It needs only the standard library."""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def timed(work: Callable[[dict[str, Any]], dict[str, float] | None]) -> None:
    """Called after the imports. Prints the seconds and the whole process's peak memory."""
    started = time.perf_counter()
    more = work(json.loads(sys.argv[1]))
    seconds = time.perf_counter() - started
    (peak,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    print("\n" + json.dumps({"seconds": seconds, "mib": int(peak) / 1024, **(more or {})}))
