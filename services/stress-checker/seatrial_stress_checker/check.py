"""The `stress-check` stage. It passes, fails by the model's fault, or is inconclusive and is retried."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import structlog

from seatrial_common.contract.results import Round, StressResult
from seatrial_common.errors import PlatformError, SubmissionError
from seatrial_common.stages import cores
from seatrial_common.stages.run import Run
from seatrial_inference.discovery import deployed_client
from seatrial_inference.formats import BothFormats, both_formats, in_chat_format
from seatrial_inference.load import send_all
from seatrial_inference.percentiles import percentile, percentile_table
from seatrial_inference.predict import Exchange, PredictClient
from seatrial_stress_checker import passed_probes
from seatrial_stress_checker.brief_requests import ReplyHistory, ShorteningClient, shortened
from seatrial_stress_checker.hosted import ask_briefly
from seatrial_stress_checker.probes import CONVERSATIONS, SEQUENTIAL, Probe, probes_for, says_nothing
from seatrial_stress_checker.settings import StressSettings

log = structlog.get_logger()

_SPEED_REMEDY = "lower best_of or max_output_tokens, or choose faster hardware."
_TEMPLATE_REMEDY = "Mend the repo's chat template, or submit it with a formatter."


async def check(run: Run, settings: StressSettings) -> StressResult:
    if run.submission.provider:
        replies, serving = await ask_briefly(run)
        if _are_degenerate(replies):
            raise _degenerate(replies, " from the provider")
        return StressResult(**vars(tabulate(replies, rounds=1)), serving=serving)
    policy = run.hardware.stress
    params = run.submission.generation_params
    async with (
        deployed_client(run, settings.predictor_host) as predictor,
        cores.check_lease(run),
        both_formats(predictor) as client,
    ):
        client.chat.max_tokens = params.max_output_tokens
        await run.progress("Warming up")
        with run.span("warm-up"):
            await _rule_out_the_platform(
                predictor, await predictor.predict(shortened(CONVERSATIONS[0], params), policy.warm_up_timeout)
            )
        history = ReplyHistory(policy, params)
        rounds = {}
        by_format = defaultdict[bool, list[Exchange]](list)
        for probe in probes_for(policy, params, client.serving.has_two_formats):
            if saved := await passed_probes.recall(run, probe):
                rounds[probe.name] = saved
                continue
            with run.span(f"probe {probe.name}", requests=len(probe.requests)):
                rounds[probe.name], exchanges = await _until_passed(run, client, probe, history)
            await passed_probes.record(run, probe, rounds[probe.name])
            for request, exchange in zip(probe.requests, exchanges, strict=True):
                by_format[request.prefer_chat_template].append(exchange)
        for is_chat, exchanges in by_format.items():
            if _are_degenerate(exchanges) and len(exchanges) < len(CONVERSATIONS):  # A few may be so by chance.
                extra = [in_chat_format(each) if is_chat else each for each in CONVERSATIONS]
                exchanges += await send_all(client, extra, 1, policy.timeout)
            if _are_degenerate(exchanges):
                raise _degenerate(exchanges, " on the chat route" if is_chat else "")
    return StressResult(**vars(rounds.pop(SEQUENTIAL)), probes=rounds, serving=client.serving)


def _replies(exchanges: list[Exchange]) -> list[str]:
    return [exchange.response.predictions[0] for exchange in exchanges if exchange.response]


def _are_degenerate(exchanges: list[Exchange]) -> bool:
    """Return whether all replies are empty or repetitive. A model that thinks is excused: it may need more tokens."""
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
    """Summarize a round. Failed requests count with the time that they took, and brief ones only if all are brief."""
    full = [each for each in exchanges if not any(each is other for other in brief)]
    seconds = [exchange.seconds for exchange in full or exchanges]
    return Round(
        requests=len(exchanges),
        failed=sum(exchange.problem is not None for exchange in exchanges),
        percentiles=percentile_table(seconds),
        mean=fmean(seconds),
        rounds=rounds,
        brief=len(exchanges) - len(full),
    )


async def _until_passed(
    run: Run, client: BothFormats, probe: Probe, history: ReplyHistory
) -> tuple[Round, list[Exchange]]:
    """Repeat a probe until a round passes, and return that round. Raise SubmissionError if none does."""
    policy = run.hardware.stress
    objective = policy.latency_objective if probe.name == SEQUENTIAL else None
    for number in range(1, policy.rounds + 1):
        exchanges = await _round(run, client, probe, history, f"Requests {probe.description}, round {number}")
        result = tabulate(exchanges, number, history.brief)
        log.info("Round ended", probe=probe.name, **result.model_dump())
        latency = percentile([exchange.seconds for exchange in exchanges], policy.latency_percentile)
        if not result.failed and not (objective and latency > objective):
            return result, exchanges
    if not result.failed:
        message = (
            f"The p{policy.latency_percentile:g} latency is {latency:.2f} s, and the objective is {objective:g} s."
        )
        raise SubmissionError("too_slow", message, _SPEED_REMEDY.capitalize())
    example = next(
        ("the chat route, " if request.prefer_chat_template else "") + exchange.detail
        for request, exchange in zip(probe.requests, exchanges, strict=True)
        if exchange.problem
    )
    error_rate = result.failed / result.requests
    raise SubmissionError(
        "stress_check_failed",
        f"Unacceptable number of predict errors: {error_rate:.1%} ({probe.description}: {example}).",
        _TEMPLATE_REMEDY if "invalid_chat_template" in example else f"If requests timed out, {_SPEED_REMEDY}",
    )


async def _round(run: Run, client: BothFormats, probe: Probe, history: ReplyHistory, title: str) -> list[Exchange]:
    async def on_exchange(done: int, exchange: Exchange) -> None:
        await _rule_out_the_platform(client.default, exchange)
        if exchange.problem:
            log.warning("Unhealthy reply", seconds=round(exchange.seconds, 3), why=exchange.detail)
        else:
            log.info("Healthy reply", seconds=round(exchange.seconds, 3))
        await run.progress(title, done, len(probe.requests))

    await run.progress(title, 0, len(probe.requests))
    return await send_all(
        ShorteningClient(client, probe, history), probe.requests, probe.concurrency, probe.timeout, on_exchange
    )


async def _rule_out_the_platform(client: PredictClient, exchange: Exchange) -> None:
    """Raise PlatformError if the request failed for a reason that is not the model's fault."""
    if exchange.problem == "unreachable":
        cause = f"the predictor cannot be reached ({exchange.detail})"
    elif exchange.problem and not await client.is_ready():
        cause = f"a request failed ({exchange.detail}), and so did the health probe"
    else:
        return
    remedy = "The model is not at fault. Check the deployer's log and the network, then redeploy."
    raise PlatformError("inconclusive", f"The check is inconclusive: {cause}.", remedy)
