"""Finds where each tensor lies in a `.bin` checkpoint.

That is a zip of one small pickle and the raw tensors. Loaded onto the meta device, only the pickle is read, and the
tensors are then streamed as those of safetensors are.
"""

import io
import pickle
import re
import zipfile
from typing import Any

import torch

from seatrial_common.errors import SeatrialError, SubmissionError
from seatrial_models.files import LISTING_BYTES, Files
from seatrial_quantizer.preflight.checkpoint import DTYPE_NAMES
from seatrial_quantizer.preflight.headers import ITEM_BYTES, StoredTensor, corrupt, truncated

_RESAVE = "Save the model as safetensors, with `save_pretrained`."


class _SeekableFile(io.RawIOBase):
    """A seekable file over ranged reads."""

    def __init__(self, source: Files, name: str) -> None:
        self._source = source
        self._name = name
        self._at = 0
        self.size = source.size(name)
        self.failure: SeatrialError | None = None
        """The last read error. It is kept here because torch's reader swallows exceptions."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self.size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self.size - self._at))
        try:
            buffer[:count] = self._source.read(self._name, self._at, self._at + count)
        except SeatrialError as error:
            self.failure = error
            raise
        self._at += count
        return count


def read_pickle(source: Files, file: str) -> dict[str, StoredTensor]:
    window = _SeekableFile(source, file)
    if window.read(4) != b"PK\3\4":
        message = f"{file} is not the zip archive that torch has saved since version 1.6."
        raise SubmissionError("unsafe_pickle", message, _RESAVE)
    try:
        _check_archive(window, file)
        window.seek(0)
        loaded = torch.load(io.BufferedReader(window, 4096), map_location="meta", weights_only=True)
    except SeatrialError:
        raise
    except zipfile.BadZipFile:
        raise window.failure or truncated(file, window.size) from None
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        raise _more_than_tensors(file, named[1] if named else "an object") from None
    except Exception as error:
        raise window.failure or corrupt(file, str(error)[:300]) from None
    if not isinstance(loaded, dict):
        raise _more_than_tensors(file, f"a {type(loaded).__name__}")
    tensors = {str(name): _located(file, str(name), value) for name, value in loaded.items()}
    if any(each.dtype in ITEM_BYTES and each.end > window.size for each in tensors.values()):
        raise truncated(file, window.size)
    return tensors


def _check_archive(window: _SeekableFile, file: str) -> None:
    with zipfile.ZipFile(window) as archive:
        for entry in archive.infolist():
            if entry.compress_type != zipfile.ZIP_STORED:
                raise corrupt(file, "it was compressed after torch saved it")
            if "/data/" not in entry.filename and entry.file_size > LISTING_BYTES:
                raise _more_than_tensors(file, f"{entry.file_size:,} bytes in {entry.filename}")
            if entry.filename.endswith("/byteorder") and archive.read(entry) != b"little":
                raise corrupt(file, "it is big-endian")


def _located(file: str, name: str, value: object) -> StoredTensor:
    plain = isinstance(value, torch.Tensor) and value.layout is torch.strided
    storage: Any = value.untyped_storage() if isinstance(value, torch.Tensor) and plain else None
    if not isinstance(value, torch.Tensor) or getattr(storage, "_checkpoint_offset", None) is None:
        raise _more_than_tensors(file, f"{name}, a {type(value).__name__}")
    offset = storage._checkpoint_offset + int(value.storage_offset()) * value.itemsize
    strides = None if value.is_contiguous() else value.stride()
    return StoredTensor(name, file, offset, DTYPE_NAMES.get(value.dtype, str(value.dtype)), tuple(value.shape), strides)


def _more_than_tensors(file: str, what: str) -> SubmissionError:
    return SubmissionError("unsafe_pickle", f"{file} holds more than tensors: {what}.", _RESAVE)
