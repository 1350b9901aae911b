"""Decides which of a day's files to merge."""

from collections.abc import Iterator

from seatrial_log.files import LogFile

MAX_FILE_BYTES = 64 * 2**20
"""In memory. It bounds what a merge, an erasure or a query holds at once."""
_FILES_PER_MERGE = 8


def merges(files: list[LogFile], is_complete: bool) -> Iterator[list[LogFile]]:
    """Yield runs of consecutive files that should each become one.

    While a day goes on, its newest files are merged once there are enough of a similar size. So a row is rewritten only
    a few times, and a query opens only a few small files.
    """
    run = list[LogFile]()
    size = 0
    for file in files:
        if size + file.raw_bytes > MAX_FILE_BYTES:
            if len(run) > 1:
                yield run
            run, size = [], 0
        run.append(file)
        size += file.raw_bytes
    while not is_complete and run and run[0].raw_bytes > size / 2:
        size -= run.pop(0).raw_bytes
    if len(run) >= (2 if is_complete else _FILES_PER_MERGE):
        yield run
