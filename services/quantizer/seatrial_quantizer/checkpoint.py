"""A source's safetensors files, read one tensor at a time."""

from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from seatrial_common.errors import SubmissionError
from seatrial_common.reports import StepSink
from seatrial_models.loading import read_json
from seatrial_models.sources import Source
from seatrial_quantizer.selection import INDEX, SINGLE

_ITEM_BYTES = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2}


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: str

    @property
    def is_float(self) -> bool:
        """Whether it has one of the types that unquantized weights come in."""
        return self.dtype in _ITEM_BYTES

    @property
    def size(self) -> int:
        size = _ITEM_BYTES.get(self.dtype, 1)
        for length in self.shape:
            size *= length
        return size

    def read(self) -> Tensor:
        with safe_open(self.path, framework="pt") as file:
            tensor: Tensor = file.get_tensor(self.name)
        if self.is_float and not tensor.isfinite().all():
            raise SubmissionError(
                "non_finite_weights", f"{self.name} holds NaN or Inf.", "Submit a checkpoint from before it diverged."
            )
        return tensor


def fetch_weights(source: Source, scratch: Path, on_step: StepSink) -> list[Path]:
    names = [SINGLE] if SINGLE in source.files else _shard_names(source, scratch)
    paths = []
    for done, name in enumerate(names):
        on_step("Downloading", done, len(names))
        paths.append(source.fetch(name, scratch))
    return paths


def list_tensors(paths: list[Path]) -> dict[str, StoredTensor]:
    tensors = {}
    for path in paths:
        try:
            with safe_open(path, framework="pt") as file:
                for name in file.keys():  # noqa: SIM118 - it is no mapping
                    header = file.get_slice(name)
                    tensors[name] = StoredTensor(path, name, tuple(header.get_shape()), header.get_dtype())
        except SafetensorError as error:
            raise SubmissionError(
                "corrupt_weights", f"{path.name} is truncated or is not safetensors: {error}", "Upload it again."
            ) from None
    return tensors


def _shard_names(source: Source, scratch: Path) -> list[str]:
    weight_map = read_json(source.fetch(INDEX, scratch)).get("weight_map")
    if not isinstance(weight_map, dict):
        raise SubmissionError("invalid_file", f"{INDEX} has no weight_map.", "Save the model again.")
    names = sorted({str(name) for name in weight_map.values()})
    if missing := [name for name in names if name not in source.files]:
        raise SubmissionError("missing_shard", f"{INDEX} names {missing[0]}, which is not there.", "Upload it.")
    return names
