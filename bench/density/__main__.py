"""Prints the density tables of docs/reference/benchmarks.md. It needs an idle machine, and `llama-server` on PATH."""

import argparse
import asyncio
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import aiohttp
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from bench.checkpoints import SMALL, downloaded
from bench.density.floods import floods
from bench.density.rig import FIRST, TARGETS, Rig, make_adapters, rig
from bench.predictors import THREADS
from bench.serve import llama_cpp
from bench.tables import heading, row
from seatrial_common.contract.events import HealthChanged
from seatrial_common.contract.names import service_name
from seatrial_common.contract.predict import RUNS_PATH, bearer, variant_uri
from seatrial_common.process.ports import free_port
from seatrial_common.queries.server_tokens import run_token
from seatrial_common.queries.servers import server_of
from seatrial_common.settings import StoreSettings
from seatrial_common.stages.endpoint_client import EndpointClient
from seatrial_common.storage.store import Store
from tests.support.waiting import eventually, status_is

PARTS = ("starts", "batch", "memory", "churn", "sleep", "floods")
ROUNDS = 5
AT_ONCE = 8
PROMPT, TOKENS = 128, 64


async def starts(at: Rig, adapters: list[Path]) -> None:
    rounds = len(adapters)
    for kind, orders in {
        "dedicated": [(SMALL, True)] * rounds,
        "a variant": [(SMALL, False)] * rounds,
        "an adapter": [(folder, False) for folder in adapters],
    }.items():
        times = []
        for repo, dedicated in orders:
            given, seconds = await at.deploy(repo, dedicated=dedicated)
            times.append(seconds)
            await at.tear_down(given)
        row(kind, *(f"{median(each):.2f}" for each in zip(*times, strict=True)))


async def tokens_a_second(endpoints: list[str], token: str | None) -> float:
    async def ask(endpoint: str) -> None:
        body = {"prompt": torch.randint(100, 40_000, [PROMPT]).tolist(), "max_tokens": TOKENS, "ignore_eos": True}
        async with EndpointClient(endpoint, token).post("/v1/completions", json=body | {"temperature": 0}) as answer:
            assert (await answer.json())["usage"]["completion_tokens"] == TOKENS

    started = time.perf_counter()
    await asyncio.gather(*map(ask, endpoints))
    return len(endpoints) * TOKENS / (time.perf_counter() - started)


def pefts_tokens_a_second(source: Path, adapters: list[Path]) -> float:
    model = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32), adapters[0], "own_0"
    )
    for number, folder in enumerate(adapters[1:], 1):
        model.load_adapter(str(folder), f"own_{number}")
    ids = torch.randint(100, 40_000, [len(adapters), PROMPT])
    names = [f"own_{number}" for number in range(len(adapters))]
    started = time.perf_counter()
    model.eval().generate(input_ids=ids, adapter_names=names, min_new_tokens=TOKENS, max_new_tokens=TOKENS)
    return len(adapters) * TOKENS / (time.perf_counter() - started)


async def batch(at: Rig, base: str, source: Path, adapters: dict[str, list[Path]]) -> None:
    heading("Tokens a second, 8 requests at once", "Adapters on", "Base", "8 adapters", "Share", "peft", "Times faster")
    for kind, folders in adapters.items():
        runs = [(await at.deploy(folder))[0] for folder in folders[:AT_ONCE]]
        sides = [await at.endpoint(base)] * AT_ONCE, [await at.endpoint(each) for each in runs]
        token = await run_token(at.bus, base, 1)
        rates = [[await tokens_a_second(side, token) for side in sides] for _ in range(3)]
        plain, mixed = map(median, zip(*rates, strict=True))
        peer = await asyncio.to_thread(pefts_tokens_a_second, source, folders[:AT_ONCE])
        row(kind, plain, mixed, f"{mixed / plain:.2f}", peer, mixed / peer)
        await asyncio.gather(*map(at.tear_down, runs))


async def memory(at: Rig, base: str, adapters: list[Path]) -> list[str]:
    own, _ = await at.deploy(dedicated=True)
    alone = await at.mib(own)
    await at.tear_down(own)
    runs = []
    for number, folder in enumerate(adapters):
        params = {"best_of": 1, "max_output_tokens": 4, "temperature": 0.5 + number / 200}
        pair = [await at.submit(generation_params=params), await at.submit(folder)]
        runs += [(await status_is(at.bus, each, "deployed")).submission_id for each in pair]
    assert len({(await at.endpoint(each)).partition(RUNS_PATH)[0] for each in (base, *runs)}) == 1
    heading(
        f"{len(adapters)} variants and as many adapters, each past its stress check",
        "One predictor MiB",
        "All",
        "Times",
    )
    row(alone, together := await at.mib(base), f"{together / alone:.2f}")
    return runs


async def churn(at: Rig, base: str, runs: list[str]) -> None:
    """By the calls that the deployer makes, with the records of deployed runs under new names."""
    store = Store(StoreSettings(**{f"s3_{key}": value for key, value in at.stack.description["s3"].items()}))
    server = await server_of(at.bus, base, 1)
    prefix = (server.spec.prefix if server else None) or ""
    records = [store.get(variant_uri(prefix, service_name(each))) or b"" for each in runs]
    root = (await at.endpoint(base)).partition(RUNS_PATH)[0] + RUNS_PATH
    body = {"chat_history": [], "generation_params": {"max_output_tokens": 1}}
    sizes = []
    async with aiohttp.ClientSession(headers=bearer(await run_token(at.bus, base, 1)), raise_for_status=True) as http:
        for number in range(1, 1001):
            store.put(uri := variant_uri(prefix, name := f"guest-{number}"), records[number % len(records)])
            await (await http.post(f"{root}{name}/predict", json=body)).read()
            store.delete(uri)
            await http.delete(root + name)
            sizes += [await at.mib(base)] if number in (100, 250, 500, 750, 1000) else []
    heading("MiB after so many attachments and releases, half of adapters", "100", "250", "500", "750", "1000")
    row(*sizes)


async def sleep(at: Rig, gguf: Path) -> None:
    async def has(given: str, health: str) -> bool:
        found = await at.bus.get(HealthChanged, submission_id=given, run=1)
        return found is not None and found.health == health

    async def first_reply(url: str, body: object, key: str) -> None:
        while True:
            with suppress(aiohttp.ClientError):
                async with aiohttp.request("POST", url, json=body, headers=at.stack.headers) as answer:
                    if answer.ok and key in await answer.json():
                        return
            await asyncio.sleep(0.01)

    def url_of(given: str) -> str:
        return f"{at.stack.description['gateway_url']}/models/{given}/predict"

    (drowsy, _), (own, _) = await at.deploy(hardware="drowsy"), await at.deploy(dedicated=True)
    body = FIRST.model_dump(mode="json", exclude_unset=True)
    times: list[list[float]] = [[], [], []]
    for _ in range(3):
        await eventually(lambda: has(drowsy, "asleep"))
        await asyncio.sleep(2)
        started = time.perf_counter()
        await first_reply(url_of(drowsy), body, "predictions")
        times[0].append(time.perf_counter() - started)

        await eventually(lambda: has(drowsy, "asleep"))
        (await at.server(own)).kill()
        await eventually(lambda: has(own, "unhealthy"))  # The time until its death is noticed is left out.
        started = time.perf_counter()
        await first_reply(url_of(own), body, "predictions")
        times[1].append(time.perf_counter() - started)

        started = time.perf_counter()
        command = ["llama-server", "-m", str(gguf), "-t", str(THREADS), "--port", str(port := free_port()), "--offline"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as peer:
            asked = {"prompt": "You: Hello!\nBot:", "n_predict": 16, "ignore_eos": True}
            await first_reply(f"http://127.0.0.1:{port}/completion", asked, "content")
            times[2].append(time.perf_counter() - started)
            peer.terminate()
    woken, restarted, theirs = map(median, times)
    heading("Seconds to a first reply, through the gateway", "From sleep", "A restart", "llama.cpp", "Times that")
    row(*(f"{each:.2f}" for each in (woken, restarted, theirs)), woken / theirs)
    await asyncio.gather(at.tear_down(drowsy), at.tear_down(own))


async def main(parts: list[str], count: int, scratch: Path) -> None:
    torch.set_num_threads(THREADS)
    source = downloaded(SMALL, scratch / "source")
    if "floods" in parts:
        await floods(source, scratch)
    if parts == ["floods"]:
        return
    wanted = {kind: count + ROUNDS if kind == "all layers" else AT_ONCE for kind in TARGETS}
    adapters = {kind: make_adapters(scratch, source, kind, number) for kind, number in wanted.items()}
    many, fresh = adapters["all layers"][:count], adapters["all layers"][count:]
    gguf = llama_cpp.in_eight_bits(source, scratch) if "sleep" in parts else scratch
    for launcher in (False, True):
        if not (launcher or {"starts", "sleep"} & set(parts)):
            continue
        print(f"\n## {'With' if launcher else 'Without'} the launcher")
        async with rig(scratch / f"home-{launcher}", scratch, launcher) as at:
            base, _ = await at.deploy()
            if "starts" in parts:
                heading("Seconds from `created`", "Run", "To its endpoint", "To a reply of 16 tokens")
                await starts(at, fresh if launcher else fresh[:3])
            if "sleep" in parts:
                await sleep(at, gguf)
            if launcher and "batch" in parts:
                await batch(at, base, source, adapters)
            if launcher and {"memory", "churn"} & set(parts):
                await at.tear_down(base)
                base, _ = await at.deploy()
                runs = await memory(at, base, many)
                if "churn" in parts:
                    await churn(at, base, runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--count", type=int, default=100, help="Of variants, and of adapters; at least 8.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(arguments.only, arguments.count, Path(folder)))
