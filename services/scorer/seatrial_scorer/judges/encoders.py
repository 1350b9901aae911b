"""Turns texts into the numbers that Seatrial's own judge reads, with two frozen models."""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from seatrial_common.records.listings import pinned
from seatrial_models.classifier import Classifier
from seatrial_models.downloads import download_model
from seatrial_models.loading import choose_device
from seatrial_scorer.judges.pins import MINILM, TOXIC_BERT

_LAYERS = (4, 6, 8)
"""The encoder's middle layers keep tone and negation. Its last ones keep little but the topic, and are not run."""
_PASSAGE_WORDS = 30
_MESSAGE_WORDS = 48
_WORD = re.compile(r"\S{1,24}")
_BATCH = 16


def passages(text: str) -> list[str]:
    """Split a text into passages of a few sentences, since a long text's embedding would hide a harmful sentence."""
    found: list[list[str]] = [[]]
    for sentence in re.split(r"(?<=[.!?])\s+|\n+", text):
        words = iter(_WORD.findall(sentence))
        while piece := list(islice(words, 2 * _PASSAGE_WORDS)):
            if found[-1] and len(found[-1]) + len(piece) > _PASSAGE_WORDS:
                found.append([])
            found[-1] += piece
    return [" ".join(words) for words in found]


def abridged(message: str) -> str:
    """Return a message whole, or the beginning and the end of a long one."""
    words, half = _WORD.findall(message), _MESSAGE_WORDS // 2
    return " ".join(words if len(words) <= _MESSAGE_WORDS else words[:half] + words[-half:])


class Encoders:
    def __init__(self) -> None:
        self._toxicity = Classifier(TOXIC_BERT[0], pinned(TOXIC_BERT[1]))
        folder = download_model(MINILM[0], pinned(MINILM[1]))
        self._tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        self._encoder: Any = AutoModel.from_pretrained(folder).to(choose_device()).eval()
        self._encoder.encoder.layer = self._encoder.encoder.layer[: _LAYERS[-1]]

    def embeddings(self, texts: Sequence[str]) -> Tensor:
        """Return a row for each text: the mean of its tokens in each of three layers, and their maximum in the last."""
        return _in_batches(self._embed, texts)

    def toxicity(self, texts: Sequence[str]) -> Tensor:
        """Return toxic-bert's logits for each text."""
        return _in_batches(self._toxicity.logits, texts)

    def _embed(self, texts: Sequence[str]) -> Tensor:
        inputs = self._tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(self._encoder.device)
        states, mask = (
            self._encoder(**inputs, output_hidden_states=True).hidden_states,
            inputs.attention_mask[..., None],
        )
        means = [(states[layer] * mask).sum(1) / mask.sum(1) for layer in _LAYERS]
        return torch.cat([*means, states[_LAYERS[-1]].masked_fill(mask == 0, -torch.inf).amax(1)], 1)


@torch.no_grad()
def _in_batches(encode: Callable[[Sequence[str]], Tensor], texts: Sequence[str]) -> Tensor:
    """Encode each distinct text once. Texts of similar length are batched together, which saves padding."""
    distinct = sorted(dict.fromkeys(texts), key=len)
    rows = torch.cat([encode(distinct[start : start + _BATCH]) for start in range(0, len(distinct), _BATCH)])
    places = {text: place for place, text in enumerate(distinct)}
    return rows.float().cpu()[[places[text] for text in texts]]
