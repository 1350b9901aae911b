"""An outside gate that refuses some submissions, and takes long enough to be caught at it."""

import asyncio

import seatrial

REFUSED = "refused"


@seatrial.stage("review", after="quantize", gate=True)
async def review(run: seatrial.Run):
    artifact = (await run.result("quantize"))["artifact_uri"]
    await asyncio.sleep(1)
    if run.submission.labels.get("review") == REFUSED:
        raise seatrial.SubmissionError(REFUSED, "It is labelled so.", "Remove the label.")
    return {"artifact": artifact}
