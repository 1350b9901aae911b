"""Reads the tensors of an artifact or a plain model folder on demand."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from seatrial_common.errors import SubmissionError
from seatrial_models.loading import read_json
from seatrial_models.schemes import EXPERTS

PARTS = ("weight", "weight_packed", "weight_scale", "weight_global_scale", "weight_shape", "weight_zero_point")


class Tensors(Mapping[str, Tensor]):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._saved = read_json(folder / "config.json")
        self._files: dict[str, Any] = {}
        for path in _shards_in(folder):
            try:
                file = safe_open(path, "pt")
            except SafetensorError as error:
                raise SubmissionError("invalid_file", f"{path} is damaged: {error}", "Save the model again.") from None
            self._files.update(dict.fromkeys(file.keys(), file))

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._files:
            remedy = "Make an artifact of it with `seatrial quantize`."
            raise SubmissionError("missing_tensor", f"The safetensors in {self._folder} lack {name}.", remedy)
        tensor: Tensor = self._files[name].get_tensor(name)
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def layer(self, name: str) -> tuple[dict[str, Tensor], int]:
        """Return a layer's tensors by name suffix, and its bits, which are 0 if it is not quantized."""
        if f"{name}.weight_scale" not in self:
            return {"weight": self[f"{name}.weight"]}, 0
        return {part: self[f"{name}.{part}"] for part in PARTS if f"{name}.{part}" in self}, self._bits(name)

    def _bits(self, layer: str) -> int:
        try:
            usual, *others = self._saved["quantization_config"]["config_groups"].values()
            if all(other["targets"] == [EXPERTS] for other in others) and f"{layer}.weight_g_idx" not in self:
                bits = (others[0] if others and ".experts." in layer else usual)["weights"]["num_bits"]
                if bits in (4, 8):
                    return int(bits)
        except (KeyError, ValueError, TypeError):
            pass
        message = "The weights are quantized in a way that no profile has."
        raise SubmissionError("unknown_quantization", message, "Use `seatrial quantize`.")


def _shards_in(folder: Path) -> list[Path]:
    """Return the weight files that transformers would choose, since an earlier save may have left others."""
    found = sorted(folder.glob("model*.safetensors"))
    if (single := folder / "model.safetensors") in found:
        return [single]
    if (index := folder / "model.safetensors.index.json").exists():
        named = set(read_json(index).get("weight_map", {}).values())
        return [path for path in found if path.name in named]
    return found
