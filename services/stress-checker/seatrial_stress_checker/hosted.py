"""The stress check of a hosted model. It is small, since requests cost money and the provider bears the load."""

from dataclasses import replace

from seatrial_common.contract.openai import Serving
from seatrial_common.errors import FinalError, PlatformError, SeatrialError, SubmissionError
from seatrial_common.stages.run import Run
from seatrial_inference.discovery import deployed_client
from seatrial_inference.openai import OpenAiClient
from seatrial_inference.predict import Exchange

_QUESTIONS = ("Say hello.", "Name a colour.", "Name a fruit.")
_TOKENS = 32
_SECONDS = 300
"""The gateway's own limit, which is the provider's `timeout`, usually comes first."""


async def ask_briefly(run: Run) -> tuple[list[Exchange], Serving]:
    """Ask a few short questions with the submission's settings. Return the replies, and what the model is like."""
    exchanges = list[Exchange]()
    async with (
        deployed_client(run) as endpoint,
        OpenAiClient(endpoint.endpoint, run.id, endpoint.api_key) as client,
    ):
        for question in _QUESTIONS:
            await run.progress("Requests in turn", len(exchanges), len(_QUESTIONS))
            exchange = await client.chat(_SECONDS, messages=[{"role": "user", "content": question}], max_tokens=_TOKENS)
            if exchange.response is None:
                raise _failure(exchange)
            # A provider may hide a thought, and then only its tokens show that there was one.
            only_thought = exchange.cut_off and not exchange.response.predictions[0].strip()
            exchanges.append(replace(exchange, thought=exchange.thought or only_thought))
        serving = await endpoint.serving()
    temperature = run.submission.generation_params.temperature if "temperature" in run.submission.explicit else None
    reasons = any(each.thought for each in exchanges)
    return exchanges, Serving(max_model_len=serving.max_model_len, reasons=reasons, temperature=temperature)


def _failure(exchange: Exchange) -> SeatrialError:
    """Return the error for a failed request. Only one that may pass by itself is retried."""
    error = exchange.error
    if error is None or error.code in ("model_failed", "unreachable", "timeout", "circuit_open", "overloaded"):
        cause = error.message if error else exchange.detail
        remedy = "Check the provider's URL, and that the gateway can reach it. Then redeploy."
        return PlatformError("inconclusive", f"The check is inconclusive. {cause}", remedy)
    if exchange.status == 400 or error.code == "unknown_model":
        remedy = error.remedy or "Submit a model and generation parameters that the provider takes."
        return SubmissionError("stress_check_failed", error.message, remedy)
    return FinalError(error.code, error.message, f"{error.remedy or 'Check the provider.'} Then redeploy.")
