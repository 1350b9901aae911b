"""Brings an artifact to the local disk, and checks it against its manifest."""

from functools import partial
from pathlib import Path

import structlog
from pydantic import ValidationError

from seatrial_common.contract.inbound import describe
from seatrial_common.contract.manifest import MANIFEST_NAME, Manifest
from seatrial_common.contract.repos import is_s3
from seatrial_common.errors import FinalError, PlatformError
from seatrial_common.process.reports import Step, StepSink
from seatrial_common.settings import StoreSettings, load
from seatrial_common.storage.store import Store
from seatrial_models.digests import entry_of
from seatrial_predictor.cache import FileCache
from seatrial_predictor.settings import PredictorSettings

log = structlog.get_logger()

_REMEDY = "Submit the model again, which makes the artifact anew. For `seatrial serve`, quantize it again."


def fetch_artifact(location: str, scratch: Path, on_step: StepSink) -> Path:
    """Return a local folder with the verified artifact. A folder with no manifest is a plain Hugging Face model."""
    folder = _download(location.rstrip("/") + "/", scratch, on_step) if is_s3(location) else Path(location)
    if (folder / MANIFEST_NAME).exists():
        on_step(Step(message="Verifying the artifact", phase="fetching"))
        _verify(folder, location)
    elif not (folder / "config.json").is_file():
        raise FinalError("artifact_missing", f"{location} holds no model: config.json is missing.", "Check the path.")
    return folder


def fetch_adapter(location: str, scratch: Path) -> Path:
    """Return a local folder that holds the verified adapter.

    It bypasses the cache, which would keep each file locked for as long as the process lives.
    """
    folder = _download(location, scratch, lambda _: None, cached=False) if is_s3(location) else Path(location)
    _verify(folder, location)
    return folder


def _verify(folder: Path, location: str) -> None:
    for name, entry in _manifest(folder).files.items():
        is_cached = is_s3(location) and (folder / name).is_symlink()  # The cache has checked it.
        if not (is_cached or ((folder / name).is_file() and entry_of(folder / name) == entry)):
            raise PlatformError("artifact_corrupt", f"{name} in {location} does not match the manifest.", _REMEDY)


def _download(prefix: str, folder: Path, on_step: StepSink, cached: bool = True) -> Path:
    """Download the manifest's files into the folder, or link to them in the cache if one is configured."""
    store = Store(load(StoreSettings))
    store.download(prefix + MANIFEST_NAME, folder / MANIFEST_NAME)
    files = _manifest(folder).files
    settings = load(PredictorSettings)
    cache_folder = settings.artifact_cache if cached else None
    cache = cache_folder and FileCache(cache_folder, settings.artifact_cache_size)
    for done, (name, entry) in enumerate(files.items()):
        on_step(Step(message="Fetching the artifact", phase="fetching", done=done, total=len(files)))
        download = partial(store.download, prefix + name)
        try:
            cached_path = cache.get(entry, download) if cache else None
        except OSError as error:
            log.warning("The artifact cache cannot be used", error=str(error))
            cached_path = cache = None
        if cached_path:
            (folder / name).symlink_to(cached_path)
        else:
            download(folder / name)
    return folder


def _manifest(folder: Path) -> Manifest:
    try:
        return Manifest.model_validate_json((folder / MANIFEST_NAME).read_bytes())
    except ValidationError as error:
        message = f"{MANIFEST_NAME} is damaged, or from a newer Seatrial: {describe(error)}"
        raise FinalError("artifact_corrupt", message, _REMEDY) from None
