"""`seatrial up` and `run`."""

import asyncio
import importlib
from typing import Annotated

import typer

from seatrial_cli.output import out, plain, say
from seatrial_cli.services import SERVICES, package_of
from seatrial_common.process.signals import run_until_signal
from seatrial_common.settings import load


def up() -> None:
    """Run the whole platform on this machine, on loopback, until Ctrl-C."""
    from seatrial_cli.stack.supervisor import StackSettings, install_servers, running_stack

    settings = load(StackSettings)
    programs = install_servers(say)

    async def work() -> None:
        async with running_stack(settings, programs, say) as stack:
            out.print("Seatrial is up. Ctrl-C stops it.", style="bold")
            places = {
                "Console": stack.gateway_url,
                "NATS": stack.nats_url,
                "S3": stack.s3.endpoint,
                "Jaeger": stack.jaeger_url,
            }
            for name, place in {**places, "Logs": settings.home / "logs"}.items():
                out.print(plain(f"{name:<7} {place}"))
            await asyncio.Future()

    asyncio.run(run_until_signal(work()))


def run(service: Annotated[str, typer.Argument(help=f"One of {', '.join(SERVICES)}.")]) -> None:
    """Run one service, configured by `SEATRIAL_*` variables."""
    if service not in SERVICES:
        raise typer.BadParameter(f"should be one of {', '.join(SERVICES)}", param_hint="SERVICE")
    importlib.import_module(f"{package_of(service)}.app").main()
