"""Where an artifact goes: a folder, or a prefix in S3."""

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from seatrial_common.errors import FinalError, SeatrialError
from seatrial_common.settings import StoreSettings, load
from seatrial_common.store import Store, is_s3


@dataclass(frozen=True)
class Destination:
    uri: str
    take: Callable[[Path], object]
    """Moves a local file there, under its own name."""


def open_destination(location: str) -> AbstractContextManager[Destination]:
    """Refuses a place that holds anything, and leaves nothing there if the body fails."""
    return _prefix(location.rstrip("/") + "/") if is_s3(location) else _folder(Path(location).resolve())


@contextmanager
def _folder(folder: Path) -> Iterator[Destination]:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise _occupied(folder)
    # The folder may be a mount point or someone's working directory, so it is filled and never replaced.
    existed, draft = folder.exists(), folder / f".draft-{uuid.uuid4().hex[:8]}"
    try:
        draft.mkdir(parents=True)
    except OSError as error:
        raise FinalError("destination_unwritable", f"{folder}: {error.strerror}.", "Choose another folder.") from None
    taken: list[str] = []

    def take(path: Path) -> None:
        shutil.copyfile(path, draft / path.name)  # Not a move: safetensors writes files that only we can read.
        path.unlink()
        taken.append(path.name)

    try:
        yield Destination(str(folder), take)
    except BaseException:
        shutil.rmtree(draft if existed else folder, ignore_errors=True)
        raise
    for name in taken:
        (draft / name).rename(folder / name)
    draft.rmdir()


@contextmanager
def _prefix(prefix: str) -> Iterator[Destination]:
    store = Store(load(StoreSettings))
    store.ensure_bucket(prefix)
    if store.find(prefix):
        raise _occupied(prefix)

    def take(path: Path) -> None:
        store.upload(path, prefix + path.name)
        path.unlink()

    try:
        yield Destination(prefix, take)
    except BaseException:
        with suppress(SeatrialError):
            store.remove(prefix)
        raise


def _occupied(location: object) -> FinalError:
    return FinalError("destination_not_empty", f"{location} is not empty.", "Choose a new place, or empty this one.")
