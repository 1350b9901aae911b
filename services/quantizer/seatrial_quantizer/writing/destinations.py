"""Opens the folder or the S3 prefix that an artifact is written to."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from seatrial_common.contract.repos import is_s3
from seatrial_common.errors import FinalError, SeatrialError
from seatrial_common.settings import StoreSettings, load
from seatrial_common.storage.store import Store
from seatrial_models.files import Files, Folder
from seatrial_quantizer.writing.uploads import TRIES, Uploads


class Sink(Protocol):
    def write(self, data: bytes | memoryview, /) -> object: ...

    def close(self) -> None: ...


class Destination(Protocol):
    uri: str

    def create(self, name: str) -> Sink: ...

    def flush(self) -> Files:
        """Wait until every closed file is stored, and return the files for reading."""


def open_destination(location: str) -> AbstractContextManager[Destination]:
    """Open an empty folder or prefix. If the body of the context fails, nothing is left there."""
    return _prefix(location.rstrip("/") + "/") if is_s3(location) else _folder(Path(location).resolve())


class _Draft:
    """A hidden folder inside the destination, which holds the files until all of them are written."""

    def __init__(self, folder: Path) -> None:
        self.uri = str(folder)
        self.path = folder / f".draft-{uuid.uuid4().hex[:8]}"
        self.files: dict[str, Sink] = {}

    def create(self, name: str) -> Sink:
        return self.files.setdefault(name, (self.path / name).open("wb"))

    def flush(self) -> Files:
        return Folder(self.path)


@contextmanager
def _folder(folder: Path) -> Iterator[Destination]:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise _occupied(folder)
    # The folder may be a mount point or someone's working directory, so it is filled and never replaced.
    existed = folder.exists()
    draft = _Draft(folder)
    try:
        draft.path.mkdir(parents=True)
    except OSError as error:
        raise FinalError("destination_unwritable", f"{folder}: {error.strerror}.", "Choose another folder.") from None
    try:
        yield draft
    except BaseException:
        for file in draft.files.values():
            with suppress(OSError):
                file.close()
        shutil.rmtree(draft.path if existed else folder, ignore_errors=True)
        raise
    for name in draft.files:
        (draft.path / name).rename(folder / name)
    draft.path.rmdir()


@contextmanager
def _prefix(prefix: str) -> Iterator[Destination]:
    store = Store(load(StoreSettings), TRIES)
    store.ensure_bucket(prefix)
    if store.find(prefix):
        raise _occupied(prefix)
    uploads = Uploads(store, prefix)
    try:
        yield uploads
        uploads.flush()
    except BaseException:
        uploads.stop()
        with suppress(SeatrialError):
            store.remove(prefix)
        raise
    uploads.stop()


def _occupied(location: object) -> FinalError:
    return FinalError("destination_not_empty", f"{location} is not empty.", "Choose a new place, or empty this one.")
