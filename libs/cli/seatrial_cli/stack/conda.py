"""`python -m seatrial_cli.stack.conda PREFIX SPEC...` installs conda-forge packages, without conda or root."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def _install(prefix: str, specs: list[str]) -> None:
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(_install(sys.argv[1], sys.argv[2:]))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # rattler's threads can abort an interpreter that shuts down in order.
