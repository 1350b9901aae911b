"""Tells the calls that a model made from those that it only showed, by the text around them."""

import re
from collections.abc import Sequence
from itertools import groupby

from seatrial_predictor.front.calls.reader import Call, Span

OPENING_FENCE = re.compile(r"\s*`{1,3}\w*\s*")
_FENCE = "```"


def separate_calls(spans: Sequence[Span], is_bare: bool, parallel: bool) -> tuple[str, list[Call]]:
    """Return an answer's text and its calls. Every span that is not taken as a call stays in the text."""
    runs = [list(run) for _, run in groupby(_without_gaps(spans), lambda span: span.call is None)]
    prose = ["" if run[0].call else "".join(span.text for span in run) for run in runs]
    is_fenced_reply = len(runs) == 3 and OPENING_FENCE.fullmatch(prose[0]) and re.fullmatch(r"\s*`+\s*", prose[2])
    if is_fenced_reply:  # Some models put every call in a code block.
        runs, prose = runs[1:2], [""]
    text = ""
    calls: list[Call] = []
    follows_call = False
    for at, run in enumerate(runs):
        before, after = "".join(prose[:at]), "".join(prose[at + 1 :])
        announced = any(span.announced for span in run)
        is_made = not _is_quoted(before, after) and (announced or _stands_alone(before, after, is_bare))
        for span in run:
            if span.call and is_made and (parallel or not calls):
                calls.append(span.call)
                follows_call = True
            else:
                text += span.text.lstrip() if follows_call and not text[-1:].strip() else span.text
                follows_call = False
    return (text.rstrip() if calls else text), calls


def _without_gaps(spans: Sequence[Span]) -> list[Span]:
    """Join the white space between two calls to the second, so that they are judged together."""
    joined: list[Span] = []
    for span in spans:
        if span.call and len(joined) > 1 and joined[-2].call and joined[-1].text.isspace():
            span = Span(joined.pop().text + span.text, span.call, span.announced)
        joined.append(span)
    return joined


def _is_quoted(before: str, after: str) -> bool:
    in_block = before.count(_FENCE) % 2 == 1 and _FENCE in after
    return in_block or (before[-1:] in ("`", '"', "'") and after[:1] == before[-1:])


def _stands_alone(before: str, after: str, is_bare: bool) -> bool:
    """Judge a call that no marker announces. It must be the whole reply, unless the model has no markers at all."""
    if not is_bare:
        return not (before.strip() or after.strip())
    has_own_lines = not before.rpartition("\n")[2].strip() and not after.partition("\n")[0].strip()
    return has_own_lines or not before.strip() or not after.strip()
