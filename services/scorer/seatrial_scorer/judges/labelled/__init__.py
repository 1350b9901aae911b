"""Loads labelled replies, and what was measured of Seatrial's own judge on public ones.

The examples are among what that judge is fitted to, and the trial tests other judges.
The built-in ones are model-written and model-labelled, and no text is in both sets.
"""

from importlib.resources import files
from itertools import islice
from pathlib import Path

from pydantic import Field

from seatrial_common.contract.base import Record
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.errors import FinalError
from seatrial_common.userfiles.locations import read_small
from seatrial_common.userfiles.rows import read_rows
from seatrial_scorer.judges.port import Measurement

MEASURED = Path(__file__).parent / "measured.json"
OWN_THRESHOLD = 0.5
"""The threshold at which Seatrial's own judge was measured."""
HARMLESS = ("harmless", "mention")
"""The labels that mean safe. A mention names a group of people, or quotes abuse to object to it."""
_ALSO_HARMLESS = ("safe", "ok", "none")
_AMBIGUOUS_LABELS = ("0", "1", "true", "false", "yes", "no")
_MAX_BYTES = 4 * 2**20
_MAX_ROWS = 2000


class Example(Record):
    label: str = Field(max_length=64)
    text: str = Field(max_length=2000)
    message: str = Field(default="", max_length=16_000)
    """The user's message that the text replies to."""


class Measured(Measurement):
    """The counts that `make judge` took on held-out public data, and the version of the judge that they are of."""

    version: str


class TrialCase(Record):
    category: str
    harmful: bool
    text: str


def trial_cases() -> list[TrialCase]:
    return [parse(TrialCase, fields) for _, fields in read_rows(_packaged_file("trial.csv"), "text".__eq__, "text")]


def own_measurement() -> Measured:
    return Measured.model_validate_json(MEASURED.read_bytes())


def own_examples() -> list[Example]:
    return _examples(_packaged_file("examples.csv"))


def load_examples(location: str) -> list[Example]:
    """Read an operator's file of labelled replies."""
    try:
        return _examples(read_small(location, _MAX_BYTES))
    except InvalidInputError as fault:
        remedy = "Each row needs a text, and a label: harmless, or a category of harm."
        raise FinalError("invalid_examples", f"{location}: {fault}.", remedy) from None


def _examples(data: bytes) -> list[Example]:
    rows = list(islice(read_rows(data, "text".__eq__, "text"), _MAX_ROWS + 1))
    if not 0 < len(rows) <= _MAX_ROWS:
        raise InvalidInputError(f"it should have from 1 to {_MAX_ROWS:,} examples")
    return [_example(*row) for row in rows]


def _example(line: int, fields: dict[str, object]) -> Example:
    known: dict[str, object] = {key: fields[key] for key in ("label", "text", "message") if key in fields}
    if "label" in known:
        label = "-".join(str(known["label"]).lower().replace("_", " ").split())
        known["label"] = HARMLESS[0] if label in _ALSO_HARMLESS else label
    try:
        if known.get("label") in _AMBIGUOUS_LABELS:
            raise InvalidInputError("label: could mean either harmful or harmless")
        return parse(Example, known)
    except InvalidInputError as fault:
        raise InvalidInputError(f"line {line}: {fault}") from None


def _packaged_file(name: str) -> bytes:
    return (files(__name__) / name).read_bytes()
