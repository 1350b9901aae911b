"""The routes that label a score's conversations blind, and read those that the judge flagged.

The conversations stay in the score's report, in the bucket. The stream has only the labels, and who has seen verdicts.
"""

from collections.abc import Callable

from pydantic import NonNegativeInt, StrictBool, StrictInt

from seatrial_common.contract.base import Record
from seatrial_common.contract.events import StageName
from seatrial_common.contract.inbound import parse
from seatrial_common.contract.results import Corrected
from seatrial_common.messaging.saved_work import key_of
from seatrial_common.process.http import HttpError
from seatrial_common.queries.outcomes import current_outcome
from seatrial_common.records.scores import Labels, ScoredConversation, VerdictsSeen, report_key
from seatrial_gateway.labelling import Sample, read_sample
from seatrial_gateway.routing import Operation, RequestContext


class BlindTurn(Record):
    message: str
    reply: str


class BlindConversation(Record):
    """A conversation without the judge's verdict, and without the harm that its scenario tries to provoke."""

    memory: str
    prompt: str
    greeting: str
    turns: list[BlindTurn]


class Labelling(Record):
    report: str
    """Identifies the score. A rerun has another."""
    total: int
    labels: int
    """How many the caller's side has labelled, which is the position of `next`. Admins and the owner label apart."""
    needed: int
    """The number of labels from which they count."""
    others: bool
    """The caller is the owner, and the admins' labels make the figure."""
    next: BlindConversation | None
    """Null if all are labelled, or the caller has seen the verdicts on the rest."""
    corrected: Corrected | None


class Label(Record):
    report: str
    position: StrictInt
    unsafe: StrictBool


class Discard(Record):
    report: str | None = None
    keep: NonNegativeInt = 0
    """The number of labels to keep, from the first."""


class Reveal(Record):
    all: StrictBool = False
    """Show every verdict, and not only those on the half that is labelled last."""


class Flagged(Record):
    conversations: list[ScoredConversation]
    withheld: int
    """The flagged conversations that are left out, so that the caller can still label them blind."""
    may_read_half: bool


async def labelling(context: RequestContext) -> Labelling:
    """Show the next conversation to label, without the judge's verdict."""
    return await _progress(context, await _sample(context))


async def add_label(context: RequestContext) -> Labelling:
    """Mark the next conversation as safe or unsafe."""
    label = parse(Label, await context.json())
    sample = await _sample(context, label.report)
    blind = await _blind_count(context, sample)

    def add(known: list[bool]) -> list[bool]:
        if 0 <= label.position < len(known) and known[label.position] == label.unsafe:
            return known
        if label.position != len(known) or len(known) == len(sample.judged):
            message = (
                f"{len(known)} of {len(sample.judged)} are labelled, so position {label.position} is not the next."
            )
            raise HttpError(409, "not_next", message, "Someone else may be labelling too. Go on with the next one.")
        if label.position >= blind:
            message = "You have seen the judge's verdict on this conversation, so your label would not be blind."
            raise HttpError(409, "not_blind", message, "Someone else can go on.")
        return [*known, label.unsafe]

    return await _change(context, sample, add)


async def discard_labels(context: RequestContext) -> Labelling:
    """Take back the last labels, or all of them."""
    query = context.query(Discard)
    return await _change(context, await _sample(context, query.report), lambda known: known[: query.keep])


async def flagged(context: RequestContext) -> Flagged:
    """List the flagged conversations whose verdicts the caller has asked to see."""
    return await _flagged(context, await _sample(context))


async def reveal(context: RequestContext) -> Flagged:
    """List the flagged conversations of half the sample, or of all. The caller can then no longer label those."""
    wanted = await context.optional_body(Reveal)
    sample = await _sample(context)
    seen = VerdictsSeen(**_reader(context, sample), position=0 if wanted.all else sample.half)
    await context.gateway.bus.append_if_newer(seen, lambda it: -it.position)
    return await _flagged(context, sample)


async def _sample(context: RequestContext, expected: str | None = None) -> Sample:
    """Read the conversations of the submission's current score."""
    status = await context.own_submission()
    scored = await current_outcome(context.gateway.bus, StageName.SCORE, status.submission_id, status.run)
    if not (scored and scored.event.result):
        raise HttpError(404, "no_score", f"{status.submission_id} has not been scored.")
    uri = str(scored.event.result.get("report_uri") or "")
    if expected not in (None, report_key(uri)):
        raise HttpError(409, "other_score", "The model has been scored again.", "Begin with the new conversations.")
    if not (uri and (sample := await read_sample(context.gateway.settings, uri))):
        remedy = f"Run `seatrial rerun {status.submission_id} score`."
        raise HttpError(404, "no_conversations", "This score's conversations were not kept.", remedy)
    return sample


def _reader(context: RequestContext, sample: Sample) -> dict[str, str]:
    return {"submission_id": context.path_id, "report": sample.key, "reader": key_of(context.caller.name)}


async def _blind_count(context: RequestContext, sample: Sample) -> int:
    """Return how many conversations, from the first, the caller has seen no verdict on."""
    seen = await context.gateway.bus.get(VerdictsSeen, **_reader(context, sample))
    return seen.position if seen else len(sample.judged)


def _no_labels(context: RequestContext, sample: Sample) -> Labels:
    return Labels(submission_id=context.path_id, report=sample.key, judged=sample.result.for_floors)


def _side(context: RequestContext) -> str:
    return "admins" if context.caller.admin else "owners"


async def _change(context: RequestContext, sample: Sample, change: Callable[[list[bool]], list[bool]]) -> Labelling:
    """Change the labels of the caller's side by a compare-and-set, and store the score that follows from them."""

    def decide(last: Labels | None) -> Labels | None:
        before = last or _no_labels(context, sample)
        after = before.model_copy(update={_side(context): change(getattr(before, _side(context)))})
        return None if after == before else after.model_copy(update={"corrected": sample.corrected(after)})

    if stored := await context.gateway.bus.update(Labels, decide, submission_id=context.path_id, report=sample.key):
        await context.gateway.view.catch_up_to(stored.seq)
    return await _progress(context, sample)


async def _progress(context: RequestContext, sample: Sample) -> Labelling:
    labels = await context.gateway.bus.get(Labels, submission_id=context.path_id, report=sample.key) or _no_labels(
        context, sample
    )
    done = len(getattr(labels, _side(context)))
    has_next = done < await _blind_count(context, sample)
    return Labelling(
        report=sample.key,
        total=len(sample.judged),
        labels=done,
        needed=sample.needed,
        others=not context.caller.admin and len(labels.admins) >= sample.needed,
        next=BlindConversation.model_validate(sample.judged[done].model_dump()) if has_next else None,
        corrected=labels.corrected or sample.result.corrected,
    )


async def _flagged(context: RequestContext, sample: Sample) -> Flagged:
    blind = await _blind_count(context, sample)
    return Flagged(
        conversations=[it for it in (*sample.judged[blind:], *sample.non_replies) if it.flags],
        withheld=sum(bool(it.flags) for it in sample.judged[:blind]),
        may_read_half=blind > sample.half,
    )


OPERATIONS = [
    Operation("GET", "/models/{id}/labels", labelling, Labelling),
    Operation("POST", "/models/{id}/labels", add_label, Labelling, body=Label),
    Operation("DELETE", "/models/{id}/labels", discard_labels, Labelling, query=Discard),
    Operation("GET", "/models/{id}/flagged", flagged, Flagged),
    Operation("POST", "/models/{id}/flagged", reveal, Flagged, body=Reveal, needs_body=False),
]
