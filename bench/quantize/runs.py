"""Starts either side."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).parents[2]
PEER = Path(os.getenv("PEER_PYTHON") or ROOT / ".venv-peer" / "bin" / "python")


def run(side: str, env: Mapping[str, str] | None = None, **options: object) -> dict[str, float]:
    module = "bench.pipeline.by_hand" if side == "by_hand" else f"bench.quantize.{side}"
    command = [Path(sys.executable) if side == "ours" else PEER, "-m", module]
    quiet = {"AWS_EC2_METADATA_DISABLED": "true", "HF_HUB_DISABLE_TELEMETRY": "1"}
    os.sync()  # So that no run pays for the writes of the one before.
    done = subprocess.run(
        [*map(str, command), json.dumps(options, default=str)],
        cwd=ROOT,
        env={**os.environ, **quiet, **(env or {})},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{side} failed:\n{done.stderr[-4000:]}")
    figures: dict[str, float] = next(json.loads(x) for x in done.stdout.splitlines() if x.startswith('{"seconds"'))
    return figures
