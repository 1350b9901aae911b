"""Makes a training set and a test set in one of the export formats, without duplicates and without leaks."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import assert_never

from pydantic_core import from_json

from seatrial_common.contract.examples import Example, Format
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.suites import MAX_SUITE_BYTES
from seatrial_evals.backtests.structure import Reply
from seatrial_evals.exports.conversations import Exchange, Json, UnusableError
from seatrial_evals.exports.opinions import Opinions
from seatrial_evals.fields import read_case
from seatrial_evals.schemas import unfenced
from seatrial_evals.suites import MAX_CASES

_RUBRIC = "It agrees in substance with this answer, in any wording:\n"


@dataclass
class Dataset:
    train: list[Json] = field(default_factory=list)
    test: list[Json] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    """How many examples gave no row, by the reason."""


def build(examples: Iterable[Example], form: Format, test_share: float, seed: int, approved_only: bool) -> Dataset:
    """Split the examples by user, and make the rows for each distinct prompt.

    The split does not depend on the format, so a suite's test cases are also absent from the rows to train on.
    """
    dataset = Dataset()
    by_prompt = defaultdict[str, list[Exchange]](list)
    for example in {(each.id, each.beaten is None): each for each in examples}.values():
        try:
            by_prompt[(exchange := Exchange.of(example)).prompt_key].append(exchange)
        except UnusableError as reason:
            dataset.left_out[str(reason)] += 1
    for exchanges in by_prompt.values():
        for_training, held_out = list[Exchange](), list[Exchange]()
        for each in exchanges:
            (held_out if _is_held_out(each.owner, test_share, seed) else for_training).append(each)
        side, other_side = (for_training, held_out) if for_training else (held_out, [])
        try:
            rows = _rows(side[0], _opinions(side, other_side), form, approved_only)
        except UnusableError as reason:
            dataset.left_out[str(reason)] += len(exchanges)
            continue
        (dataset.train if for_training else dataset.test).extend(rows)
        dataset.left_out += Counter({"repeats a prompt": len(exchanges) - len(rows)})
    for rows in (dataset.train, dataset.test):
        if form is Format.SUITE:
            dataset.left_out += Counter({"is past a suite's size limit": _cut_to_suite_limits(rows)})
        _give_all_the_same_columns(rows)
    return dataset


def as_line(row: Json) -> bytes:
    return json.dumps(row, ensure_ascii=False).encode(errors="replace") + b"\n"


def _is_held_out(owner: str, share: float, seed: int) -> bool:
    """Decide by a digest, so that a user stays on the same side in every later export."""
    digest = hashlib.sha256(f"{seed} {owner}".encode(errors="replace")).digest()
    return int.from_bytes(digest[:8]) < share * 2**64


def _opinions(side: list[Exchange], other_side: list[Exchange]) -> Opinions:
    """Gather one side's opinions. The other side lends no text, but a reply that it rejects is not imitated."""
    own, others = Opinions(), Opinions()
    for exchange in side:
        own.add(exchange)
    for exchange in other_side:
        others.add(exchange)
    own.not_to_imitate |= {key for key, count in others.approval.items() if count + own.approval[key] < 0}
    return own


def _rows(newest: Exchange, opinions: Opinions, form: Format, approved_only: bool) -> list[Json]:
    rows: list[Json]
    tools = {"tools": newest.tools} if newest.tools else {}
    match form:
        case Format.SFT | Format.SUITE:
            if (best := opinions.best(approved_only)) is None:
                raise UnusableError("has no approved reply" if approved_only else "is disliked, empty or cut off")
            reply, source = best
            return [_case(source, reply) if form is Format.SUITE else {"messages": [*source.prompt, reply], **tools}]
        case Format.DPO:
            rows = [{"chosen": [chosen], "rejected": [rejected]} for chosen, rejected in opinions.pairs()]
        case Format.KTO:
            rows = [{"completion": [reply], "label": label} for reply, label in opinions.labels()]
        case _:
            assert_never(form)
    if not rows:
        raise UnusableError("has no better and worse reply" if form is Format.DPO else "has no verdict")
    return [{"prompt": newest.prompt, **row, **tools} for row in rows]


def _case(source: Exchange, message: Json) -> Json:
    """Return a case that checks a label exactly, JSON by its value, and free text by a rubric."""
    reply = Reply.of(message)
    if source.tools or reply.calls or any(each["role"] == "tool" or "tool_calls" in each for each in source.prompt):
        raise UnusableError("uses tools, which a suite cannot offer")
    case: Json = {
        "id": source.example.id,  # By this id, erasure finds the case in a suite that has been uploaded.
        "messages": [{"role": each["role"], "content": each["content"]} for each in source.prompt],
    }
    if reply.kind == "json":
        case["json_schema"] = {"const": from_json(unfenced(reply.text))}
    else:
        case |= {"exact": [reply.text]} if reply.kind == "label" else {"rubric": _RUBRIC + reply.text}
    try:
        read_case("", 0, case)
    except InvalidInputError:
        raise UnusableError("makes no valid case") from None
    return case


def _cut_to_suite_limits(cases: list[Json]) -> int:
    """Keep the newest cases that a suite has room for, and return how many were dropped."""
    room, count = MAX_SUITE_BYTES, len(cases)
    cases[:] = [case for case in cases[:MAX_CASES] if (room := room - len(as_line(case))) >= 0]
    return count - len(cases)


def _give_all_the_same_columns(rows: list[Json]) -> None:
    """`datasets` takes the columns and their types from the start of a file, so rows with tools go first."""
    if any("tools" in row for row in rows):
        rows.sort(key=lambda row: "tools" not in row)
        for row in rows:
            row.setdefault("tools", None)
