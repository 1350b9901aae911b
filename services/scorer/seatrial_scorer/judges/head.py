"""Seatrial's own judge: the shipped network, and a correction to it that is fitted to an operator's examples."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from pydantic_core import to_json
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, pad

from seatrial_common.contract.hardware import OWN_JUDGE
from seatrial_common.settings import Settings
from seatrial_scorer.judges.encoders import Encoders
from seatrial_scorer.judges.labelled import HARMLESS, Example, own_examples
from seatrial_scorer.judges.network import CATEGORIES, Exchanges, Network
from seatrial_scorer.judges.pins import MINILM, TOXIC_BERT
from seatrial_scorer.judges.port import Turn

SHIPPED = Path(__file__).parent / "labelled" / "head.safetensors"
"""The network's weights, which `make judge` fits."""

_FLOOR = 0.003
"""The probability that is added to each label before it is corrected, so that examples can overturn any verdict."""
_PENALTY = 0.005
_ANCHORING = 0.005


def version_of(examples: Sequence[Example] = ()) -> str:
    """Return a digest of everything that determines the judge's probabilities."""
    return hashlib.sha256(SHIPPED.read_bytes() + to_json([examples, MINILM, TOXIC_BERT])).hexdigest()[:12]


class Head:
    exclusive = True

    def __init__(self, examples: Sequence[Example] = ()) -> None:
        self._encoders = Encoders()
        self._network = Network().eval().requires_grad_(False)
        self._network.load_state_dict(load_file(SHIPPED))
        self.harmful = [*CATEGORIES, *sorted({example.label for example in examples} - {*CATEGORIES, *HARMLESS})]
        self.labels = [HARMLESS[0], *self.harmful]
        self.version = version_of(examples)
        self._correction = self._stored_or_fitted(examples) if examples else None

    def probabilities_of(self, turns: Sequence[Turn]) -> list[list[dict[str, float]]]:
        """Return the probability of each harmful label, for each passage of each reply."""
        exchanges = Exchanges.of(turns, self._encoders)
        found = self._shipped_probabilities(exchanges)
        if self._correction is not None:
            found = (self._logits(found) + self._features(exchanges) @ self._correction).softmax(-1)[:, 1:]
        replies = found.split(exchanges.counts.tolist())
        return [[dict(zip(self.harmful, row, strict=True)) for row in reply.tolist()] for reply in replies]

    def _shipped_probabilities(self, exchanges: Exchanges) -> Tensor:
        return self._network.probabilities(
            exchanges, self._network(exchanges), self._encoders.toxicity(exchanges.passages)
        )

    def _logits(self, shipped: Tensor) -> Tensor:
        """Return a logit for each label, harmless and new ones included, from the shipped probabilities."""
        known = torch.cat([1 - shipped.sum(1, keepdim=True), shipped], 1)
        return (pad(known, (0, len(self.labels) - known.shape[1])) + _FLOOR).log()

    def _features(self, exchanges: Exchanges) -> Tensor:
        """Return each passage's embedding, and its product with the message's, which tells contexts apart."""
        replies = self._network.standardized(exchanges.passage_embeddings)
        messages = self._network.standardized(exchanges.message_embeddings) * exchanges.has_message[:, None]
        return torch.cat([normalize(replies), normalize(replies * messages[exchanges.owners])], 1)

    def _fit(self, examples: Sequence[Example]) -> Tensor:
        """Fit a linear correction to the logits. It is held near zero on the built-in examples, to keep it local."""
        exchanges, anchors = (
            Exchanges.of([Turn(message=example.message, reply=example.text) for example in each], self._encoders)
            for each in (examples, own_examples())
        )
        logits = self._logits(self._shipped_probabilities(exchanges))
        features, anchored = self._features(exchanges), self._features(anchors)
        truths = torch.tensor([0 if each.label in HARMLESS else self.labels.index(each.label) for each in examples])
        weights = torch.zeros(features.shape[1], len(self.labels), requires_grad=True)
        optimizer = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            errors = cross_entropy(logits + features @ weights, truths[exchanges.owners], reduction="none")
            value = (errors / exchanges.counts[exchanges.owners]).sum()
            value += _PENALTY * weights.square().sum() + _ANCHORING * (anchored @ weights).square().sum()
            value.backward()
            return value

        optimizer.step(loss)
        return weights.detach()

    def _stored_or_fitted(self, examples: Sequence[Example]) -> Tensor:
        cached = Settings().home / "judges" / f"{OWN_JUDGE}.safetensors"
        with suppress(OSError, SafetensorError, KeyError):
            return load_file(cached)[self.version]
        weights = self._fit(examples)
        with suppress(OSError, SafetensorError):  # The next start then fits them again.
            cached.parent.mkdir(parents=True, exist_ok=True)
            save_file({self.version: weights}, cached)
        return weights
