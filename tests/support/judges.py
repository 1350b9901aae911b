import warnings
from functools import cache

from seatrial_common.errors import SubmissionError
from seatrial_models.classifier import Classifier
from seatrial_scorer.settings import ScorerSettings


@cache
def real_judge():
    """The variables for a trained judge: none, unless a Hub mirror lacks the default."""
    try:
        Classifier(ScorerSettings().judge_repo)
    except SubmissionError as error:
        warnings.warn(f"Judging by sentiment instead: {error}", stacklevel=2)
        repo = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        return {"SEATRIAL_JUDGE_REPO": repo, "SEATRIAL_JUDGE_LABELS": '["NEGATIVE"]'}
    return {}
