"""Starts the servers of a NATS cluster."""

import asyncio


async def start_as_a_kubelet_would(server):
    """Restart a server that fails its startup probe.

    NATS 2.10 sometimes resets a replica's log and stays behind, or has a route to its peer and never elects a leader.
    """
    try:
        await asyncio.wait_for(server.start(), 40)
    except TimeoutError:
        await server.stop()
        await server.start()
