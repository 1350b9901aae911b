"""Finds the platform that a command is meant for."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from seatrial import Client
from seatrial._http import HttpClient
from seatrial.connection import Connection, is_gateway
from seatrial_cli.stack.description import Description, read_description
from seatrial_common.errors import FinalError
from seatrial_common.messaging.bus import Bus
from seatrial_common.settings import ClientSettings, StoreSettings, load

T = TypeVar("T")

_CONNECT_SECONDS = 3
_OUTAGE_SECONDS = 30

given: dict[str, str] = {}
"""What `--url` and `--key` have set, by the settings' names."""


def local_stack() -> Description | None:
    """The stack in this home, unless a URL names another platform."""
    settings = load(ClientSettings, **given)
    stack = read_description(settings.home)
    named = settings.url or (settings.nats_url if "nats_url" in settings.model_fields_set else None)
    return stack if stack and named in (None, stack.nats_url) else None


def gateway_url() -> str | None:
    """Set if the command goes through a gateway, and so has no way to the bus, the bucket or the runtime."""
    url = load(ClientSettings, **given).url
    return url if url and is_gateway(url) else None


def api_key() -> str | None:
    """For a server that is measured."""
    key = load(ClientSettings, **given).api_key
    return key.get_secret_value() if key else None


def store_settings() -> StoreSettings:
    stack = local_stack()
    return load(StoreSettings, **{f"s3_{key}": value for key, value in (stack.s3 if stack else ())})


def with_client(work: Callable[[Client], Awaitable[T]]) -> T:
    stack = local_stack()

    async def connected() -> T:
        async with Connection(_settings(), stack.jaeger_url if stack else None) as client:
            return await work(client)

    return asyncio.run(connected())


def call_gateway(method: str, path: str, body: dict[str, object] | None = None) -> object:
    """For the few routes that only a gateway has."""

    async def call(client: Client) -> object:
        assert isinstance(client, HttpClient)
        return await client.call(method, path, body)

    return with_client(call)


def with_bus(work: Callable[[Bus], Awaitable[T]]) -> T:
    """For the commands that look under the client."""
    if gateway_url():
        raise FinalError("needs_the_bus", "This cannot be done through a gateway.", "Give a nats:// URL.")
    settings = _settings()
    settings = settings.model_copy(update={"nats_url": settings.url or settings.nats_url})

    async def connected() -> T:
        async with Bus.connect(settings, "cli", _OUTAGE_SECONDS, _CONNECT_SECONDS) as bus:
            return await work(bus)

    return asyncio.run(connected())


def _settings() -> ClientSettings:
    settings = load(ClientSettings, **given)
    if stack := local_stack():
        return settings.model_copy(update={"nats_url": stack.nats_url})
    if settings.model_fields_set & {"home", "nats_url", "url"} == {"home"}:  # The default port may be another home's.
        raise FinalError("not_running", f"No stack is running in {settings.home}.", "Start one with `seatrial up`.")
    return settings
