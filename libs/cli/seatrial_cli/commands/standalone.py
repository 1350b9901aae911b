"""`seatrial quantize` and `serve`, which quantize and serve a model without the platform."""

import re
import signal
from pathlib import Path
from typing import Annotated

import typer

from seatrial.client import checked
from seatrial_cli.commands.bodies import formatter_of, generation_params
from seatrial_cli.commands.options import (
    BaseRepo,
    BaseRevision,
    Calibrate,
    Fidelity,
    FormatterOption,
    Json,
    MaxCached,
    Params,
    Revision,
    RewardRepo,
    Subfolder,
    resolve_repo,
)
from seatrial_cli.output import out, plain, print_json, say
from seatrial_cli.results import summary
from seatrial_common.contract.generation import explicit_settings
from seatrial_common.contract.names import TOKEN_PATTERN
from seatrial_common.contract.predict import EngineName, PredictorConfig
from seatrial_common.contract.profiles import CALIBRATED, Profile
from seatrial_common.contract.repos import split_repo, subfolder_in, tidy_subfolder
from seatrial_common.process.reports import Step, StepSink
from seatrial_common.settings import load
from seatrial_quantizer.request import Device, QuantizeRequest
from seatrial_quantizer.settings import JobSettings


def _parse_profile(typed: str) -> Profile:
    try:
        return Profile(typed)
    except ValueError:
        raise typer.BadParameter(f"{typed!r} is not one of {', '.join(Profile)}") from None


def quantize(
    source: Annotated[str, typer.Argument(help="A Hub id or URL, a folder, or an s3:// prefix.")],
    dest: Annotated[str, typer.Argument(help="A new or empty folder, or an s3:// prefix.")],
    profile: Annotated[
        Profile, typer.Option(parser=_parse_profile, metavar="NAME", help=f"{', '.join(Profile)}.")
    ] = Profile.S0,
    group_size: Annotated[int | None, typer.Option(help="32, 64 or 128, for q4 and q4z.")] = None,
    calibrate: Calibrate = None,
    calibration_text: Annotated[
        str | None, typer.Option(help="A file of your own text, or of chats in JSON Lines.")
    ] = None,
    fidelity: Fidelity = True,
    device: Annotated[Device | None, typer.Option(help="By default CUDA when there is one.")] = None,
    revision: Revision = None,
    json: Json = False,
    subfolder: Subfolder = None,
    base_repo: BaseRepo = None,
    base_revision: BaseRevision = None,
) -> None:
    """Quantize a model into compressed-tensors format. An adapter is merged into its base."""
    if group_size not in (None, 32, 64, 128):
        raise typer.BadParameter("should be 32, 64 or 128", param_hint="--group-size")
    if group_size and not profile.has_a_choice_of_groups:
        raise typer.BadParameter("is only for q4 and q4z", param_hint="--group-size")
    if calibrate and profile not in CALIBRATED:
        raise typer.BadParameter(f"is only for {', '.join(CALIBRATED)}", param_hint="--calibrate")
    if calibration_text and not calibrate:
        raise typer.BadParameter("needs --calibrate", param_hint="--calibration-text")
    from seatrial_quantizer.job import quantize_repo

    settings = load(JobSettings, quantize_device=device, calibration_text=calibration_text)
    repo, linked = _parse_repo(source, "SOURCE")
    base, base_linked = _parse_repo(base_repo, "--base-repo") if base_repo else (None, None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a half-written artifact is removed.
    request = QuantizeRequest(
        source=repo,
        revision=revision or linked,
        subfolder=_parse_subfolder(subfolder or subfolder_in(source)),
        base_repo=base,
        base_revision=base_revision or base_linked,
        destination=dest,
        profile=profile,
        group_size=group_size,
        calibrate=bool(calibrate),
        calibration_text=settings.calibration_text,
        calibration_tokens=settings.calibration_tokens,
        fidelity=fidelity,
        device=settings.quantize_device,
        max_bytes=settings.max_source_size,
    )
    result = quantize_repo(request, _step_printer())
    if json:
        print_json(result.model_dump(mode="json"))
    else:
        lines = [f"{result.artifact_uri} ({summary(result)})", *result.notes]
        out.print(plain("\n".join([*lines, *([result.fidelity.summary] if result.fidelity else [])])))


def serve(
    folder: Annotated[str, typer.Argument(help="An artifact or a plain model: a folder, or an s3:// prefix.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on. 0 chooses a free one.")] = 8080,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    param: Params = None,
    reward_repo: RewardRepo = None,
    formatter: FormatterOption = None,
    reward_formatter: FormatterOption = None,
    max_cached_responses: MaxCached = None,
    queue_limit: Annotated[int, typer.Option(min=1, help="The most open requests. Further ones get a 503.")] = 32,
    engine: Annotated[EngineName, typer.Option(help="The engine that generates tokens.")] = "embedded",
    num_gpus: Annotated[int, typer.Option(min=1, help="For vLLM: the GPUs that the model is split over.")] = 1,
    vllm_url: Annotated[str | None, typer.Option(help="A vLLM server that already runs this model.")] = None,
    api_key: Annotated[
        list[str] | None, typer.Option(envvar="VLLM_API_KEY", help="A key that callers must send. Repeatable.")
    ] = None,
) -> None:
    """Serve a model's `/predict` and OpenAI's routes until Ctrl-C."""
    from seatrial_predictor.app import serve as run_predictor

    typed = {
        "artifact": folder if folder.startswith("s3://") else str(Path(folder).expanduser().absolute()),
        "generation_params": generation_params(param),
        "reward_repo": reward_repo and _parse_repo(reward_repo, "--reward-repo")[0],
        "formatter": formatter_of(formatter),
        "reward_formatter": formatter_of(reward_formatter),
        "max_cached_responses": max_cached_responses,
        "queue_limit": queue_limit,
        "engine": engine,
        "num_gpus": num_gpus,
        "vllm_url": vllm_url,
    }
    config = checked(PredictorConfig, {key: value for key, value in typed.items() if value is not None})
    config = config.model_copy(update={"explicit": explicit_settings(config)}).with_keys(
        *map(_parse_key, api_key or [])
    )
    run_predictor(config, host, port, _step_printer(), lambda endpoint: out.print(f"Serving on {endpoint}"))


def _parse_key(typed: str) -> str:
    if not re.fullmatch(TOKEN_PATTERN, key := typed.strip()):
        raise typer.BadParameter("The key has spaces or characters that are not ASCII.", param_hint="--api-key")
    return key


def _parse_subfolder(typed: str | None) -> str | None:
    try:
        return typed and tidy_subfolder(typed)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--subfolder") from None


def _parse_repo(typed: str, argument: str) -> tuple[str, str | None]:
    """Return the repo that an argument names, and the revision if it is a URL that has one."""
    try:
        return split_repo(resolve_repo(typed))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=argument) from None


def _step_printer() -> StepSink:
    """Return a callback that prints each distinct progress message once."""
    seen: set[str] = set()

    def on_step(step: Step) -> None:
        if step.message not in seen:
            seen.add(step.message)
            say(step.message)

    return on_step
