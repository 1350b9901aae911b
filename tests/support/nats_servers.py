"""Starts the servers of a NATS cluster."""

import asyncio


async def start_as_a_kubelet_would(server):
    """Restart a server that fails its startup probe.

    On a busy machine, about one start of NATS 2.10 in two hundred leaves a server that sends no Raft messages: its loop
    in server/sendq.go reads the system account before that has been stored. Version 2.11 hands the account to the loop.
    """
    try:
        await asyncio.wait_for(server.start(), 40)
    except TimeoutError:
        await server.stop()
        await server.start()
