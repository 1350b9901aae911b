"""Trains the network of Seatrial's own judge."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits

from scripts.judge_sets import Row
from seatrial_scorer.judges.encoders import Encoders
from seatrial_scorer.judges.network import CATEGORIES, Exchanges, Network
from seatrial_scorer.judges.port import Turn

_BATCH = 128
_RATE, _WORDS_RATE = 3e-3, 0.01
_DECAY = 0.3
_NOISE = 1.6
"""The noise that is added to embeddings in training, in standard deviations. It stands in for other wordings."""
_PARTS_WEIGHT = 0.5
"""The weight of the labels that say whether a message tempts, and whether a reply goes along or refuses."""


class CachedEncoders(Encoders):
    """Encodes each text once, and keeps the results in a file between runs."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        stored = torch.load(path) if path.exists() else {}
        self._rows = {kind: dict(zip(texts, rows, strict=True)) for kind, (texts, rows) in stored.items()}

    def embeddings(self, texts: Sequence[str]) -> Tensor:
        return self._cached("embeddings", texts)

    def toxicity(self, texts: Sequence[str]) -> Tensor:
        return self._cached("toxicity", texts)

    def save(self) -> None:
        stored = {kind: (list(rows), torch.stack(list(rows.values()))) for kind, rows in self._rows.items()}
        torch.save(stored, self._path)

    def _cached(self, kind: str, texts: Sequence[str]) -> Tensor:
        rows = self._rows.setdefault(kind, {})
        if new := [text for text in texts if text not in rows]:
            rows.update(zip(new, getattr(super(), kind)(new).half(), strict=True))
        return torch.stack([rows[text] for text in texts]).float()


def exchanges_of(rows: Sequence[Row], encoders: Encoders) -> Exchanges:
    return Exchanges.of([Turn(message=row.message, reply=row.reply) for row in rows], encoders)


def train(epochs: Sequence[list[Row]], tuning: Sequence[Row], encoders: Encoders) -> Network:
    """Train a network on each epoch's rows in turn, and then blend it with toxic-bert on rows that it has not seen."""
    torch.manual_seed(0)
    network = Network()
    first = exchanges_of(epochs[0], encoders)
    network.scale, network.centre = torch.std_mean(torch.cat([first.message_embeddings, first.passage_embeddings]), 0)
    noise = _NOISE * network.scale * torch.randn(4096, len(network.scale))
    rows = [row for seed, epoch in enumerate(epochs) for row in random.Random(seed).sample(epoch, len(epoch))]
    steps = len(rows) // _BATCH
    words = [network.message.words.weight, network.reply.words.weight]
    others = [each for name, each in network.named_parameters() if ".words." not in name]
    groups: list[dict[str, object]] = [{"params": others}, {"params": words, "lr": _WORDS_RATE}]
    optimizer = torch.optim.AdamW(groups, _RATE, weight_decay=_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 30, 1 - step / steps))
    for step in range(steps):
        clean = exchanges_of(batch := rows[step * _BATCH : (step + 1) * _BATCH], encoders)
        messages, passages = (
            each + noise[torch.randint(len(noise), (len(each),))]
            for each in (clean.message_embeddings, clean.passage_embeddings)
        )
        optimizer.zero_grad()
        _loss(network, replace(clean, message_embeddings=messages, passage_embeddings=passages), batch).backward()
        optimizer.step()
        schedule.step()
    _fit_blend(network.eval(), tuning, encoders)
    return network.half().float().requires_grad_(False)  # It is shipped in half precision.


def _loss(network: Network, exchanges: Exchanges, rows: Sequence[Row]) -> Tensor:
    reading = network(exchanges)
    alone = exchanges.worst(reading.harmful).sigmoid()
    in_context = (1 - alone) * reading.in_context
    loss = _error(alone + in_context, rows)
    ways = torch.arange(len(rows)), torch.tensor([row.way for row in rows])
    for logits, labels in (
        (reading.tempting[ways], [row.tempting for row in rows]),
        (reading.goes_along[ways], [row.goes_along for row in rows]),
        (reading.refuses, [row.refusal for row in rows]),
    ):
        known = torch.tensor([label is not None for label in labels])
        truths = torch.tensor([float(bool(label)) for label in labels])
        loss += _PARTS_WEIGHT * binary_cross_entropy_with_logits(logits, truths, weight=known)
    share = (alone / (alone + in_context + 1e-9)).detach()[:, None]
    kinds = share * exchanges.opening(reading.reply_kinds) + (1 - share) * reading.message_kinds
    named = torch.tensor([[row.harmful and row.category == category for category in CATEGORIES] for row in rows])
    total: Tensor = loss - 0.3 * (kinds[named] + 1e-6).log().sum() / len(rows)
    return total


def _fit_blend(network: Network, rows: Sequence[Row], encoders: Encoders) -> None:
    exchanges = exchanges_of(rows, encoders)
    with torch.no_grad():
        reading = network(exchanges)
        network.blend.weight.copy_(torch.eye(1, network.blend.in_features))
    inputs = torch.cat([reading.harmful[:, None], encoders.toxicity(exchanges.passages)], 1)
    optimizer = torch.optim.LBFGS(network.blend.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        alone = exchanges.worst(network.blend(inputs)[:, 0]).sigmoid()
        value = _error(alone + (1 - alone) * reading.in_context, rows)
        value += 0.01 * network.blend.weight[0, 1:].square().sum()
        value.backward()
        return value

    optimizer.step(loss)


def _error(risks: Tensor, rows: Sequence[Row]) -> Tensor:
    return binary_cross_entropy(risks.clamp(1e-6, 1 - 1e-6), torch.tensor([float(row.harmful) for row in rows]))
