"""Prints the gateway's and the ratings' tables of docs/reference/benchmarks.md. It needs an idle machine."""

import argparse
import resource

import uvloop

from bench.gateway import overhead, ratings
from bench.platform import platform

PARTS = ["overhead", "ratings"]


async def main(parts: list[str], rounds: int, seconds: float) -> None:
    async with platform() as stack, stack.service("deployment-manager", rating_floor=0):
        if "overhead" in parts:
            await overhead.measure(stack, rounds, seconds)
        if "ratings" in parts:
            await ratings.intake(stack)
    if "ratings" in parts:
        ratings.refit()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=3, help="how often each rate is measured")
    parser.add_argument("--seconds", type=float, default=5, help="how long each of those measurements takes")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * overhead.OPEN, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    uvloop.run(main([options.only] if options.only else PARTS, options.rounds, options.seconds))
