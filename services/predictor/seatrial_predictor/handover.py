"""A predictor's head start: it fetches each shard as it is stored, until the deployer hands it its config."""

import asyncio
import shutil
import time
from contextlib import suppress
from pathlib import Path, PurePosixPath

from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.errors import SeatrialError
from seatrial_common.records.converters import read_record
from seatrial_common.settings import StoreSettings, load
from seatrial_common.storage.store import Store

_POLL_SECONDS = 0.1
_LIST_SECONDS = 1


async def wait_for_handover(handover: str, artifact: str, shards: Path) -> PredictorConfig:
    """`artifact` is where one is being written. The shards are left only if that is the one to serve."""
    store = Store(load(StoreSettings))
    shards.mkdir()
    list_at = 0.0
    while True:
        with suppress(SeatrialError):  # The job may fail, and take its shards away.
            if record := await asyncio.to_thread(store.get, handover):
                break
            if time.monotonic() >= list_at and not await asyncio.to_thread(_fetch_next, store, artifact, shards):
                list_at = time.monotonic() + _LIST_SECONDS
        await asyncio.sleep(_POLL_SECONDS)
    config = read_record(PredictorConfig, record)
    if config.artifact != artifact:
        shutil.rmtree(shards)
    return config


def _fetch_next(store: Store, artifact: str, shards: Path) -> bool:
    for uri in store.find(artifact):
        if uri.endswith(".safetensors") and not (path := shards / PurePosixPath(uri).name).exists():
            store.download(uri, path)
            return True
    return False
