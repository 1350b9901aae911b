import asyncio

import pytest
from aiohttp import web

from seatrial_common.errors import OutageError, PlatformError
from seatrial_common.process.ports import free_port
from seatrial_common.process.probes import serve_http
from seatrial_common.settings import StoreSettings
from seatrial_common.storage.store import Store


def test_removal_spares_the_winner_and_the_neighbours(store):
    for _ in range(2):
        store.ensure_bucket(store.uri(""))
    for key in ("v1/lost/a", "v1/won/a", "v11/a"):
        store.put(store.uri(key), b"x")
    store.remove(store.uri("v1/"), keep=store.uri("v1/won/"))
    assert store.find(store.uri("")) == [store.uri("v1/won/a"), store.uri("v11/a")]
    assert store.get(store.uri("v1/lost/a")) is None


def test_a_missing_bucket_holds_nothing(store):
    store.remove(store.uri("a/"))
    assert store.find(store.uri("")) == []


def test_an_absent_server_is_an_outage(store):
    with pytest.raises(OutageError):
        Store(StoreSettings(s3_endpoint=f"http://127.0.0.1:{free_port()}")).get(store.uri("a"))


def test_a_wrong_key_is_no_outage(store):
    with pytest.raises(PlatformError, match="refused"):
        Store(StoreSettings(s3_secret_key="wrong")).put(store.uri("a"), b"")


@pytest.mark.parametrize(
    ("fails", "read_error", "write_error"),
    [
        (lambda request: request.path.endswith("/a"), PlatformError, PlatformError),
        (lambda request: True, OutageError, OutageError),
        (lambda request: request.method == "PUT" or request.path.endswith("/a"), PlatformError, OutageError),
    ],
    ids=["one object", "everything", "one object and every write"],
)
async def test_one_objects_trouble_is_no_outage(store, fails, read_error, write_error):
    """Garage cannot be made to fail for one key, so a bare server stands in."""

    async def answer(request):
        await request.read()
        return web.Response(status=500 if fails(request) else 404 if request.method == "HEAD" else 200)

    (app := web.Application()).router.add_route("*", "/{key:.*}", answer)
    async with serve_http(app, "127.0.0.1", 0) as port:
        failing = Store(StoreSettings(s3_endpoint=f"http://127.0.0.1:{port}"), tries=1)
        with pytest.raises(read_error):
            await asyncio.to_thread(failing.get, store.uri("a"))
        with pytest.raises(write_error):
            await asyncio.to_thread(failing.put, store.uri("a"), b"x")
