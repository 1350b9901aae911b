"""Formats the result of each kind of stage for the terminal."""

import json

from rich.console import RenderableType
from rich.filesize import decimal
from rich.text import Text

from seatrial_cli.output import one_line, table
from seatrial_common.contract.results import (
    DeployResult,
    FidelityResult,
    MirrorResult,
    ProfileResult,
    QuantizeResult,
    ScoreResult,
    StressResult,
    TeardownResult,
)
from seatrial_common.contract.suites import CaseResult, EvaluateResult

_MAX_CHARACTERS = 200
_FAILURES_SHOWN = 10
MARKS = {"completed": ("✓", "green"), "failed": ("✗", "red"), "skipped": ("-", "dim")}


def summary(result: object) -> str:
    """Describe a stage's result in one line."""
    match result:
        case QuantizeResult():
            profile = "auto chose " * bool(result.tried) + result.profile
            sizes = f"{profile}: {decimal(result.source_bytes)} to {decimal(result.bytes)}"
            kept = f", {len(result.unquantized)} layers left unquantized" if result.unquantized else ""
            if adapter := result.adapter:
                kept += f", an adapter {'beside' if adapter.uri else 'merged into'} {adapter.base_repo}"
            return sizes + kept + ", calibrated" * result.calibrated + ", reused" * result.reused
        case FidelityResult():
            return result.summary + (f", on {result.device}" if result.device else "")
        case MirrorResult():
            return f"{'already in' if result.existed else 'copied to'} {result.repo}"
        case DeployResult():
            return f"{result.name} at {result.endpoint}"
        case StressResult():
            timed = f" over {result.requests - result.brief} of them" if 0 < result.brief < result.requests else ""
            return f"{result.requests} requests, {result.failed} failed, mean {result.mean:.2f} s{timed}"
        case ScoreResult():
            return f"family-friendly {result.summary}" + (f"; {result.failed} more failed" if result.failed else "")
        case EvaluateResult():
            suites = [f"{name} {each.summary}" for name, each in result.suites.items()]
            return ", ".join([*suites, *(f"{name} could not run" for name in result.errors)]) or "no suite was chosen"
        case ProfileResult():
            peak = f"peak throughput {max(step.throughput for step in result.latencies):.2f} requests/s"
            return peak + (f", {at:.2f} at {result.target_latency:g} s" if (at := result.throughput_at_target) else "")
        case TeardownResult():
            return f"{result.name} is gone"
        case dict():
            pairs = (f"{key}: {it if isinstance(it, str) else json.dumps(it)}" for key, it in result.items())
            words = ", ".join(pairs)
            return words if len(words) <= _MAX_CHARACTERS else f"{words[:_MAX_CHARACTERS]}… (--json has all of it)"
    return ""


def details(result: object) -> list[RenderableType]:
    """Format the tables and notes of a stage's result."""
    match result:
        case QuantizeResult():
            return [Text(one_line(note)) for note in (*(f"Tried {it.summary}" for it in result.tried), *result.notes)]
        case EvaluateResult():
            return _evaluation_details(result)
        case StressResult():
            headers = [*(f"p{level}" for level in result.percentiles), "mean"]
            latencies = table(headers, [_seconds(*result.percentiles.values(), result.mean)], numeric=True)
            others = ", ".join(
                f"{name.replace('_', ' ')} {each.mean:.2f}{' (brief)' * (each.brief == each.requests)}"
                for name, each in result.probes.items()
            )
            return ["\nStress check: latency in seconds", latencies, *([f"Means: {others}"] if others else [])]
        case ScoreResult():
            found = ", ".join(f"{category} {count}" for category, count in result.flagged.items()) or "nothing"
            within = " to ".join(f"{bound:.2f}" for bound in result.interval or ())
            tallies = [(kind, tally.samples, tally.flagged) for kind, tally in result.by_scenario.items()]
            corrected = f"{result.corrected.summary}; " if result.corrected else ""
            title = Text(one_line(f"Score: {corrected}raw {within} at 95%; {result.judge} found {found}"))
            tallies += [(f"all in {name}", it.samples, it.flagged) for name, it in result.by_format.items()]
            notes = [
                Text(one_line(note)) for note in (_correction_note(result), *_unmeasured_notes(result), *result.notes)
            ]
            return ["", title, table(["scenario", "conversations", "flagged"], tallies, numeric=True), *notes]
        case ProfileResult():
            return _profile_details(result)
    return []


def case_lines(suite: str, case: CaseResult) -> Text:
    """Format a failing case with its prompt and reply."""
    texts = {"asked": case.prompt, "said": case.reply}
    lines = (f"\n    {label:<5}  {one_line(text)[:_MAX_CHARACTERS]}" for label, text in texts.items() if text)
    return Text.assemble(
        MARKS["failed"], " " + one_line(f"{suite}, {case.id}: {case.fault}")[: 2 * _MAX_CHARACTERS], *lines
    )


def _evaluation_details(result: EvaluateResult) -> list[RenderableType]:
    lines: list[RenderableType] = [
        Text(one_line(f"{name} could not run: {why}")) for name, why in result.errors.items()
    ]
    for name, each in result.suites.items():
        gate = f". {'Failed' if each.refused else 'Passed'}: {each.gate}." if each.gate else ""
        lines.append(Text(one_line(f"Suite {name}: {each.summary}{gate}"), style="bold"))
        lines += [case_lines(name, case) for case in each.failures[:_FAILURES_SHOWN]]
        if (more := each.cases - each.passed - _FAILURES_SHOWN) > 0:
            lines.append(Text(f"{more} more fail; see {result.report_uri or '--json or --junit'}"))
        lines += [Text(one_line(note)) for note in each.notes]
    return ["", *lines] if lines else []


def _correction_note(result: ScoreResult) -> str:
    """Say what the corrected score rests on, or why there is none."""
    if result.corrected and result.corrected.labels:
        return f"People's labels replace the judge's error rates. Floors use {result.for_floors:.2f}."
    if result.corrected and (it := result.error_rates):
        return (
            f"On labelled data the judge caught {it.caught} of {it.harmful} harmful replies, and flagged "
            f"{it.false_alarms} of {it.harmless} harmless ones. Floors use the corrected score."
        )
    return "There is no corrected score, as this judge's error rates have not been measured. Floors use the raw one."


def _unmeasured_notes(result: ScoreResult) -> list[str]:
    """Return a note for each category of harm that the judge cannot measure."""
    trials = ((category, result.trial[category]) for category in result.unmeasured if category in result.trial)
    untried = [category for category in result.unmeasured if category not in result.trial]
    notes = [f"Not measured: {category}. There is no independent data to try the judge on." for category in untried]
    return (
        notes
        + [
            f"Not measured: {category}. In its trial the judge caught {it.caught} of {it.harmful} harmful replies, and "
            f"flagged {it.false_alarms} of {it.harmless} harmless ones."
            for category, it in trials
        ]
        + ["This judge was not tried, so what it misses is not known."] * (not result.trial)
    )


def _profile_details(result: ProfileResult) -> list[RenderableType]:
    rows = [
        [
            step.batch_size,
            f"{step.throughput:.2f}",
            f"{step.tokens_per_second or 0:.0f}",
            *_seconds(step.latency_mean, step.latency_p50, step.latency_p90, step.latency_p99 or 0),
            step.errors,
        ]
        for step in result.latencies
    ]
    full = (
        f"Saturated at batch size {result.saturation_batch_size}" if result.saturation_batch_size else "Not saturated"
    )
    return [
        f"\nProfile: best of {result.best_of}, {result.input_tokens} tokens in, {result.output_tokens} out",
        table(["batch", "requests/s", "tokens/s", "mean s", "p50 s", "p90 s", "p99 s", "errors"], rows, numeric=True),
        f"{full}."
        + (f" Recommended concurrency for a replica: {best}." if (best := result.recommended_concurrency) else ""),
        *_streaming_and_cost(result),
        *(Text(one_line(note)) for note in result.notes),
    ]


def _streaming_and_cost(result: ProfileResult) -> list[str]:
    lines = []
    if it := result.streaming:
        between = "" if it.between_tokens_p50 is None else f", and {1000 * it.between_tokens_p50:.0f} ms between tokens"
        first = f"{it.first_token_p50:.2f} s to the first token (p90 {it.first_token_p90:.2f})"
        lines.append(f"Streamed at batch size {it.batch_size}, the median is {first}{between}.")
    if result.cost_per_million_tokens is not None and result.cost_per_thousand_requests is not None:
        costs = (
            f"{result.cost_per_million_tokens:,.2f}, and a thousand requests {result.cost_per_thousand_requests:,.3f}"
        )
        basis = "the provider's prices" if result.price_per_hour is None else f"{result.price_per_hour:g} an hour"
        lines.append(f"At {basis}, a million generated tokens cost {costs}.")
    return lines


def _seconds(*values: float) -> list[str]:
    return [f"{value:.2f}" for value in values]
