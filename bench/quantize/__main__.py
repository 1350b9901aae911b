"""Prints the tables of docs/reference/benchmarks.md. It needs Linux, 20 GB of disk and an idle machine."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from bench.checkpoints import LARGE, MEDIUM, SMALL, downloaded, generated
from bench.quantize import formats, quality, speed

PARTS = ("speed", "overlap", "quality", "costs", "formats-speed", "formats-quality")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parts = parser.parse_args().only or PARTS
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        small, large = (partial(downloaded, repo, scratch / repo.partition("/")[2]) for repo in (SMALL, LARGE))
        if {"speed", "costs"} & set(parts):
            folders = {"360M": (medium := downloaded(MEDIUM, scratch / "medium"))}
            folders["0.34B"] = generated(scratch / "tenth", 1, medium)
        if "speed" in parts:
            speed.against_the_peer({**folders, "1.7B": large(), "3.4B": generated(scratch / "whole", 10, medium)})
        if "overlap" in parts:
            speed.overlap({"360M": downloaded(MEDIUM, scratch / "medium"), "1.7B": large()}, scratch)
        if "quality" in parts:
            quality.against_rounding_and_the_peer(small(), scratch)
        if "costs" in parts:
            quality.costs(folders, scratch)
        if "formats-speed" in parts:
            formats.speed("1.7B", large())
        if "formats-quality" in parts:
            formats.quality("135M", small(), ["nvfp4", "w8a8"], scratch)
            formats.quality("1.7B", large(), ["fp8_block"], scratch)  # The others' widths have no whole blocks.
