"""Makes a remedy one that can be followed. Most say to redeploy, which not every run can be helped by."""

import re

from seatrial_common.contract.events import Reason
from seatrial_common.contract.names import UPLOADED_TOKEN
from seatrial_common.contract.submission import Submission

_REDEPLOY = re.compile(r"\b[Rr]edeploy\b")


def with_usable_remedy(reason: Reason, submission: Submission, stays_live: bool, repeatable: bool = False) -> Reason:
    """`stays_live` says that the failure leaves the run pending or deployed, in which a redeploy is refused."""
    if repeatable and stays_live:
        action = f"run `seatrial rerun {submission.submission_id} {reason.stage}`"
    elif (submission.hf_token_secret or "").startswith(UPLOADED_TOKEN):  # It serves the first run only.
        action = "submit it again with its Hub token"
    elif stays_live:
        action = "deactivate and redeploy"
    else:
        return reason

    def instead(word: re.Match[str]) -> str:
        return action if word[0].islower() else action[0].upper() + action[1:]

    return reason.model_copy(update={"remedy": reason.remedy and _REDEPLOY.sub(instead, reason.remedy)})
