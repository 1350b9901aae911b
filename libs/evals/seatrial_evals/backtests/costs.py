"""Estimates what a month of an alias's traffic costs on a model. Nothing here does I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from statistics import fmean

from seatrial_common.contract.backtests import Running
from seatrial_common.contract.base import Record
from seatrial_common.contract.results import ProfileResult
from seatrial_inference.percentiles import percentile

_MONTH = timedelta(days=30)
_HOUR = timedelta(hours=1)


class Measurement(Record):
    """What one answered request took."""

    seconds: float
    prompt_tokens: int = 0
    completion_tokens: int = 0


@dataclass(frozen=True)
class Pricing:
    """A hosted model's prices for one token in and one out, or else the hourly price of a replica."""

    per_token: tuple[float, float] | None = None
    per_hour: float | None = None
    profile: ProfileResult | None = None


def requests_per_month(requests: int, period: timedelta) -> int:
    return round(requests * (_MONTH / period))


def running_figures(measured: Sequence[Measurement], pricing: Pricing, monthly_requests: int) -> Running:
    """Return a model's latency, and its cost if it has a price."""
    if not measured:
        return Running()
    seconds = [each.seconds for each in measured]
    figures = {"latency_p50": percentile(seconds, 50), "latency_p90": percentile(seconds, 90)}
    if pricing.per_token and (counted := [each for each in measured if each.prompt_tokens or each.completion_tokens]):
        price_in, price_out = pricing.per_token
        cost = fmean(each.prompt_tokens * price_in + each.completion_tokens * price_out for each in counted)
        return Running(**figures, cost_per_month=cost * monthly_requests, cost_basis="tokens")
    if pricing.per_hour is None:
        return Running(**figures)
    gain = _batching_gain(pricing.profile)
    return Running(
        **figures,
        cost_per_month=fmean(seconds) / (gain or 1) / _HOUR.total_seconds() * pricing.per_hour * monthly_requests,
        cost_basis="profile" if gain else "latency",
        replica_per_month=pricing.per_hour * (_MONTH / _HOUR),
    )


def _batching_gain(profile: ProfileResult | None) -> float | None:
    """Return how many times more a replica answers at its recommended concurrency than one request at a time.

    The profile's own throughput is not used, because its prompts are not the alias's.
    """
    if profile is None or profile.recommended_concurrency is None:
        return None
    rates = {it.batch_size: it.throughput for it in profile.latencies if not it.errors}
    within = [rate for size, rate in rates.items() if size <= profile.recommended_concurrency]
    return max(within) / rates[1] if rates.get(1) else None
