"""Prints the pipeline's tables of docs/reference/benchmarks.md. It needs an idle machine."""

import argparse
import asyncio

from bench.pipeline import load, real, verdict

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--past", type=int, default=100_000, help="Stored submissions, with ten battles for each.")
    parser.add_argument("--only", choices=("load", "real", "verdict"))
    given = parser.parse_args()
    if given.only in (None, "load"):
        asyncio.run(load.measure(given.past))
    if given.only in (None, "real"):
        asyncio.run(real.measure())
    if given.only in (None, "verdict"):
        asyncio.run(verdict.measure())
