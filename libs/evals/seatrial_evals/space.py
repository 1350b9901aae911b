"""The space that `seatrial tune` searches: the values to try for each setting, and their combinations."""

import itertools
import math
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, JsonValue, StringConstraints, model_validator

from seatrial_common.contract.base import Record
from seatrial_common.contract.generation import MinP, Penalty, RepetitionPenalty, Temperature, TopK, TopP
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.submission import Submission
from seatrial_evals.suites import Suite

MAX_CANDIDATES = 1024
_WITHOUT_EFFECT_WHEN_GREEDY = ("top_p", "min_p", "top_k")

_OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_Text = Annotated[str, StringConstraints(strip_whitespace=True)]


class Candidate(Record):
    """One value for each setting. A setting that is null is not set."""

    system_prompt: str | None = None
    adapter: str | None = None
    """An adapter's repo. Null stands for the weights of the submission that is being tuned."""
    sampling: dict[str, int | float] = Field(default={})

    @classmethod
    def of(cls, submission: Submission) -> Self:
        sampling = submission.generation_params.model_dump(include=SAMPLING.intersection(submission.explicit))
        return cls(system_prompt=submission.system_prompt, sampling=sampling)

    def changed(self, values: Mapping[str, JsonValue]) -> Self:
        sampling = self.sampling | {name: value for name, value in values.items() if name in SAMPLING}
        others = {name: value or None for name, value in values.items() if name not in SAMPLING}
        return self.model_copy(update=others | {"sampling": sampling})

    def behaviour(self, suite: Suite) -> str:
        """Return a key that is equal for candidates which answer this suite alike."""
        temperature = self.sampling.get("temperature", 0) if suite.temperature is None else suite.temperature
        ignored = _WITHOUT_EFFECT_WHEN_GREEDY if temperature == 0 else ()
        sampling = {"temperature": 0.0} | {name: float(it) for name, it in self.sampling.items() if name not in ignored}
        return repr((self.system_prompt, self.adapter, sorted(sampling.items())))


class Space(Record):
    """The values to try. A setting that is left out keeps the submission's value."""

    system_prompt: Annotated[list[_Text | None], _OneOrMany] = Field(default=[])
    adapter: Annotated[list[_Text | None], _OneOrMany] = Field(default=[])
    temperature: Annotated[list[Temperature], _OneOrMany] = Field(default=[])
    top_p: Annotated[list[TopP], _OneOrMany] = Field(default=[])
    min_p: Annotated[list[MinP], _OneOrMany] = Field(default=[])
    top_k: Annotated[list[TopK], _OneOrMany] = Field(default=[])
    presence_penalty: Annotated[list[Penalty], _OneOrMany] = Field(default=[])
    frequency_penalty: Annotated[list[Penalty], _OneOrMany] = Field(default=[])
    repetition_penalty: Annotated[list[RepetitionPenalty], _OneOrMany] = Field(default=[])

    @model_validator(mode="after")
    def _has_a_usable_size(self) -> Self:
        if not self.varied:
            raise ValueError(f"it should give values for some of {', '.join(type(self).model_fields)}")
        if (size := math.prod(map(len, self.varied.values()))) > MAX_CANDIDATES:
            raise ValueError(f"it has {size:,} combinations, and the limit is {MAX_CANDIDATES:,}")
        return self

    @property
    def varied(self) -> dict[str, list[JsonValue]]:
        return self.model_dump(exclude_defaults=True)

    def challengers(self, submission: Submission, suite: Suite) -> list[Candidate]:
        """Return the combinations, without any that would answer as the submission or an earlier one does."""
        if submission.provider and any(self.adapter):
            raise InvalidInputError("adapter: a hosted model has no weights here to put one on")
        self._check_against(suite)
        baseline = Candidate.of(submission)
        distinct = {baseline.behaviour(suite): baseline}
        for values in itertools.product(*self.varied.values()):
            candidate = baseline.changed(dict(zip(self.varied, values, strict=True)))
            distinct.setdefault(candidate.behaviour(suite), candidate)
        if len(distinct) == 1:
            raise InvalidInputError(
                "each combination answers as the submission does; at temperature 0, top_p, min_p and top_k do nothing"
            )
        return list(distinct.values())[1:]

    def _check_against(self, suite: Suite) -> None:
        """Refuse a setting that the suite would override, since its winner would then be untested."""
        if self.temperature and suite.temperature is not None:
            raise InvalidInputError("temperature: the suite sets its own, so remove it from one of the files")
        if self.system_prompt and all(case.conversation(suite.system)[0]["role"] == "system" for case in suite.cases):
            raise InvalidInputError(
                "system_prompt: it is used only where a request has none, so move the suite's `system` into this list"
            )


SAMPLING = set(Space.model_fields) - {"system_prompt", "adapter"}
