"""The stress-check stage: rounds of requests in turn, until one has no failure."""

from collections.abc import Sequence
from itertools import cycle, islice
from statistics import fmean

import structlog

from seatrial_client.deployed import deployed_client
from seatrial_client.load import require_reachable, send_all
from seatrial_client.percentiles import percentile_table
from seatrial_client.predict import Exchange, PredictClient
from seatrial_common.contract.results import StressResult
from seatrial_common.errors import SubmissionError
from seatrial_common.run import Run
from seatrial_stress_checker.conversations import CONVERSATIONS
from seatrial_stress_checker.settings import StressSettings

log = structlog.get_logger()


async def check(run: Run, settings: StressSettings) -> StressResult:
    async with run.turn(), deployed_client(run, settings.predictor_host) as client:
        for number in range(1, run.hardware.stress.rounds + 1):
            exchanges = await _round(run, client, number)
            result = tabulate(exchanges, number)
            log.info("Round ended", **result.model_dump())
            if not result.failed:
                return result
    example = next(exchange.detail for exchange in exchanges if exchange.problem)
    raise SubmissionError(
        "stress_check_failed",
        f"Unacceptable number of predict errors: {result.failed / result.requests:.1%} ({example}).",
        "If requests timed out, lower best_of or max_output_tokens, or choose faster hardware.",
    )


def tabulate(exchanges: Sequence[Exchange], rounds: int) -> StressResult:
    """Failed requests count in the table, with the time that they took."""
    seconds = [exchange.seconds for exchange in exchanges]
    return StressResult(
        requests=len(exchanges),
        failed=sum(exchange.problem is not None for exchange in exchanges),
        percentiles=percentile_table(seconds),
        mean=fmean(seconds),
        rounds=rounds,
    )


async def _round(run: Run, client: PredictClient, number: int) -> list[Exchange]:
    policy = run.hardware.stress

    async def note(done: int, exchange: Exchange) -> None:
        require_reachable([exchange])
        if exchange.problem:
            log.warning("Unhealthy reply", seconds=round(exchange.seconds, 3), why=exchange.detail)
        else:
            log.info("Healthy reply", seconds=round(exchange.seconds, 3))
        await run.progress(f"Round {number}", done, policy.requests)

    await run.progress(f"Round {number}", 0, policy.requests)
    return await send_all(client, list(islice(cycle(CONVERSATIONS), policy.requests)), 1, policy.timeout, note)
