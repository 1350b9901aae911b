"""Reads a suite's file: JSON Lines, CSV, JSON or YAML."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, StringConstraints, model_validator

from seatrial_common.contract.base import NotBool, Record
from seatrial_common.contract.generation import Temperature
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.repos import is_s3
from seatrial_common.contract.suites import MAX_SUITE_BYTES
from seatrial_common.errors import FinalError
from seatrial_common.userfiles.decoding import decode
from seatrial_common.userfiles.documents import as_json, yaml_documents
from seatrial_common.userfiles.locations import read_small
from seatrial_common.userfiles.rows import Row, named_rows, read_rows_as_written, without_code_fence
from seatrial_evals.cases import Case, Text
from seatrial_evals.fields import field_for, read_case
from seatrial_evals.suite_yaml import SuiteLoader

MAX_CASES = 20_000
_MAX_YAML = 2**20
"""YAML has a lower limit, because a megabyte takes about five seconds to parse."""
_GRADING_REVISION = 2
"""Raise this whenever cases are sent or graded differently, so that stored results get another version."""


class Suite(Record):
    """An evaluation suite: either cases or tasks of lm-evaluation-harness, and the settings to run them with."""

    cases: list[Case] = Field(default=[])
    system: Text | None = None
    max_tokens: Annotated[PositiveInt, NotBool] = 512
    temperature: Temperature | None = None
    """The sampling temperature. By default it is the submission's, if that sets one, and otherwise 0."""
    timeout: PositiveFloat = 300
    """The seconds to wait for each reply."""
    concurrency: int = Field(default=8, ge=1, le=256)
    tasks: list[Annotated[str, StringConstraints(pattern=r"^\w[\w.:-]*$")]] = Field(default=[], max_length=100)
    """The tasks of lm-evaluation-harness to run instead of cases."""
    limit: PositiveInt | None = None
    """The maximum number of documents from each task."""
    num_fewshot: int | None = Field(default=None, ge=0)
    metric: str | None = None
    include_path: str | None = None
    """A folder of custom task definitions."""
    notes: list[str] = Field(default=[], exclude=True)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.cases) == bool(self.tasks):
            raise ValueError("it should have either cases or tasks" if self.cases else "it has no case")
        inapplicable = (
            ("limit", "num_fewshot", "metric", "include_path")
            if self.cases
            else ("system", "max_tokens", "temperature")
        )
        if conflicts := self.model_fields_set.intersection(inapplicable):
            raise ValueError(f"{min(conflicts)} does not apply to {'cases' if self.cases else 'tasks'}")
        if duplicates := [name for name, count in Counter(case.id for case in self.cases).items() if count > 1]:
            raise ValueError(f"two cases have the id {duplicates[0]}")
        return self

    @property
    def version(self) -> str:
        """A digest of the suite's content and of how replies are graded. The file's format does not affect it."""
        content = self.model_dump(
            mode="json", exclude={"timeout", "concurrency", "include_path"}, exclude_defaults=True
        )
        if self.cases:
            content["grading"] = _GRADING_REVISION
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]

    @property
    def has_rubrics(self) -> bool:
        return any(case.rubric for case in self.cases)


def load_suite(location: str) -> Suite:
    try:
        return parse_suite(read_small(location, MAX_SUITE_BYTES), location, is_local=not is_s3(location))
    except InvalidInputError as fault:
        raise _invalid_suite(location, fault) from None


def parse_suite(data: bytes, location: str, is_local: bool = False) -> Suite:
    """Parse a file's content. Only a local file's `include_path` is taken to begin at the file's folder."""
    try:
        decoded = decode(data)
        settings, rows, unit = _contents(decoded.text, Path(location).suffix.lower())
        if len(found := list(islice(rows, MAX_CASES + 1))) > MAX_CASES:
            raise InvalidInputError(f"it has more than {MAX_CASES:,} cases")
        cases = [read_case(f"{unit} {place}", number, fields) for number, (place, fields) in enumerate(found, 1)]
        notes = decoded.notes(Path(location).name)
        if unread := sorted({name for _, fields in found for name in fields if not field_for(name)}):
            notes.append(f"These fields are not read: {', '.join(unread)[:200]}.")
        if isinstance(folder := settings.get("include_path"), str) and is_local:
            settings["include_path"] = str(Path(location).expanduser().absolute().parent / Path(folder).expanduser())
        if isinstance(tasks := settings.get("tasks"), str):
            settings["tasks"] = tasks.replace(",", " ").split()
        return parse(Suite, {**settings, "cases": cases, "notes": notes})
    except InvalidInputError as fault:
        raise _invalid_suite(location, fault) from None


def _invalid_suite(location: str, fault: InvalidInputError) -> FinalError:
    remedy = "Each case needs a prompt and a check. docs/reference/suites.md has the format."
    return FinalError("invalid_suite", f"{location}: {fault}.", remedy)


def _contents(text: str, suffix: str) -> tuple[dict[str, Any], Iterator[Row], str]:
    """Return the suite's settings, its rows, and the unit that errors count rows in: `line` or `case`."""
    if suffix in (".yaml", ".yml"):
        items = _from_yaml(text)
    else:
        records = read_rows_as_written(text, lambda name: field_for(name) in ("prompt", "messages"), "prompt")
        rows = list(islice(records, MAX_CASES + 1))
        if not _is_whole_suite(items := [fields for _, fields in rows]):
            return {}, iter(rows), "line"
    settings = {key: value for key, value in items[0].items() if value is not None} if _is_whole_suite(items) else {}
    cases = settings.pop("cases", []) if _is_whole_suite(items) else items
    if not (isinstance(cases, list) and all(isinstance(case, dict) for case in cases)):
        raise InvalidInputError("the cases should be a list of objects")
    return settings, named_rows(enumerate((case.items() for case in cases), 1), "case"), "case"


def _from_yaml(text: str) -> list[Any]:
    if len(text) > _MAX_YAML:
        raise InvalidInputError(f"it is over the limit of {_MAX_YAML // 2**20} MiB for YAML; save it as JSON Lines")
    items = [
        item
        for each in yaml_documents(without_code_fence(text), SuiteLoader)
        for item in (each if isinstance(each, list) else [each])
    ]
    try:
        return [json.loads(each) for each in as_json(items, MAX_SUITE_BYTES)]
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"it cannot be read as JSON would be: {error}") from None


def _is_whole_suite(items: list[Any]) -> bool:
    return len(items) == 1 and isinstance(items[0], dict) and bool(items[0].keys() & {"cases", "tasks"})
