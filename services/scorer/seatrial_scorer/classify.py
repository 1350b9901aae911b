"""The judge's process: a `Case` on standard input, a `Verdict` in its last report."""

import sys

from seatrial_common.errors import FinalError, SubmissionError
from seatrial_common.reports import run_reporting
from seatrial_models.classifier import Classifier
from seatrial_scorer.judge import Case, Verdict

_REMEDY = "Correct SEATRIAL_JUDGE_REPO and SEATRIAL_JUDGE_LABELS, then redeploy."


def classify(case: Case) -> Verdict:
    try:
        classifier = Classifier(case.repo)
    except SubmissionError as error:  # The judge is the operator's choice, not the submitter's.
        raise FinalError("judge_unusable", f"The judge cannot be loaded. {error.message}", _REMEDY) from None
    unsafe = case.labels or classifier.labels
    if set(unsafe) - set(classifier.labels) or (classifier.exclusive and set(unsafe) == set(classifier.labels)):
        raise FinalError("judge_unusable", f"Name the unsafe labels among {', '.join(classifier.labels)}.", _REMEDY)
    chances = (classifier.probabilities(text) for text in case.texts)
    return Verdict(risks=[max(chance[label] for label in unsafe) for chance in chances])


if __name__ == "__main__":
    run_reporting("judge", lambda: classify(Case.model_validate_json(sys.stdin.buffer.read())))
