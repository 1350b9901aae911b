"""Garage as a one-node S3 store, on loopback."""

import asyncio
import json
import os
import secrets
import subprocess
from pathlib import Path
from typing import Any

from seatrial_cli.stack.description import S3Access
from seatrial_cli.stack.member import Member, process_of
from seatrial_common.contract.base import Record
from seatrial_common.errors import FinalError
from seatrial_common.ports import free_port
from seatrial_runtimes.local.files import write_private

_REGION = "us-east-1"
_CONFIG = """\
metadata_dir = "meta"
data_dir = "data"
db_engine = "sqlite"
metadata_fsync = true
data_fsync = true
replication_factor = 1
compression_level = "none"
block_size = "8M"
rpc_bind_addr = "127.0.0.1:{rpc}"
rpc_public_addr = "127.0.0.1:{rpc}"
rpc_secret = "{rpc_secret}"

[s3_api]
api_bind_addr = "127.0.0.1:{s3}"
s3_region = "{region}"

[admin]
api_bind_addr = "127.0.0.1:{admin}"
"""


class _Keys(Record):
    access: str
    secret: str
    rpc: str


class Garage(Member):
    def __init__(self, home: Path, program: Path, bucket: str, port: int | None = None) -> None:
        folder = process_of(home, "garage").folder
        keys = _keys(folder / "keys.json")
        s3, rpc, admin = free_port(port), free_port(), free_port()
        config = _CONFIG.format(s3=s3, rpc=rpc, admin=admin, rpc_secret=keys.rpc, region=_REGION)
        write_private(folder / "garage.toml", config)
        self.access = S3Access(
            endpoint=f"http://127.0.0.1:{s3}",
            region=_REGION,
            access_key=keys.access,
            secret_key=keys.secret,
            bucket=bucket,
        )
        self._garage: list[str | Path] = [program, "-c", "garage.toml"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("GARAGE_")}
        env["RUST_LOG"] = "warn"
        super().__init__(home, "garage", [*self._garage, "server"], env, f"http://127.0.0.1:{admin}/metrics")

    async def start(self) -> None:
        await super().start()
        await asyncio.to_thread(self._set_up)

    def _set_up(self) -> None:
        """Each step looks before it acts, so a start that was cut short is finished by the next."""
        if self._call("GetClusterLayout")["version"] == 0:
            node = self._call("GetClusterStatus")["nodes"][0]["id"]
            # The capacity only weighs a node against others. It is no quota.
            self._call("UpdateClusterLayout", roles=[{"id": node, "zone": "local", "capacity": 10**12, "tags": []}])
            self._call("ApplyClusterLayout", version=1)
        key = self.access.access_key
        if key not in [each["id"] for each in self._call("ListKeys")]:
            self._call("ImportKey", accessKeyId=key, secretAccessKey=self.access.secret_key, name="seatrial")
        self._call("UpdateKey", id=key, body={"allow": {"createBucket": True}})

    def _call(self, endpoint: str, **body: object) -> Any:
        """The body goes through standard input, since other users can read a command line."""
        done = subprocess.run(
            [*self._garage, "json-api", endpoint, *(["-"] if body else [])],
            input=json.dumps(body),
            cwd=self.process.folder,
            env=self._env,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise FinalError(
                "start_failed",
                f"garage refused {endpoint}: {done.stderr.strip()[-500:]}",
                "Seatrial needs Garage 2. Take an older one off PATH, and Seatrial installs its own.",
            )
        return json.loads(done.stdout)


def _keys(path: Path) -> _Keys:
    if not path.exists():
        fresh = _Keys(access=f"GK{secrets.token_hex(12)}", secret=secrets.token_hex(32), rpc=secrets.token_hex(32))
        write_private(path, fresh.model_dump_json())
    return _Keys.model_validate_json(path.read_bytes())
