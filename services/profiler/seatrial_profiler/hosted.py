"""Profiles a hosted model, which happens only on a rerun. Each request costs money, so the sweep is short."""

from seatrial_common.contract.results import ProfileResult
from seatrial_common.queries.providers import price_of
from seatrial_common.stages.journal import Journal
from seatrial_common.stages.run import Run
from seatrial_inference.discovery import deployed_client
from seatrial_inference.openai import OpenAiClient
from seatrial_profiler.sweep import Sweep

_MAX_BATCH = 8
_MAX_SAMPLES = 16
_NOTE = "Measured through the gateway. The provider's other customers, and its limits for the account, are not seen."


async def measure_hosted(run: Run, journal: Journal, folder: str) -> tuple[ProfileResult, dict[str, str]]:
    policy = run.hardware.sweep
    sizes = sorted({min(size, _MAX_BATCH) for size in policy.batch_sizes})
    short = {"batch_sizes": sizes, "adaptive": False, "samples": min(policy.samples, _MAX_SAMPLES), "best_of": 1}
    async with (
        deployed_client(run) as endpoint,
        OpenAiClient(endpoint.endpoint, run.id, endpoint.api_key) as client,
    ):
        price = await price_of(run.bus, run.id)
        sweep = Sweep(client, policy.model_copy(update=short), journal, run.progress, token_price=price)
        return await sweep.run(folder, [_NOTE])
