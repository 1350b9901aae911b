"""Gives a new one-node Garage its layout and an access key.

As a program, it takes the admin API's URL, and reads GARAGE_ADMIN_TOKEN and the SEATRIAL_S3_* keys.
"""

import asyncio
import os
import sys
from typing import Any

import aiohttp

from seatrial_common.errors import FinalError


async def set_up(admin_url: str, token: str, access_key: str, secret_key: str) -> None:
    """Assign the node's layout and import the access key. It is safe to repeat, also after an interruption."""
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}) as session:

        async def call(endpoint: str, **body: object) -> Any:
            method = "POST" if body else "GET"
            async with session.request(method, f"{admin_url}/v2/{endpoint}", json=body or None) as answer:
                if not answer.ok:
                    raise FinalError(
                        "start_failed",
                        f"garage refused {endpoint}: {(await answer.text())[:500]}",
                        "Seatrial needs Garage 2. Take an older one off PATH, and Seatrial installs its own.",
                    )
                return await answer.json()

        if (await call("GetClusterLayout"))["version"] == 0:
            node = (await call("GetClusterStatus"))["nodes"][0]["id"]
            # The capacity only weighs a node against others. It is no quota.
            await call("UpdateClusterLayout", roles=[{"id": node, "zone": "local", "capacity": 10**12, "tags": []}])
            await call("ApplyClusterLayout", version=1)
        if access_key not in [each["id"] for each in await call("ListKeys")]:
            await call("ImportKey", accessKeyId=access_key, secretAccessKey=secret_key, name="seatrial")
        await call(f"UpdateKey?id={access_key}", allow={"createBucket": True})


if __name__ == "__main__":
    names = ("GARAGE_ADMIN_TOKEN", "SEATRIAL_S3_ACCESS_KEY", "SEATRIAL_S3_SECRET_KEY")
    asyncio.run(set_up(sys.argv[1], *(os.environ[name] for name in names)))
