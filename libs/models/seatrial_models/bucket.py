"""Reads a model's files from the objects under an `s3://` prefix."""

from collections.abc import Iterable

from seatrial_common.errors import SubmissionError
from seatrial_common.storage.store import Store
from seatrial_models.files import Files, folders_with_config

_MAX_OBJECTS = 10_000


class S3Files(Files):
    def __init__(self, store: Store, prefix: str) -> None:
        """List the objects under a prefix, which ends with a slash."""
        self._store = store
        self.repo = prefix
        if len(found := store.objects(prefix, _MAX_OBJECTS + 1)) > _MAX_OBJECTS:
            message = f"{prefix} has over {_MAX_OBJECTS:,} objects."
            raise SubmissionError("too_large", message, "Name the prefix of the model itself.")
        self._sizes = {each.uri.removeprefix(prefix): each.size for each in found}
        self.names = frozenset(name for name in self._sizes if name and "/" not in name)

    def model_folders(self) -> list[str]:
        return folders_with_config(self._sizes)

    def fingerprint(self, name: str) -> Iterable[bytes]:
        return [self.repo.encode(), self._store.tag(self.repo + name).encode()]

    def size(self, name: str) -> int:
        return self._sizes[name]

    def read(self, name: str, start: int, stop: int) -> bytearray:
        return bytearray(self._store.read(self.repo + name, start, stop) if stop > start else b"")
