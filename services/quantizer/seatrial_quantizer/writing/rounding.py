"""Downloads and rounds many slices at once, and hands them on in order."""

import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch
from torch import Tensor

from seatrial_models.files import Files
from seatrial_models.schemes import quantize_rows
from seatrial_quantizer.preflight.checkpoint import SLICE_BYTES, refuse_non_finite, slices, view
from seatrial_quantizer.preflight.headers import CONNECTIONS, StoredTensor
from seatrial_quantizer.preflight.plan import Entry

_AHEAD = CONNECTIONS + 4
"""Requests in memory at once. The consumer's pace holds back the rest."""


@dataclass(frozen=True)
class Slice:
    entry: Entry
    stored: StoredTensor

    @property
    def last(self) -> bool:
        return self.stored.end == self.entry.stored.end


Rounded = tuple[Slice, dict[str, Tensor]]


def round_slices(source: Files, entries: Sequence[Entry], device: torch.device) -> Generator[Rounded, None, None]:
    """Yield each slice of the entries in order, with its tensors quantized by rounding to nearest."""
    # One slice on each core stays in that core's cache, which torch's own threads would give up.
    cores = torch.get_num_threads()
    computing = threading.Semaphore(cores)

    def work(request: list[Slice]) -> list[Rounded]:
        start = request[0].stored.offset
        data = source.read(request[0].stored.file, start, request[-1].stored.end)
        with computing:
            return [(each, _converted(each, view(each.stored, data, start), device)) for each in request]

    ahead: deque[Future[list[Rounded]]] = deque()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(CONNECTIONS)
    try:
        for request in _requests(entries):
            ahead.append(pool.submit(work, request))
            if len(ahead) >= _AHEAD:
                yield from ahead.popleft().result()
        while ahead:
            yield from ahead.popleft().result()
    except BaseException:
        source.close()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def _requests(entries: Sequence[Entry]) -> Iterator[list[Slice]]:
    """Group slices into reads. Small neighbours share one read."""
    request: list[Slice] = []
    for each in (Slice(entry, part) for entry in entries for part in slices(entry.stored, _row_multiple(entry))):
        if request:
            first = request[0].stored
            last = request[-1].stored
            follows = (each.stored.file, each.stored.offset) == (last.file, last.end)
            if not follows or each.stored.end - first.offset > SLICE_BYTES:
                yield request
                request = []
        request.append(each)
    if request:
        yield request


def _row_multiple(entry: Entry) -> int:
    """Return the number of rows that each of an entry's slices must be a multiple of."""
    return max(8, entry.scheme.group_rows if entry.scheme else 1)


def _converted(piece: Slice, values: Tensor, device: torch.device) -> dict[str, Tensor]:
    if piece.entry.scheme is None:
        refuse_non_finite(piece.stored.name, values)
        return {"": values}
    tensors = quantize_rows(values.to(device), piece.entry.scheme)
    refuse_non_finite(piece.stored.name, tensors["weight_scale"])  # A NaN or Inf spreads to its group's scale.
    return {suffix: tensor.cpu() for suffix, tensor in tensors.items()}
