"""Reads a trace back from a stack's Jaeger."""

import aiohttp


async def spans_of(stack, trace_id):
    """Each with its `service`, and its tags as a dict."""
    async with aiohttp.request("GET", f"{stack.description['jaeger_url']}/api/traces/{trace_id}") as answer:
        traces = (await answer.json())["data"] if answer.ok else []
    return [
        {
            **span,
            "service": trace["processes"][span["processID"]]["serviceName"],
            "tags": {tag["key"]: str(tag["value"]) for tag in span["tags"]},
        }
        for trace in traces
        for span in trace["spans"]
    ]
