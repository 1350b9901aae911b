"""Writes the files of an artifact. Importing this loads no torch."""

import hashlib
import json

from seatrial_common.contract.manifest import FileEntry
from seatrial_quantizer.writing.destinations import Destination


class Output:
    """A file of the artifact, whose digest is computed as it is written."""

    def __init__(self, destination: Destination, name: str) -> None:
        self._sink = destination.create(name)
        self._digest = hashlib.sha256()
        self._size = 0

    def write(self, data: bytes | memoryview) -> None:
        self._digest.update(data)
        self._sink.write(data)
        self._size += len(data)

    def close(self) -> FileEntry:
        self._sink.close()
        return FileEntry(size=self._size, sha256=self._digest.hexdigest())


def write_file(destination: Destination, name: str, data: bytes) -> FileEntry:
    output = Output(destination, name)
    output.write(data)
    return output.close()


def as_json(content: object) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()
