"""Finds the platform that a command is meant for."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from seatrial import Client
from seatrial._gateway import find_gateway
from seatrial._home import is_same_server, named_url, with_home_credentials
from seatrial._http import HttpClient
from seatrial.connection import CONNECT_SECONDS, OUTAGE_SECONDS, Connection, is_gateway
from seatrial_cli.stack.description import Description, read_description
from seatrial_common.errors import FinalError
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.gateway import read_gateway_address
from seatrial_common.settings import ClientSettings, StoreSettings, load

T = TypeVar("T")

given: dict[str, str] = {}
"""What `--url` and `--key` have set, by the settings' names."""


def local_stack() -> Description | None:
    """Return the stack that runs in `SEATRIAL_HOME`, unless a URL names another platform."""
    settings = load(ClientSettings, **given)
    stack = read_description(settings.home)
    named = named_url(settings)
    return stack if stack and (named is None or is_same_server(named, stack.nats_url)) else None


def gateway_url() -> str | None:
    """Return the URL of the gateway that the command goes through, or None if it talks to NATS.

    A command with a key uses the local stack's gateway, because only a gateway knows a key's owner and rights.
    """
    stack = local_stack()
    return stack.gateway_url if stack and load(ClientSettings, **given).api_key else remote_gateway_url()


def remote_gateway_url() -> str | None:
    """Return the URL that the user gave if it is a gateway's. The command then cannot reach the bus or the bucket."""
    url = load(ClientSettings, **given).url
    return url if url and is_gateway(url) else None


def act_as_key_owner() -> None:
    """Switch a command that has a key and a NATS URL to the gateway that is announced there.

    The commands that record who ran them call this first, because NATS does not know whose key it is.
    """
    settings = load(ClientSettings, **given)

    async def switch(bus: Bus) -> None:
        if await read_gateway_address(bus):
            given["url"], _ = await find_gateway(bus, settings)

    if settings.api_key and not gateway_url():
        with_bus(switch)


def store_settings() -> StoreSettings:
    stack = local_stack()
    return load(StoreSettings, **{f"s3_{key}": value for key, value in (stack.s3 if stack else ())})


def with_client(work: Callable[[Client], Awaitable[T]]) -> T:
    """Connect to the platform, run `work` with the client, and return its result."""
    stack = local_stack()
    settings = _settings()
    settings = settings.model_copy(update={"url": gateway_url() or settings.url})

    async def connected() -> T:
        async with Connection(settings, stack.jaeger_url if stack else None) as client:
            return await work(client)

    return asyncio.run(connected())


def with_gateway(work: Callable[[HttpClient], Awaitable[T]]) -> T:
    """Run `work` with a client of the gateway. A command that has a NATS URL uses the one that is announced there."""

    async def directly(client: Client) -> T:
        assert isinstance(client, HttpClient)
        return await work(client)

    async def as_announced(bus: Bus) -> T:
        async with HttpClient.connect(*await find_gateway(bus, _settings())) as client:
            return await work(client)

    return with_client(directly) if gateway_url() else with_bus(as_announced)


def call_gateway(method: str, path: str, body: dict[str, object] | None = None) -> object:
    """Call a route of the gateway that the client has no method for, and return its JSON."""
    return with_client(lambda client: client.call(method, path, body))


def with_bus(work: Callable[[Bus], Awaitable[T]]) -> T:
    """Connect to NATS, run `work` with the bus, and return its result."""
    if remote_gateway_url():
        raise FinalError("needs_the_bus", "This cannot be done through a gateway.", "Give a nats:// URL.")
    settings = _settings()
    settings = settings.model_copy(update={"nats_url": settings.url or settings.nats_url})

    async def connected() -> T:
        async with Bus.connect(settings, "cli", OUTAGE_SECONDS, CONNECT_SECONDS) as bus:
            return await work(bus)

    return asyncio.run(connected())


def _settings() -> ClientSettings:
    settings = load(ClientSettings, **given)
    if local_stack():
        return with_home_credentials(settings)
    if settings.model_fields_set & {"home", "nats_url", "url"} == {"home"}:  # The default port may be another home's.
        raise FinalError("not_running", f"No stack is running in {settings.home}.", "Start one with `seatrial up`.")
    return settings
