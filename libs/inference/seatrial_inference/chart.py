"""Draws latency against throughput, as a self-contained SVG that follows the viewer's colour scheme."""

import math
from collections.abc import Sequence

from seatrial_common.contract.results import Latency

_WIDTH = 640
_HEIGHT = 360
_LEFT = 60
_RIGHT = 616
_TOP = 40
_BOTTOM = 308
_STYLE = """
svg{--ink:#1c2733;--faint:#d9e0e7;--mean:#0b6bcb;--p90:#b8590a;--paper:#fff;font:14px system-ui,sans-serif}
@media(prefers-color-scheme:dark){svg{--ink:#dde5ee;--faint:#303c49;--mean:#6cb4ff;--p90:#f2a65a;--paper:#17202a}}
text{fill:var(--ink)}line{stroke:var(--faint)}polyline{fill:none;stroke-width:2}rect{fill:var(--paper)}
.mean{stroke:var(--mean)}.p90{stroke:var(--p90);stroke-dasharray:6 4}circle{fill:var(--mean)}
.target{stroke:var(--ink);stroke-dasharray:2 4}
"""


def chart(latencies: Sequence[Latency], target: float) -> str:
    steps = sorted(latencies, key=lambda step: step.batch_size)
    slowest = max(step.latency_p90 for step in steps)
    across = _ticks(max(step.throughput for step in steps))
    up = _ticks(max(slowest, steps[-1].latency_mean))

    def x(throughput: float) -> float:
        return round(_LEFT + throughput / across[-1] * (_RIGHT - _LEFT), 1)

    def y(seconds: float) -> float:
        return round(_BOTTOM - seconds / up[-1] * (_BOTTOM - _TOP), 1)

    def rule(seconds: float, kind: str = "grid") -> str:
        return f'<line class="{kind}" x1="{_LEFT}" x2="{_RIGHT}" y1="{y(seconds)}" y2="{y(seconds)}"/>'

    parts = [rule(tick) + _text(_LEFT - 8, y(tick) + 5, f"{tick:g}", "end") for tick in up]
    parts += [_text(x(tick), _BOTTOM + 20, f"{tick:g}") for tick in across]
    if target <= up[-1]:
        parts += [rule(target, "target"), _text(_LEFT + 6, y(target) - 6, f"target {target:g} s", "start")]
    for place, kind in enumerate(("mean", "p90")):
        points = " ".join(f"{x(step.throughput)},{y(getattr(step, f'latency_{kind}'))}" for step in steps)
        key = _RIGHT - 160 + 90 * place
        parts += [f'<polyline class="{kind}" points="{each}"/>' for each in (points, f"{key},15 {key + 26},15")]
        parts.append(_text(key + 32, 20, kind, "start"))
    for index, step in enumerate(steps):
        at = x(step.throughput), y(step.latency_mean)
        parts.append(f'<circle r="3.5" cx="{at[0]}" cy="{at[1]}"><title>batch {step.batch_size}</title></circle>')
        if index % math.ceil(len(steps) / 10) == 0:
            parts.append(_text(at[0] + 7, at[1] + 15, str(step.batch_size), "start"))
    parts += [_text(12, 20, "Latency in seconds", "start")]
    parts += [_text((_LEFT + _RIGHT) / 2, _HEIGHT - 10, "Requests a second; each point has its batch size")]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">'
        f'<title>Latency against throughput</title><style>{_STYLE}</style><rect width="100%" height="100%"/>'
        f"{''.join(parts)}</svg>\n"
    )


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'


def _ticks(most: float) -> list[float]:
    """Return round numbers for an axis, from 0 to just past `most`."""
    rough = max(most, 1e-6) / 5
    step = next(size for factor in (1, 2, 5, 10) if (size := factor * 10.0 ** math.floor(math.log10(rough))) >= rough)
    return [index * step for index in range(math.floor(most / step) + 2)]
