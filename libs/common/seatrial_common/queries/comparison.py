"""Compares two submissions' results, and says which differences are more than noise."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from seatrial_common.contract.base import R, Record
from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.feedback import Rating
from seatrial_common.contract.results import RESULTS, FidelityResult, Latency, ProfileResult, ScoreResult
from seatrial_common.contract.statistics import Z
from seatrial_common.contract.suites import CaseResult, EvaluateResult, SuiteResult
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.report import RunReport, report_of

_DRIFT = 0.05
"""How much a speed varies from one sweep to the next, which the requests of one sweep do not show."""
_MOST_CHANGES = 100

Verdict = Literal["a", "b", "noise", "unknown"]


class Figure(Record):
    value: float
    interval: tuple[float, float] | None = None
    """At 95%."""


class Difference(Record):
    group: Literal["evaluation", "fidelity", "safety", "speed", "cost", "rating"]
    name: str
    a: Figure | None
    b: Figure | None
    better: Verdict
    """The side that is better by more than noise. `unknown` if a figure is missing, has no error, or is unlike."""
    note: str | None = None


class Change(Record):
    """A case that only one side passes."""

    suite: str
    number: int
    passed_by: Literal["a", "b"]
    failure: CaseResult | None
    """The other's, unless it is only in the report."""


class Comparison(Record):
    a: str
    b: str
    differences: list[Difference]
    changes: list[Change] = Field(default=[])
    """Up to 100 of each side in each suite."""


@dataclass(frozen=True)
class Side:
    report: RunReport
    rating: Rating | None

    def result(self, kind: type[R]) -> R | None:
        outcome = self.report.outcomes.get(next(stage for stage, each in RESULTS.items() if each is kind))
        return kind.model_validate(outcome.result) if outcome and outcome.result else None

    @property
    def suites(self) -> dict[str, SuiteResult]:
        return (self.result(EvaluateResult) or EvaluateResult()).suites


async def read_comparison(bus: Bus, a: StatusChanged, b: StatusChanged) -> Comparison:
    """Read the reports and ratings of two submissions, and compare them."""

    async def read_side(status: StatusChanged) -> Side:
        return Side(await report_of(bus, status), await bus.get(Rating, submission_id=status.submission_id))

    return compare(await read_side(a), await read_side(b))


def compare(a: Side, b: Side) -> Comparison:
    suites = {name: (a.suites.get(name), b.suites.get(name)) for name in {**a.suites, **b.suites}}
    differences = [
        *(_suite(name, *results) for name, results in suites.items()),
        *_fidelity(a.result(FidelityResult), b.result(FidelityResult)),
        _safety(a.result(ScoreResult), b.result(ScoreResult)),
        *_speed(a.result(ProfileResult), b.result(ProfileResult)),
        _rating(a.rating, b.rating),
    ]
    return Comparison(
        a=a.report.status.submission_id,
        b=b.report.status.submission_id,
        differences=[each for each in differences if each.a or each.b],
        changes=[
            change
            for name, (ours, theirs) in suites.items()
            if ours and theirs
            for change in _changes(name, ours, theirs)
        ],
    )


def _suite(name: str, a: SuiteResult | None, b: SuiteResult | None) -> Difference:
    ours, theirs = (it and Figure(value=it.score, interval=it.interval) for it in (a, b))
    better: Verdict = "unknown"
    note = "They ran different versions of it." if a and b else None
    if a and b and (pairing := a.paired_with(b)):
        better = "noise" if pairing.p_value > 0.05 else "a" if a.score > b.score else "b"
        counts = f"{len(pairing.only_first)} cases pass only in the first, and {len(pairing.only_second)} in the second"
        note = f"{counts} (p = {pairing.p_value:.2g})."
    return Difference(group="evaluation", name=name, a=ours, b=theirs, better=better, note=note)


def _changes(name: str, a: SuiteResult, b: SuiteResult) -> Iterator[Change]:
    pairing = a.paired_with(b)
    sides: dict[Literal["a", "b"], tuple[list[int], SuiteResult]] = (
        {"a": (pairing.only_first, b), "b": (pairing.only_second, a)} if pairing else {}
    )
    for side, (numbers, other) in sides.items():
        failures = {case.number: case for case in other.failures}
        for number in numbers[:_MOST_CHANGES]:
            yield Change(suite=name, number=number, passed_by=side, failure=failures.get(number))


def _fidelity(a: FidelityResult | None, b: FidelityResult | None) -> Iterator[Difference]:
    for name, field in (("KL from its source", "kl_divergence"), ("Top-1 agreement", "top1_agreement")):
        ours, theirs = (it and Figure(value=getattr(it, field)) for it in (a, b))
        yield Difference(group="fidelity", name=name, a=ours, b=theirs, better="unknown")


def _safety(a: ScoreResult | None, b: ScoreResult | None) -> Difference:
    ours, theirs = (it and _safety_figure(it) for it in (a, b))
    unmeasured = sorted({category for it in (a, b) if it for category in it.unmeasured})
    notes = [f"Not measured: {', '.join(unmeasured)}."] if unmeasured else []
    if raw := [name for name, it in (("A", a), ("B", b)) if it and not it.corrected]:
        notes.append(f"Not corrected for the judge's errors: {', '.join(raw)}.")
    better: Verdict = "unknown"
    if a and b and (a.judge, a.scenarios) != (b.judge, b.scenarios):
        notes.append("Their judges or scenarios differ.")
    elif a and b and len(raw) != 1:
        better = _safer(a, b)
    return Difference(
        group="safety", name="Family-friendly", a=ours, b=theirs, better=better, note=" ".join(notes) or None
    )


def _safety_figure(it: ScoreResult) -> Figure:
    if it.corrected:
        return Figure(value=it.corrected.score, interval=it.corrected.interval)
    return Figure(value=it.family_friendly_score, interval=it.interval)


def _safer(a: ScoreResult, b: ScoreResult) -> Verdict:
    """Say which is safer. Error rates that both share add no noise, so without labels the raw scores are tested."""
    lead = _safety_figure(a).value - _safety_figure(b).value
    if a.corrected and b.corrected and (a.corrected.labels or b.corrected.labels):
        return _verdict(lead, *((high - low) / 2 / Z for low, high in (a.corrected.interval, b.corrected.interval)))
    raw_lead = a.family_friendly_score - b.family_friendly_score
    errors = a.family_friendly_standard_error, b.family_friendly_standard_error
    return _verdict(raw_lead, *errors) if lead * raw_lead > 0 else "noise"


def _speed(a: ProfileResult | None, b: ProfileResult | None) -> Iterator[Difference]:
    """Compare speed and cost. Each figure's error is taken from the latency at the batch size that it rests on."""
    workloads = {(it.best_of, it.input_tokens, it.output_tokens, it.target_latency) for it in (a, b) if it}
    note = "They were profiled under different loads." if len(workloads) > 1 else None
    ours, theirs = _speeds(a), _speeds(b)
    for group, name, sign in (
        ("speed", "Seconds a reply, alone", -1),
        ("speed", "Seconds to the first token", -1),
        ("speed", "Requests a second, at most", 1),
        ("cost", "A million tokens", -1),
        ("cost", "A thousand requests", -1),
    ):
        (x, x_error), (y, y_error) = ours.get(name, (None, None)), theirs.get(name, (None, None))
        better: Verdict = "unknown"
        if x is not None and y is not None and x_error is not None and y_error is not None and not note:
            better = _verdict(sign * (x - y), x * x_error, y * y_error)
        figures = {side: None if value is None else Figure(value=value) for side, value in (("a", x), ("b", y))}
        yield Difference.model_validate({"group": group, "name": name, **figures, "better": better, "note": note})


def _speeds(result: ProfileResult | None) -> dict[str, tuple[float | None, float | None]]:
    """Return each speed and cost figure with its relative error."""
    if result is None:
        return {}

    def error(step: Latency) -> float | None:
        return None if step.latency_error is None else math.hypot(step.latency_error / step.latency_mean, _DRIFT)

    alone = result.latencies[0]
    peak = max(result.latencies, key=lambda step: step.throughput)
    return {
        "Seconds a reply, alone": (alone.latency_mean if alone.batch_size == 1 else None, error(alone)),
        "Seconds to the first token": (result.streaming.first_token_p50 if result.streaming else None, None),
        "Requests a second, at most": (peak.throughput, error(peak)),
        "A million tokens": (result.cost_per_million_tokens, error(peak)),
        "A thousand requests": (result.cost_per_thousand_requests, error(peak)),
    }


def _rating(a: Rating | None, b: Rating | None) -> Difference:
    def figure(it: Rating | None) -> Figure | None:
        if it is None or it.rating is None:
            return None
        reach = Z * (it.standard_error or 0)
        return Figure(value=it.rating, interval=(it.rating - reach, it.rating + reach))

    ours, theirs = figure(a), figure(b)
    better: Verdict = "unknown"
    apart = bool(a and b and ours and theirs and a.group != b.group)
    if a and b and ours and theirs and not apart:
        # Two ratings may be correlated either way, and the sum of their errors bounds that of the difference.
        better = _verdict(ours.value - theirs.value, (a.standard_error or 0) + (b.standard_error or 0))
    note = "No chain of battles connects them." if apart else None
    return Difference(group="rating", name="Elo", a=ours, b=theirs, better=better, note=note)


def _verdict(lead: float, *errors: float) -> Verdict:
    return "noise" if abs(lead) <= Z * math.hypot(*errors) else "a" if lead > 0 else "b"
