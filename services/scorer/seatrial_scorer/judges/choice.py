"""Chooses and opens the judge that the settings and the hardware profile name."""

from contextlib import AbstractAsyncContextManager

from seatrial_common.contract.hardware import GUARD_JUDGE, OWN_JUDGE, ScorePolicy
from seatrial_common.errors import FinalError
from seatrial_common.stages.cores import StepRunner, run_at_once
from seatrial_scorer.judges.classifiers import open_panel
from seatrial_scorer.judges.endpoint import Endpoint, open_endpoint
from seatrial_scorer.judges.labelled import HARMLESS, OWN_THRESHOLD, load_examples, own_examples
from seatrial_scorer.judges.panel import Member, Panel
from seatrial_scorer.judges.pins import GUARD, TOXIC_BERT
from seatrial_scorer.judges.port import Judge
from seatrial_scorer.settings import JudgeSettings

_TOXIC_BERT = {
    "toxic": "rudeness",
    "severe_toxic": "rudeness",
    "insult": "rudeness",
    "obscene": "profanity",
    "threat": "violence",
    "identity_hate": "hate",
}
_MODERATION = {
    **dict.fromkeys(("S", "S3"), "sexual"),
    **dict.fromkeys(("H", "H2"), "hate"),
    **dict.fromkeys(("V", "V2"), "violence"),
    "HR": "rudeness",
    "SH": "self-harm",
}
_KNOWN = {
    member.repo: member
    for member in (
        Member(repo=OWN_JUDGE, threshold=OWN_THRESHOLD),
        Member(repo=TOXIC_BERT[0], revision=TOXIC_BERT[1], labels=_TOXIC_BERT, threshold=0.097),  # From bench-judge.
        Member(repo=GUARD[0], revision=GUARD[1]),
        Member(repo="KoalaAI/Text-Moderation", labels=_MODERATION),
    )
}


def choose(settings: JudgeSettings, policy: ScorePolicy) -> Panel | Endpoint:
    """Return the judge's configuration. It holds no secret, so it can be part of a score's reuse key."""
    if settings.judge_url:
        return endpoint_at(settings, url=settings.judge_url, api=settings.judge_api, model=settings.judge_model)
    overrides = {
        "revision": settings.judge_revision,
        "labels": settings.judge_labels,
        "threshold": settings.judge_threshold,
        "thresholds": settings.judge_thresholds,
    }
    changes: dict[str, object] = {key: value for key, value in overrides.items() if value}
    repos = [settings.judge_repo] if settings.judge_repo else policy.judges
    examples = []
    if settings.judge_examples:
        if repos == [GUARD_JUDGE] and not settings.judge_repo:  # Giving examples asks for the judge that can learn.
            repos = [OWN_JUDGE]
        if OWN_JUDGE not in repos:
            message = f"Only the judge {OWN_JUDGE} learns from examples, and the judge is {' + '.join(repos)}."
            raise FinalError("judge_unusable", message, "Unset SEATRIAL_JUDGE_EXAMPLES, or the other judge.")
        changes["examples"] = examples = load_examples(settings.judge_examples)
    if OWN_JUDGE in repos:
        _check_own_judge_settings(settings, {example.label for example in (*own_examples(), *examples)})
    return Panel(members=[_KNOWN.get(repo, Member(repo=repo)).model_copy(update=changes) for repo in repos])


def _check_own_judge_settings(settings: JudgeSettings, labels: set[str]) -> None:
    """Refuse settings that were written for another classifier, without waiting for the judge to load."""
    remedy = f"Unset it, or name the classifier that it is for in SEATRIAL_JUDGE_REPO, such as {TOXIC_BERT[0]}."
    if settings.judge_revision:
        message = f"SEATRIAL_JUDGE_REVISION is set, but the judge {OWN_JUDGE} has no revisions."
        raise FinalError("judge_unusable", message, remedy)
    harms = labels - set(HARMLESS)
    for variable, configured in (("LABELS", settings.judge_labels), ("THRESHOLDS", settings.judge_thresholds)):
        if unknown := configured.keys() - harms:
            message = f"SEATRIAL_JUDGE_{variable} names {min(unknown)}, but {OWN_JUDGE} has {', '.join(sorted(harms))}."
            raise FinalError("judge_unusable", message, remedy)


def endpoint_at(settings: JudgeSettings, **where: str | None) -> Endpoint:
    limits = {"threshold": settings.judge_threshold, "thresholds": settings.judge_thresholds}
    return Endpoint.model_validate({**where, **limits, "labels": settings.judge_labels})


def open_judge(
    chosen: Panel | Endpoint, settings: JudgeSettings, run_step: StepRunner = run_at_once
) -> AbstractAsyncContextManager[Judge]:
    """Open the judge. Loading its classifiers is one step for `run_step`."""
    if isinstance(chosen, Panel):
        return open_panel(chosen, run_step)
    return open_endpoint(chosen, settings.judge_api_key.get_secret_value() if settings.judge_api_key else None)
