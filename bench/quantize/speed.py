"""From the Hub to S3, without calibration or fidelity."""

import asyncio
import shutil
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from bench.checkpoints import MEDIUM
from bench.quantize.link import pacer, slow_uplink
from bench.quantize.runs import run
from bench.quantize.sink import discarding_store
from bench.tables import heading, row
from seatrial_cli.stack import installer
from seatrial_cli.stack.garage import Garage
from seatrial_common.settings import StoreSettings
from seatrial_common.storage.store import Store
from tests.support.hub import Hub

_SCHEME = {"profile": "q4", "group_size": 64}
_LONG_SECONDS = 20


def median(measure: Callable[[], dict[str, float]]) -> dict[str, float]:
    """Of three runs, unless one is long enough to even out the noise by itself."""
    if (first := measure())["seconds"] > _LONG_SECONDS:
        return first
    return sorted([first, measure(), measure()], key=lambda it: it["seconds"])[1]


def to_s3(
    side: str, source: str, env: Mapping[str, str], uplink: float | None = None, scheme: Mapping[str, object] = _SCHEME
) -> dict[str, float]:
    """Into a new Garage, which would otherwise recognise the blocks of the run before."""
    with tempfile.TemporaryDirectory() as scratch:
        garage = Garage(Path(scratch), installer.ensure_installed(installer.GARAGE), "seatrial")
        try:
            asyncio.run(garage.start())
            access = garage.access
            store = Store(StoreSettings(**{f"s3_{key}": value for key, value in access}))
            store.ensure_bucket(store.uri(""))
            with slow_uplink(int(access.endpoint.rpartition(":")[2]), pacer(uplink or 1)) as proxy:
                env = {**env, "HF_HUB_CACHE": f"{scratch}/empty", **access.environment()}
                env |= {**({"SEATRIAL_S3_ENDPOINT": proxy} if uplink else {})}
                return run(side, env, source=source, destination=store.uri("out/"), scratch=scratch, **scheme)
        finally:
            garage.process.stop(grace=0)


def to_nowhere(source: str, env: Mapping[str, str], uplink: float) -> dict[str, float]:
    with discarding_store(pacer(uplink)) as access:
        return run("ours", {**env, **access}, source=source, destination="s3://bench/out/", **_SCHEME)


def against_the_peer(folders: Mapping[str, Path]) -> None:
    columns = ("Model", "Seatrial s", "MiB", "llm-compressor s (download, quantize, upload)", "MiB", "Times faster")
    heading("Hub to S3", *columns)
    with _hub_of(folders) as hub:
        local = {"HF_ENDPOINT": hub.url}
        for name, repo, env in [("360M, from the Hub", MEDIUM, {}), *((it, f"bench/{it}", local) for it in folders)]:
            ours, peer = (median(partial(to_s3, side, repo, env)) for side in ("ours", "peer"))
            legs = ", ".join(f"{peer[leg]:.1f}" for leg in ("download", "quantize", "upload"))
            sides = ours["seconds"], round(ours["mib"]), f"{peer['seconds']:.1f} ({legs})", round(peer["mib"])
            row(name, *sides, f"{peer['seconds'] / ours['seconds']:.2f}")


def overlap(folders: Mapping[str, Path], scratch: Path) -> None:
    """Each link first takes as long as quantizing from one folder to another, and then a multiple of that."""
    columns = ("Model", "Quantizing s", "Each link s", "To Garage s", "÷ link", "Discarded s", "÷ link")
    heading("Download and upload throttled", *columns)
    out = scratch / "out"

    def alone(folder: Path) -> dict[str, float]:
        shutil.rmtree(out, ignore_errors=True)
        return run("ours", source=folder, destination=out, **_SCHEME)

    with _hub_of(folders) as hub:
        for name, folder in folders.items():
            leg = median(partial(alone, folder))["seconds"]
            for link in (leg, 3 * leg):
                hub.pace = pacer(_size(folder) / link)
                given = f"bench/{name}", {"HF_ENDPOINT": hub.url}, _size(out) / link
                wholes = (median(partial(send, *given))["seconds"] for send in (partial(to_s3, "ours"), to_nowhere))
                row(name, leg, link, *(cell for whole in wholes for cell in (whole, f"{whole / link:.2f}")))


def _hub_of(folders: Mapping[str, Path]) -> Any:
    hub = Hub()
    hub.repos.update({f"bench/{name}": folder for name, folder in folders.items()})
    return hub


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())
