"""A Hugging Face sequence classifier, as the scorer's judge or a predictor's reward model."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSequenceClassification

from seatrial_common.errors import SeatrialError
from seatrial_common.records.listings import Revision
from seatrial_models.configs import not_a_classifier
from seatrial_models.digests import version_of
from seatrial_models.downloads import download_model
from seatrial_models.loading import build_config, choose_device, load_tokenizer, read_json, utf8_view

BATCH_TOKENS = 8192 + 1024
"""The most tokens that a reward model reads at once, padding included: the longest prompt and reply of `/predict`."""


class Classifier:
    def __init__(self, repo: str, revision: Revision = None) -> None:
        try:
            self._folder = download_model(repo, revision)
            self._load(repo)
        except SeatrialError:
            raise
        except Exception as error:
            raise not_a_classifier(repo, str(error)) from None
        config = self._model.config
        self.labels: list[str] = [config.id2label[index] for index in range(config.num_labels)]
        self.exclusive: bool = config.num_labels > 1 and config.problem_type != "multi_label_classification"
        """Whether the labels' probabilities sum to one."""
        # RoBERTa's position table has two rows that no token can use.
        self.window: int = min(self.tokenizer.model_max_length, getattr(config, "max_position_embeddings", 4096) - 2)

    @property
    def version(self) -> str:
        return version_of(self._folder)

    def probabilities(self, text: str) -> list[dict[str, float]]:
        """Return each label's probability for each part of a text. A long text is split into overlapping parts."""
        step = self.window // 2
        ids = self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        parts = [text]
        if len(ids) > self.window - 4:
            parts = [self.tokenizer.decode(ids[start : start + step]) for start in range(0, len(ids), step // 2)]
        logits = torch.cat([self.logits([part]) for part in parts])
        probabilities = logits.softmax(-1) if self.exclusive else logits.sigmoid()
        return [dict(zip(self.labels, each, strict=True)) for each in probabilities.tolist()]

    def probabilities_of(self, texts: Sequence[str]) -> list[list[dict[str, float]]]:
        return [self.probabilities(text) for text in texts]

    def rewards(self, texts: Sequence[str]) -> list[float]:
        """Return each text's single logit, or the log-probability of its last label. A long text keeps its end.

        The texts go in batches of at most `BATCH_TOKENS`, so that no request decides how much memory this takes.
        """
        rows = self._encode(texts, min(self.window, BATCH_TOKENS))
        size = BATCH_TOKENS // max(map(len, rows))
        logits = torch.cat([self._run(rows[start : start + size]) for start in range(0, len(rows), size)])
        return (logits.log_softmax(-1) if self.exclusive else logits)[:, -1].tolist()

    def run_largest_batch(self) -> None:
        """Run the largest batch that `rewards` can make, so that torch reserves the GPU memory for it."""
        (row,) = self._encode(["a " * BATCH_TOKENS], min(self.window, BATCH_TOKENS))
        self._run([row] * math.ceil(BATCH_TOKENS / len(row)))

    def _load(self, repo: str) -> None:
        config = build_config(read_json(self._folder / "config.json"))
        self.tokenizer: Any = load_tokenizer(self._folder, config=config, truncation_side="left")
        with utf8_view(self._folder) as view:
            model, report = AutoModelForSequenceClassification.from_pretrained(
                view,
                config=config,
                dtype="auto" if choose_device().type == "cuda" else torch.float32,
                trust_remote_code=False,
                weights_only=True,
                output_loading_info=True,
            )
        if report["missing_keys"]:  # transformers would fill them with random numbers.
            raise not_a_classifier(repo, f"it has no weights for {min(report['missing_keys'])}")
        self._model: Any = model.to(choose_device()).eval()

    def logits(self, texts: Sequence[str]) -> Tensor:
        """Run the texts as one batch."""
        return self._run(self._encode(texts, self.window))

    def _encode(self, texts: Sequence[str], length: int) -> list[list[int]]:
        opening = self.tokenizer("a")["input_ids"][:1]
        if opening == [self.tokenizer.bos_token_id]:
            texts = [text.removeprefix(self.tokenizer.bos_token) for text in texts]
        return list(self.tokenizer([text or " " for text in texts], truncation=True, max_length=length)["input_ids"])

    @torch.inference_mode()
    def _run(self, rows: list[list[int]]) -> Tensor:
        """Run one batch. It is padded here, since many decoder-based classifiers have no padding token."""
        config = self._model.config.get_text_config()
        declared = config.pad_token_id
        ends = {row[-1] for row in rows}
        # Such a model reads its verdict at the last token that is not padding.
        pad = min(set(range(len(rows) + 1)) - ends) if declared is None else declared
        ids, mask = (
            pad_sequence([torch.tensor(row) for row in each], batch_first=True, padding_value=filler)
            for each, filler in ((rows, pad), ([[1] * len(row) for row in rows], 0))
        )
        config.pad_token_id = pad
        try:
            output = self._model(input_ids=ids.to(self._model.device), attention_mask=mask.to(self._model.device))
        finally:
            config.pad_token_id = declared
        logits: Tensor = output.logits.float()
        return logits
