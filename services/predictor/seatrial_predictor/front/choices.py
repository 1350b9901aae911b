"""One choice of an OpenAI answer. A whole answer's is what a stream's would be if it were sent in one piece."""

import uuid
from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import NamedTuple

from seatrial_models.configs import Json
from seatrial_predictor.engines.port import Alternatives, Scored
from seatrial_predictor.front.calls.literals import to_json
from seatrial_predictor.front.calls.reader import Call
from seatrial_predictor.front.candidates import Candidate
from seatrial_predictor.front.vocabulary import Vocabulary

_LEAST_LOG_PROBABILITY = -9999.0
"""JSON has no infinity."""


class Echo(NamedTuple):
    text: str
    ids: list[int]
    scores: list[Scored]
    """Of all tokens but the first, if log-probabilities are wanted."""


class TextChoice:
    def __init__(self, index: int, vocabulary: Vocabulary, logprobs: bool, echo: Echo | None) -> None:
        self._index = index
        self._vocabulary = vocabulary
        self._logprobs = logprobs
        self._echo = echo
        self._text = self._steps = self._offset = 0
        """How much of each has been given."""

    def news(self, candidate: Candidate, ended: bool) -> Json | None:
        """Every token has its log-probability, an end token too: lm-evaluation-harness counts on that."""
        text = (candidate.text if ended else candidate.settled_text())[self._text :]
        if not (text or ended):
            return None
        self._text += len(text)
        steps: list[tuple[int, float | None, Alternatives]] = [step[:3] for step in candidate.steps[self._steps :]]
        self._steps += len(steps)
        if echo := self._echo:
            self._echo = None
            text = echo.text + text
            scored = [(token, *score) for token, score in zip(echo.ids[1:], echo.scores, strict=False)]
            steps = [(echo.ids[0], None, ()), *scored, *steps]
        logprobs = self._table(steps) if self._logprobs else None
        return {"index": self._index, "text": text, "logprobs": logprobs, "finish_reason": _reason(candidate, ended)}

    def _table(self, steps: Sequence[tuple[int, float | None, Alternatives]]) -> Json:
        def likeliest(token: int, chance: float, alternatives: Alternatives) -> dict[str, float]:
            ranked = sorted([*alternatives, (token, chance)], key=lambda each: each[1])  # Of one text, the best stays.
            return dict(reversed({_text(self._vocabulary.bytes_of(it)): _finite(odds) for it, odds in ranked}.items()))

        texts = [_text(self._vocabulary.bytes_of(token)) for token, _, _ in steps]
        *offsets, self._offset = accumulate(map(len, texts), initial=self._offset)
        return {
            "tokens": texts,
            "token_logprobs": [None if chance is None else _finite(chance) for _, chance, _ in steps],
            "top_logprobs": [None if odds is None else likeliest(token, odds, rest) for token, odds, rest in steps],
            "text_offset": offsets,
        }


class ChatChoice:
    def __init__(self, index: int, vocabulary: Vocabulary, logprobs: bool, stream: bool, continues: bool) -> None:
        self._index = index
        self._vocabulary = vocabulary
        self._logprobs = logprobs
        self._stream = stream
        self._continues = continues
        self._begun = False
        self._content = self._reasoning = self._steps = 0
        """How much of each has been given."""

    def news(self, candidate: Candidate, ended: bool) -> Json | None:
        """White space waits for what follows it, since none stands before a call."""
        content = candidate.text if ended else candidate.settled_text().rstrip()
        content = (content if self._continues else content.lstrip())[self._content :]
        reasoning = candidate.reply.reasoning[self._reasoning :]
        calls = candidate.reply.calls if ended else []
        if self._begun and not (content or reasoning or ended):
            return None
        self._content += len(content)
        self._reasoning += len(reasoning)
        message: Json = {} if self._begun else {"role": "assistant"}
        self._begun = True
        message["content"] = content or (None if calls else "")
        if reasoning:
            message["reasoning_content"] = reasoning
        if calls:
            message["tool_calls"] = [self._call(number, call) for number, call in enumerate(calls)]
        return {
            "index": self._index,
            "delta" if self._stream else "message": message,
            "logprobs": {"content": self._entries(candidate)} if self._logprobs else None,
            "finish_reason": _reason(candidate, ended),
        }

    def _call(self, number: int, call: Call) -> Json:
        """Mistral's templates take only an id of nine letters or digits."""
        function = {"name": call.name, "arguments": to_json(call.arguments)}
        place = {"index": number} if self._stream else {}
        return {**place, "id": uuid.uuid4().hex[:9], "type": "function", "function": function}

    def _entries(self, candidate: Candidate) -> list[Json]:
        """Not of an end token, nor of what a stopping word has cut off."""
        steps = list(takewhile(lambda step: step.offset < candidate.settled, candidate.steps[self._steps :]))
        self._steps += len(steps)
        return [
            {**self._entry(token, chance), "top_logprobs": [self._entry(*each) for each in alternatives]}
            for token, chance, alternatives, _ in steps
        ]

    def _entry(self, token: int, log_probability: float) -> Json:
        data = self._vocabulary.bytes_of(token)
        return {"token": _text(data), "logprob": _finite(log_probability), "bytes": list(data)}


def _reason(candidate: Candidate, ended: bool) -> str | None:
    if not ended:
        return None
    return "length" if not candidate.stopped else "tool_calls" if candidate.reply.calls else "stop"


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _finite(log_probability: float) -> float:
    return max(log_probability, _LEAST_LOG_PROBABILITY)
