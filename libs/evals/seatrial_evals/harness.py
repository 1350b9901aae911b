"""Runs a task of lm-evaluation-harness in a process of its own, and reads its samples as cases."""

import asyncio
import json
import os
import sys
import tempfile
from asyncio.subprocess import PIPE, STDOUT
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from seatrial import FinalError
from seatrial_common.contract.suites import CaseResult
from seatrial_evals.suites import Suite
from seatrial_inference.openai import OpenAiClient
from seatrial_inference.predict import unreachable

_CONTEXT = 4096
"""The context length that is assumed for a server that does not report one."""


async def run_task(task: str, suite: Suite, client: OpenAiClient, tokenizer: str | None) -> list[CaseResult]:
    """Run one task, and return a result for each document. Without a tokenizer, only generative tasks can run."""
    if find_spec("lm_eval") is None:
        raise FinalError("extra_missing", "lm-evaluation-harness is not installed.", "pip install '.[harness]'")
    model = {
        "model": client.model,
        "base_url": f"{client.endpoint}/v1/completions",
        "num_concurrent": suite.concurrency,
        "timeout": int(suite.timeout) or 1,
        "max_length": (await client.card()).max_model_len or _CONTEXT,
        "tokenizer": tokenizer,
        "tokenizer_backend": "huggingface" if tokenizer else None,
        "header": {"Authorization": f"Bearer {client.api_key or ''}"},
    }
    options = {"--limit": suite.limit, "--num_fewshot": suite.num_fewshot, "--include_path": suite.include_path}
    with tempfile.TemporaryDirectory(prefix="seatrial-harness-") as folder:
        # The key goes in a private file. Some tasks send OPENAI_API_KEY to OpenAI, and anyone can read arguments.
        (config := Path(folder, "config.yaml")).write_text(json.dumps({"model_args": model}))
        arguments = ["--config", str(config), "--model", "local-completions", "--tasks", task]
        arguments += [f"{option}={value}" for option, value in options.items() if value is not None]
        error = await _harness([*arguments, "--log_samples", "--output_path", folder], client.api_key, suite)
        if error is not None:
            if not await client.is_ready():
                raise unreachable("it left while lm-evaluation-harness was asking")
            remedy = "Check the task's name and its data. One that scores choices needs the model's tokenizer."
            raise FinalError("harness_failed", f"lm-evaluation-harness failed on {task}: {error}", remedy)
        files = sorted(Path(folder).rglob("samples_*.jsonl"), key=_task_of)
        return await asyncio.to_thread(lambda: [case for file in files for case in _cases_in(file, suite.metric)])


async def _harness(arguments: list[str], key: str | None, suite: Suite) -> str | None:
    """Run the harness, and return the last line of its output if it fails.

    It runs in the folder of the suite's custom tasks, because their paths may be relative.
    """
    if suite.include_path and not Path(suite.include_path).is_dir():
        return f"{suite.include_path} is no folder"
    env = {name: value for name, value in os.environ.items() if not name.startswith("SEATRIAL_")}
    env |= {"OPENAI_API_KEY": "", "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-P", "-m", "lm_eval", *arguments]
    process = await asyncio.create_subprocess_exec(
        *command, stdout=PIPE, stderr=STDOUT, env=env, cwd=suite.include_path
    )
    try:
        output, _ = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    last = output.decode(errors="replace").strip().rpartition("\n")[2]
    return (last.replace(key, "***") if key else last)[:500] if process.returncode else None


def _task_of(file: Path) -> str:
    return file.stem.removeprefix("samples_").rpartition("_")[0]


def _cases_in(file: Path, metric: str | None) -> list[CaseResult]:
    """Read a task's samples. It logs each document once for each of its filters, and only the first filter counts."""
    samples = [json.loads(line) for line in file.read_bytes().splitlines()]
    firsts = sorted(
        (each for each in samples if each["filter"] == samples[0]["filter"]), key=lambda each: each["doc_id"]
    )
    return [_case(_task_of(file), sample, metric) for sample in firsts]


def _case(task: str, sample: dict[str, Any], metric: str | None) -> CaseResult:
    metric = metric or sample["metrics"][0]
    if sample.get(metric) not in (0, 1):
        message = f"In {task}, {metric} does not say of each document whether it passed."
        raise FinalError(
            "invalid_suite", message, f"Set metric to one that does. It has {', '.join(sample['metrics'])}."
        )
    answers = sample["filtered_resps"]
    return CaseResult(
        number=0,
        id=f"{task}/{sample['doc_id']}",
        prompt=str(sample["arguments"]["gen_args_0"]["arg_0"]),
        reply=answers[0] if isinstance(answers[0], str) else json.dumps(answers),
        fault=None if sample[metric] else f"{metric} is 0; the target is {sample['target']}",
    )
