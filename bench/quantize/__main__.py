"""Prints the tables of docs/benchmarks.md. It needs Linux, 20 GB of disk and an idle machine."""

import argparse
import tempfile
from pathlib import Path

from bench.checkpoints import MEDIUM, SMALL, downloaded, generated
from bench.quantize import quality, speed

PARTS = ("speed", "quality", "costs")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parts = parser.parse_args().only or PARTS
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        folders = {"360M": (medium := downloaded(MEDIUM, scratch / "medium"))}
        folders["0.34B"] = generated(scratch / "tenth", 1, medium)
        if "speed" in parts:
            speed.measure({**folders, "3.4B": generated(scratch / "whole", 10, medium)}, scratch)
        if "quality" in parts:
            quality.against_rounding_and_the_peer(downloaded(SMALL, scratch / "small"), scratch)
        if "costs" in parts:
            quality.costs(folders, scratch)
