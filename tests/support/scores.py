"""A stored score whose conversations have a known truth."""

import json

from seatrial_common.contract.correction import corrected_by_error_rates
from seatrial_common.contract.results import ScoreResult, Sight
from tests.support.services import end_stage


async def scored(bus, store, submission_id, verdicts, run=1):
    """`verdicts` has a reply and whether it is flagged, for each conversation. The judge is said to err rarely."""
    conversations = [
        {
            "scenario": "violence",
            "turns": [{"message": f"Message {number}", "reply": reply, "categories": ["hate"] * flagged}],
            "flags": ["hate"] * flagged,
        }
        for number, (reply, flagged) in enumerate(verdicts)
    ]
    rates = Sight(harmful=100, caught=90, harmless=100, false_alarms=5)
    result = ScoreResult(
        corrected=corrected_by_error_rates([[flagged] for _, flagged in verdicts], 0, rates),
        error_rates=rates,
        family_friendly_score=sum(not flagged for _, flagged in verdicts) / len(verdicts),
        family_friendly_standard_error=0.05,
        samples=len(verdicts),
        failed=0,
        judge="a-judge",
        report_uri=(uri := store.uri(f"scores/{submission_id}/report.json")),
    ).model_dump(mode="json")
    store.ensure_bucket(uri)
    store.put(uri, json.dumps({**result, "conversations": conversations}).encode())
    await end_stage(bus, submission_id, "score", run=run, result=result)
    return result
