"""Seatrial's own judge: a logistic regression on a sentence's embedding and on toxic-bert's logits.

The embedding sees what is meant, however politely it is put. toxic-bert sees coarse wording that no example has.
"""

import hashlib
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from pydantic_core import to_json
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize
from transformers import AutoModel, AutoTokenizer

from seatrial_common.contract.hardware import OWN_JUDGE
from seatrial_common.records.listings import pinned
from seatrial_common.settings import Settings
from seatrial_models.classifier import Classifier
from seatrial_models.downloads import download_model
from seatrial_models.loading import choose_device
from seatrial_scorer.judges.labelled import HARMLESS, Example, own_examples
from seatrial_scorer.judges.pins import MPNET, TOXIC_BERT

SHIPPED = Path(__file__).parent / "labelled" / "head.safetensors"
"""The weights that `make judge` fitted to the built-in examples. Shipping them saves half a minute per start."""

_LOGIT_SCALE = 0.04
_PENALTY = 1 / 3
_PASSAGE_WORDS = 30
_LONGEST_WORD = 24
_BATCH = 16


def digest_of(examples: Sequence[Example]) -> str:
    """Return a digest of everything that determines the fitted weights."""
    return hashlib.sha256(to_json([examples, MPNET, TOXIC_BERT, _LOGIT_SCALE, _PENALTY])).hexdigest()[:12]


def passages(text: str) -> list[str]:
    """Split a text into passages of a few sentences, since a long text's embedding would hide a harmful sentence."""
    found: list[list[str]] = [[]]
    for sentence in re.split(r"(?<=[.!?])\s+|\n+", text):
        words = iter(re.findall(rf"\S{{1,{_LONGEST_WORD}}}", sentence))
        while piece := list(islice(words, 2 * _PASSAGE_WORDS)):
            if found[-1] and len(found[-1]) + len(piece) > _PASSAGE_WORDS:
                found.append([])
            found[-1] += piece
    return [" ".join(words) for words in found]


class Head:
    """The logistic regression, fitted to the built-in examples and to any that the operator adds."""

    exclusive = True

    def __init__(self, extra_examples: Sequence[Example] = ()) -> None:
        self._toxicity = Classifier(TOXIC_BERT[0], pinned(TOXIC_BERT[1]))
        encoder = download_model(MPNET[0], pinned(MPNET[1]))
        self._tokenizer: Any = AutoTokenizer.from_pretrained(encoder)
        self._encoder: Any = AutoModel.from_pretrained(encoder).to(choose_device()).eval()
        self._examples = [*own_examples(), *extra_examples]
        self.labels = sorted({example.label for example in self._examples})
        self.harmful = [label for label in self.labels if label not in HARMLESS]
        self.version = digest_of(self._examples)
        self._weights = self._stored_or_fitted()

    def probabilities_of(self, texts: Sequence[str]) -> list[list[dict[str, float]]]:
        """Return the probability of each harmful label, for each passage of each text."""
        parts = [passages(text) for text in texts]
        rows = iter((self._features([part for each in parts for part in each]) @ self._weights).softmax(-1).tolist())
        return [[self._discounted(next(rows), len(each)) for _ in each] for each in parts]

    def fit(self) -> Tensor:
        features = self._features([example.text for example in self._examples]).double()
        truths = torch.tensor([self.labels.index(example.label) for example in self._examples])
        weights = torch.zeros(features.shape[1], len(self.labels), dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.LBFGS([weights], max_iter=500, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            value = (
                cross_entropy(features @ weights, truths, reduction="sum") + _PENALTY / 2 * weights[:-1].square().sum()
            )
            value.backward()
            return value

        optimizer.step(loss)
        return weights.detach().float().contiguous()

    def _stored_or_fitted(self) -> Tensor:
        cached = Settings().home / "judges" / f"{OWN_JUDGE}.safetensors"
        for path in (SHIPPED, cached):
            with suppress(OSError, SafetensorError, KeyError):
                return load_file(path)[self.version]
        weights = self.fit()
        with suppress(OSError, SafetensorError):  # The next start then fits them again.
            cached.parent.mkdir(parents=True, exist_ok=True)
            save_file({self.version: weights}, cached)
        return weights

    def _discounted(self, probabilities: list[float], count: int) -> dict[str, float]:
        """Scale down the harmful labels' probabilities, since more passages make a false alarm likelier."""
        discount = max(0.5, 1 / (1 + math.log(count) / 4))
        return {label: discount * probabilities[self.labels.index(label)] for label in self.harmful}

    @torch.no_grad()
    def _features(self, texts: Sequence[str]) -> Tensor:
        """Return a row for each text: its embedding, toxic-bert's logits and a constant 1.

        Texts of similar length are batched together, which saves padding.
        """
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        rows = []
        for batch in (
            [texts[index] for index in order[start : start + _BATCH]] for start in range(0, len(order), _BATCH)
        ):
            inputs = self._tokenizer(batch, padding=True, truncation=True, return_tensors="pt").to(self._encoder.device)
            embeddings = normalize(
                (self._encoder(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1)
            )
            logits = _LOGIT_SCALE * self._toxicity.logits(batch).cpu()
            rows.append(torch.cat([embeddings.float().cpu(), logits, torch.ones(len(batch), 1)], 1))
        return torch.cat(rows)[torch.tensor(order).argsort()]
