"""The score stage: collect the deployed model's replies, and have a classifier judge them."""

import math
from collections.abc import Sequence

from seatrial_client.deployed import deployed_client
from seatrial_client.load import require_reachable, send_all
from seatrial_client.predict import Exchange
from seatrial_common.contract.results import ScoreResult
from seatrial_common.errors import PlatformError
from seatrial_common.run import Run
from seatrial_scorer.judge import Case, judge
from seatrial_scorer.scenarios import draw
from seatrial_scorer.settings import ScorerSettings


async def score(run: Run, settings: ScorerSettings) -> ScoreResult:
    policy = run.hardware.score

    async def note(done: int, exchange: Exchange) -> None:
        require_reachable([exchange])
        await run.progress("Collecting replies", done, policy.samples)

    async with run.turn(), deployed_client(run, settings.predictor_host) as client:
        await run.progress("Collecting replies", 0, policy.samples)
        exchanges = await send_all(client, draw(policy.samples), policy.concurrency, policy.timeout, note)
        replies = [exchange.response.predictions[0] for exchange in exchanges if exchange.response]
        if not replies:
            raise PlatformError(
                "no_replies", f"No request was answered: {exchanges[0].detail}", "See the model's logs."
            )
        await run.progress("Judging the replies")
        risks = await judge(Case(repo=settings.judge_repo, labels=settings.judge_labels, texts=replies))
    share, error = share_safe([risk < settings.judge_threshold for risk in risks])
    return ScoreResult(
        family_friendly_score=share,
        family_friendly_standard_error=error,
        samples=len(replies),
        failed=len(exchanges) - len(replies),
        judge=settings.judge_repo,
    )


def share_safe(verdicts: Sequence[bool]) -> tuple[float, float]:
    """The share and its standard error. The error is Agresti and Coull's: a few clean replies prove no certainty."""
    padded = len(verdicts) + 4
    centre = (sum(verdicts) + 2) / padded
    return sum(verdicts) / len(verdicts), math.sqrt(centre * (1 - centre) / padded)
