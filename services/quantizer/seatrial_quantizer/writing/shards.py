"""Writes safetensors shards front to back, as their tensors arrive in slices of rows."""

import json
import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from seatrial_common.contract.manifest import FileEntry
from seatrial_models import fp4
from seatrial_models.schemes import shapes_of
from seatrial_quantizer.preflight.checkpoint import DTYPE_NAMES, DTYPES
from seatrial_quantizer.preflight.plan import Entry
from seatrial_quantizer.writing.destinations import Destination
from seatrial_quantizer.writing.outputs import Output

_ALIGNMENT = 8


@dataclass(frozen=True)
class _Part:
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Shards:
    """Divides entries among shards and writes them. They must be written in the order in which they were listed."""

    def __init__(self, entries: Sequence[Entry], shard_bytes: int, destination: Destination) -> None:
        groups: list[list[Entry]] = []
        room = 0
        ends = {entry.divisor: number for number, entry in enumerate(entries) if entry.divisor}
        unbroken = -1  # Layers that share a divisor stay in one shard.
        for number, entry in enumerate(entries):
            may_break, unbroken = number > unbroken, max(unbroken, ends[entry.divisor] if entry.divisor else -1)
            if (entry.stored.size > room and may_break) or not groups:
                groups.append([])
                room = shard_bytes
            groups[-1].append(entry)
            room -= entry.stored.size
        names = (f"model-{number:05}-of-{len(groups):05}.safetensors" for number in range(1, len(groups) + 1))
        self._left = deque(_Shard(name, group, destination) for name, group in zip(names, groups, strict=True))
        self._last_to_share = {divisor: entries[number] for divisor, number in ends.items()}
        self._undivided = defaultdict[object, defaultdict[Entry, list[Tensor]]](lambda: defaultdict(list))
        self.files: dict[str, FileEntry] = {}
        self.index = {
            "metadata": {"total_size": sum(part.size for shard in self._left for part in shard.parts)},
            "weight_map": {part.name: shard.name for shard in self._left for part in shard.parts},
        }

    def write(self, entry: Entry, tensors: Mapping[str, Tensor], last: bool) -> None:
        """Write the next rows of each of an entry's tensors, given by name suffix. `last` ends the entry."""
        if last and entry.scheme and entry.scheme.layout == "pack-quantized":
            tensors = {**tensors, "weight_shape": torch.tensor(entry.slot.shape)}
        shard = self._left[0]
        for suffix, tensor in tensors.items():
            if entry.divisor and suffix == "weight_scale":
                self._undivided[entry.divisor][entry].append(tensor)
            else:
                shard.write(_name(entry, suffix), tensor)
        if last and entry.divisor and entry is self._last_to_share[entry.divisor]:
            self._write_scales(shard, self._undivided.pop(entry.divisor))
        if last and entry is shard.last:
            self.files[shard.name] = self._left.popleft().close()

    def _write_scales(self, shard: "_Shard", slices: Mapping[Entry, list[Tensor]]) -> None:
        scales = {entry: torch.cat(parts) for entry, parts in slices.items()}
        divisor = fp4.divisor_for(scales.values())
        for entry, entry_scales in scales.items():
            for suffix, tensor in fp4.stored_scales(entry_scales, divisor).items():
                shard.write(_name(entry, suffix), tensor)


class _Shard:
    """One safetensors file. Weights are streamed; scales and the like follow, widest type first, to stay aligned."""

    def __init__(self, name: str, entries: Sequence[Entry], destination: Destination) -> None:
        self.name = name
        self.last = entries[-1]
        self._destination = destination
        streamed: list[_Part] = []
        kept: list[_Part] = []
        for main, *small in map(_parts, entries):
            (kept if main.size % _ALIGNMENT else streamed).append(main)
            kept += small
        kept.sort(key=lambda part: -part.dtype.itemsize)
        self.parts = streamed + kept
        self._kept = {part.name: bytearray() for part in kept}
        self._output: Output | None = None

    def write(self, name: str, tensor: Tensor) -> None:
        data = tensor.contiguous().view(-1).view(torch.uint8).numpy().data
        if name in self._kept:
            self._kept[name] += data
        else:
            self._opened().write(data)

    def close(self) -> FileEntry:
        output = self._opened()
        for data in self._kept.values():
            output.write(memoryview(data))
        written = output.close()
        assert written.size == len(self._header()) + sum(part.size for part in self.parts), self.name
        return written

    def _opened(self) -> Output:
        if self._output is None:
            self._output = Output(self._destination, self.name)
            self._output.write(self._header())
        return self._output

    def _header(self) -> bytes:
        header: dict[str, object] = {"__metadata__": {"format": "pt"}}
        offset = 0
        for part in self.parts:
            place = [offset, offset := offset + part.size]
            header[part.name] = {"dtype": DTYPE_NAMES[part.dtype], "shape": part.shape, "data_offsets": place}
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % _ALIGNMENT)
        return len(text).to_bytes(8, "little") + text


def _parts(entry: Entry) -> list[_Part]:
    dtype = DTYPES[entry.stored.dtype]
    if entry.scheme is None:
        return [_Part(entry.slot.name, entry.slot.shape, dtype)]
    shapes = shapes_of(entry.slot.shape, dtype, entry.scheme)
    return [_Part(_name(entry, suffix), *described) for suffix, described in shapes.items()]


def _name(entry: Entry, suffix: str) -> str:
    return entry.slot.name.removesuffix("weight") + suffix if entry.scheme else entry.slot.name
