"""`seatrial.connect`, which opens a client over HTTP or NATS according to the URL."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from typing import Any

from anyio.from_thread import start_blocking_portal

from seatrial._gateway import checked_key
from seatrial._home import with_home_credentials
from seatrial._http import HttpClient
from seatrial._nats import NatsClient
from seatrial.blocking import BlockingClient
from seatrial.client import Client
from seatrial_common.errors import FinalError
from seatrial_common.messaging.bus import Bus
from seatrial_common.settings import ClientSettings, load

CONNECT_SECONDS = 3
OUTAGE_SECONDS = 30


def connect(url: str | None = None, *, key: str | None = None) -> "Connection":
    """A client of the platform: a `Client` under `async with`, and a `BlockingClient` under `with`.

    Args:
        url: A gateway's `http://` or `https://`, or `nats://`. By default SEATRIAL_URL, SEATRIAL_NATS_URL, or else
            the stack that runs in the home, whose credentials are found there.
        key: The gateway's key. By default SEATRIAL_API_KEY. Over NATS it is needed for what goes through the
            gateway, and the home's key is the last resort. NATS takes its user from the URL or SEATRIAL_NATS_*.
    """
    return Connection(load(ClientSettings, url=url, api_key=key))


class Connection:
    def __init__(self, settings: ClientSettings, jaeger_url: str | None = None) -> None:
        self._settings = with_home_credentials(settings)
        self._jaeger_url = jaeger_url
        self._async_exit = AsyncExitStack()
        self._exit = ExitStack()

    async def __aenter__(self) -> Client:
        return await self._async_exit.enter_async_context(self._opened())

    async def __aexit__(self, *_error: object) -> None:
        await self._async_exit.aclose()

    def __enter__(self) -> BlockingClient:
        with ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal())
            client = stack.enter_context(portal.wrap_async_context_manager(self._opened()))
            self._exit = stack.pop_all()
        return BlockingClient(client, portal)

    def __exit__(self, *error: Any) -> None:
        self._exit.__exit__(*error)

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[Client]:
        url = (self._settings.url or self._settings.nats_url).strip()
        if is_gateway(url):
            async with HttpClient.connect(url, checked_key(self._settings.api_key)) as client:
                yield client
        elif self._settings.url is None or url.startswith(("nats://", "tls://")):
            settings = self._settings.model_copy(update={"nats_url": url})
            async with Bus.connect(settings, "client", OUTAGE_SECONDS, CONNECT_SECONDS) as bus:
                yield NatsClient(bus, settings, self._jaeger_url)
        else:
            raise FinalError(
                "invalid_url",
                f"{url} is not a gateway's or a NATS server's URL.",
                "Begin it with http://, https:// or nats://.",
            )


def is_gateway(url: str) -> bool:
    return url.strip().lower().startswith(("http://", "https://"))
