import pytest

from seatrial_common.errors import OutageError, PlatformError
from seatrial_common.ports import free_port
from seatrial_common.settings import StoreSettings
from seatrial_common.store import Store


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
