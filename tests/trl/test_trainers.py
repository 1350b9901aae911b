"""Feeds exports to TRL's real trainers. `make test-trl` runs this, with TRL in an environment of its own."""

import json
import math
import os
import subprocess
from importlib.resources import files
from pathlib import Path

import pytest

from seatrial_common.contract.examples import Example, Format
from seatrial_evals.exports.dataset import as_line, build
from tests.support import tiny

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".venv-trl/bin/python"
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
TOOL = {"type": "function", "function": {"name": "tide", "parameters": {"properties": {"port": {"type": "string"}}}}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A tiny model with a real chat template, which renders tools and calls."""
    folder = tiny.causal_lm(tmp_path_factory.mktemp("model"))
    (folder / "chat_template.jinja").write_text((files("trl") / "chat_templates/qwen2_5.jinja").read_text())
    return folder


def called(arguments):
    call = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def traffic():
    for number in range(24):
        request = {"messages": [{"role": "user", "content": f"Tide {number}?"}]}
        reply, correction = ({"role": "assistant", "content": text} for text in ("Never.", "At noon."))
        if number % 2:  # Arguments differ in their keys and types, which a table's column must not blur.
            request["tools"] = [TOOL]
            reply, correction = called({"port": 7}), called({"port": "Hull"} if number % 4 == 1 else {"day": 2})
        yield Example(id=f"req_{number}", user=f"u{number}", request=request, reply=reply, correction=correction)


@pytest.mark.parametrize(("trainer", "form"), [("SFT", "sft"), ("DPO", "dpo"), ("KTO", "kto"), ("Reward", "dpo")])
def test_the_trainer_takes_the_export_as_it_is(model, tmp_path, trainer, form):
    dataset = build(traffic(), Format(form), 0.3, 0, approved_only=False)
    (export := tmp_path / "export").mkdir()
    for part in ("train", "test"):
        (export / f"{part}.jsonl").write_bytes(b"".join(map(as_line, getattr(dataset, part))))
    command = [PYTHON, Path(__file__).with_name("train.py"), trainer, model, export]
    done = subprocess.run(command, env=os.environ | OFFLINE, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert (found["rows"], math.isfinite(found["loss"] + found["eval_loss"])) == (len(dataset.train), True)
    for rendered in ('"arguments": {"port": "Hull"}', '"arguments": {"day": 2}', '"name": "tide", "param', "At noon."):
        assert rendered in found["text"]
