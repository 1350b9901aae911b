import json

import torch
from safetensors.torch import save_file

from seatrial_models.tensors import Tensors


def test_shards_of_an_earlier_save_are_not_read(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    for name, value in (("model-00001-of-00001.safetensors", 1), ("model-00001-of-00002.safetensors", 2)):
        save_file({"weight": torch.tensor(value)}, tmp_path / name)
    index = {"weight_map": {"weight": "model-00001-of-00001.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert Tensors(tmp_path)["weight"] == 1
