"""Prints every status event with bare nats-py. The consumer is durable, so a restart misses none.

Usage: python examples/follow_status.py [NATS_URL]
"""

import asyncio
import json
import sys
from contextlib import suppress

import nats


async def main(url: str = "nats://127.0.0.1:4222") -> None:
    client = await nats.connect(url)
    statuses = await client.jetstream().pull_subscribe("submission.status.*", durable="example", stream="SUBMISSIONS")
    try:
        while True:
            with suppress(TimeoutError):
                for message in await statuses.fetch(1):
                    event = json.loads(message.data)
                    print(event["submission_id"], event["status"], event["endpoint"] or "", flush=True)
                    await message.ack()
    finally:
        await client.close()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main(*sys.argv[1:]))
