"""A Mistral repo with `tekken.json`. `make test-images` runs this beside mistral-common, as the GPU image has it."""

import base64
import json

import pytest

from seatrial_common.contract.predict import PredictRequest
from tests.support import tiny
from tests.support.artifacts import quantize
from tests.support.serving import opened

SPECIAL = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"]
SPECIAL += ["[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"]
SPECIAL += ["[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"]
SIZE = 256 + len(SPECIAL)
TEKKEN = {
    "config": {
        "pattern": r"\s+|\S+",
        "num_vocab_tokens": 256,
        "default_vocab_size": SIZE,
        "default_num_special_tokens": len(SPECIAL),
        "version": "v7",
    },
    "vocab": [
        {"rank": it, "token_bytes": base64.b64encode(bytes([it])).decode(), "token_str": None} for it in range(256)
    ],
    "special_tokens": [{"rank": rank, "token_str": text, "is_control": True} for rank, text in enumerate(SPECIAL)],
}


@pytest.mark.parametrize("alone", [False, True], ids=["beside tokenizer.json", "alone"])
async def test_it_is_served(tmp_path, alone):
    source = tiny.causal_lm(tmp_path / "source", "mistral", vocab_size=SIZE)
    (source / "tekken.json").write_text(json.dumps(TEKKEN))
    for name in ("tokenizer.json", "tokenizer_config.json") if alone else ():
        (source / name).unlink()
    quantize(source, tmp_path / "artifact")
    async with opened(tmp_path / "artifact", formatter="chat_template") as predictor:
        reply = await predictor.predict(PredictRequest(chat_history=[{"sender": "user", "message": "Ahoy é"}]))
    assert ("user: Ahoy é" in reply.model_input, reply.usage.completion_tokens > 0) == (True, True)
