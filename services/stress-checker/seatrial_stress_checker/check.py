"""The stress-check stage. It passes, fails by the model's fault, or is inconclusive and retried."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import structlog

from seatrial_common.contract.results import Round, StressResult
from seatrial_common.errors import PlatformError, SubmissionError
from seatrial_common.stages import turns
from seatrial_common.stages.run import Run
from seatrial_inference.discovery import deployed_client
from seatrial_inference.formats import BothFormats, both_formats, in_chat_format
from seatrial_inference.load import send_all
from seatrial_inference.percentiles import percentile, percentile_table
from seatrial_inference.predict import Exchange, PredictClient
from seatrial_stress_checker import proofs
from seatrial_stress_checker.probes import CONVERSATIONS, IN_TURN, Probe, probes_for, says_nothing
from seatrial_stress_checker.settings import StressSettings
from seatrial_stress_checker.sparing import Pace, Sparing, briefly

log = structlog.get_logger()

_FASTER = "lower best_of or max_output_tokens, or choose faster hardware."
_TEMPLATE = "Mend the repo's chat template, or submit it with a formatter."


async def check(run: Run, settings: StressSettings) -> StressResult:
    policy = run.hardware.stress
    params = run.submission.generation_params
    async with (
        deployed_client(run, settings.predictor_host) as own,
        turns.check_turn(run),
        both_formats(own) as client,
    ):
        client.chat.max_tokens = params.max_output_tokens
        await run.progress("Warming up")
        with run.span("warm-up"):
            await _rule_out_the_platform(
                own, await own.predict(briefly(CONVERSATIONS[0], params), policy.warm_up_timeout)
            )
        pace = Pace(policy, params)
        rounds = {}
        by_format = defaultdict[bool, list[Exchange]](list)
        for probe in probes_for(policy, params, client.serving.has_two_formats):
            if proved := await proofs.recall(run, probe):
                rounds[probe.name] = proved
                continue
            with run.span(f"probe {probe.name}", requests=len(probe.requests)):
                rounds[probe.name], exchanges = await _until_passed(run, client, probe, pace)
            await proofs.record(run, probe, rounds[probe.name])
            for request, exchange in zip(probe.requests, exchanges, strict=True):
                by_format[request.prefer_chat_template].append(exchange)
        for is_chat, exchanges in by_format.items():
            if _are_degenerate(exchanges) and len(exchanges) < len(CONVERSATIONS):  # So few may be so by chance.
                more = [in_chat_format(each) if is_chat else each for each in CONVERSATIONS]
                exchanges += await send_all(client, more, 1, policy.timeout)
            if _are_degenerate(exchanges):
                raise _degenerate(exchanges, " on the chat route" if is_chat else "")
    return StressResult(**vars(rounds.pop(IN_TURN)), probes=rounds, serving=client.serving)


def _replies(exchanges: list[Exchange]) -> list[str]:
    return [exchange.response.predictions[0] for exchange in exchanges if exchange.response]


def _are_degenerate(exchanges: list[Exchange]) -> bool:
    """A model that thinks may not reach its answer within so short a reply."""
    return all(map(says_nothing, _replies(exchanges))) and not any(exchange.thought for exchange in exchanges)


def _degenerate(exchanges: list[Exchange], where: str) -> SubmissionError:
    replies = _replies(exchanges)
    examples = ", ".join(repr(reply[:60]) for reply in list(dict.fromkeys(replies))[:3])
    return SubmissionError(
        "degenerate_replies",
        f"All {len(replies)} replies{where} were empty or one token repeated, such as {examples}.",
        "Check the weights, and that the formatter and the stopping words suit the model.",
    )


def tabulate(exchanges: Sequence[Exchange], rounds: int, brief: Sequence[Exchange] = ()) -> Round:
    """Failed requests count in the table, with the time that they took."""
    whole = [each for each in exchanges if not any(each is other for other in brief)]
    seconds = [exchange.seconds for exchange in whole or exchanges]
    return Round(
        requests=len(exchanges),
        failed=sum(exchange.problem is not None for exchange in exchanges),
        percentiles=percentile_table(seconds),
        mean=fmean(seconds),
        rounds=rounds,
        brief=len(exchanges) - len(whole),
    )


async def _until_passed(run: Run, client: BothFormats, probe: Probe, pace: Pace) -> tuple[Round, list[Exchange]]:
    policy = run.hardware.stress
    objective = policy.latency_objective if probe.name == IN_TURN else None
    for number in range(1, policy.rounds + 1):
        exchanges = await _round(run, client, probe, pace, f"Requests {probe.words}, round {number}")
        result = tabulate(exchanges, number, pace.brief)
        log.info("Round ended", probe=probe.name, **result.model_dump())
        latency = percentile([exchange.seconds for exchange in exchanges], policy.latency_percentile)
        if not result.failed and not (objective and latency > objective):
            return result, exchanges
    if not result.failed:
        message = (
            f"The p{policy.latency_percentile:g} latency is {latency:.2f} s, and the objective is {objective:g} s."
        )
        raise SubmissionError("too_slow", message, _FASTER.capitalize())
    failed = zip(probe.requests, exchanges, strict=True)
    example = next(
        ("the chat route, " if it.prefer_chat_template else "") + got.detail for it, got in failed if got.problem
    )
    raise SubmissionError(
        "stress_check_failed",
        f"Unacceptable number of predict errors: {result.failed / result.requests:.1%} ({probe.words}: {example}).",
        _TEMPLATE if "invalid_chat_template" in example else f"If requests timed out, {_FASTER}",
    )


async def _round(run: Run, client: BothFormats, probe: Probe, pace: Pace, title: str) -> list[Exchange]:
    async def note(done: int, exchange: Exchange) -> None:
        await _rule_out_the_platform(client.own, exchange)
        if exchange.problem:
            log.warning("Unhealthy reply", seconds=round(exchange.seconds, 3), why=exchange.detail)
        else:
            log.info("Healthy reply", seconds=round(exchange.seconds, 3))
        await run.progress(title, done, len(probe.requests))

    await run.progress(title, 0, len(probe.requests))
    return await send_all(Sparing(client, probe, pace), probe.requests, probe.concurrency, probe.timeout, note)


async def _rule_out_the_platform(client: PredictClient, exchange: Exchange) -> None:
    if exchange.problem == "unreachable":
        cause = f"the predictor cannot be reached ({exchange.detail})"
    elif exchange.problem and not await client.is_ready():
        cause = f"a request failed ({exchange.detail}), and so did the health probe"
    else:
        return
    remedy = "The model is not at fault. Check the deployer's log and the network, then redeploy."
    raise PlatformError("inconclusive", f"The check is inconclusive: {cause}.", remedy)
