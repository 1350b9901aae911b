"""Holds a request's candidates to a JSON Schema, by llguidance."""

import torch
from llguidance import LLMatcher, LLTokenizer
from torch import Tensor

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_predictor.engines.port import GenerationRequest


class Grammar:
    def __init__(self, order: GenerationRequest, tokenizer: LLTokenizer) -> None:
        matcher = LLMatcher(tokenizer, LLMatcher.grammar_from_json_schema(order.schema or {}), log_level=0)
        self._matchers = [matcher.deep_copy() for _ in range(order.candidates)]
        self._ends = sorted(order.end_tokens)

    def allowed(self, owners: list[int], width: int) -> Tensor:
        """For each of these candidates, which tokens may come next."""
        allowed = torch.zeros(len(owners), width, dtype=torch.bool)
        for row, matcher in zip(allowed, (self._matchers[owner] for owner in owners), strict=True):
            mask = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)[:width]
            if matcher.is_error():
                raise InvalidInputError(f"the schema cannot be enforced: {matcher.get_error().splitlines()[0][:300]}")
            row[: len(mask)] = mask > 0
            row[[end for end in self._ends if end < width]] = matcher.is_accepting()
        return allowed

    def advance(self, owner: int, token: int) -> None:
        if token not in self._ends:
            self._matchers[owner].consume_token(token)
