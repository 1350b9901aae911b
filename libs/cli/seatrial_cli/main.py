"""The `seatrial` command."""

import sys
from gc import freeze
from typing import Annotated

import typer

from seatrial import __version__
from seatrial_cli.commands import (
    aliases,
    backtest,
    chat,
    compare,
    dead_letters,
    demo,
    doctor,
    evaluate,
    export,
    feedback,
    flow,
    gc,
    inspect,
    keys,
    leaderboard,
    lifecycle,
    measure,
    pause,
    platform,
    policy,
    record,
    render,
    requests,
    secret,
    standalone,
    submit,
    tune,
    usage,
    voters,
)
from seatrial_cli.commands.shared_options import Command, Key, Url, choose_platform, with_shared_options
from seatrial_cli.output import as_cli_error, print_error, say
from seatrial_common.telemetry import logs
from seatrial_common.variables import misspelt_variables

app = typer.Typer(
    help="Takes a Hugging Face chat model from one event to a quantized, checked, scored and profiled service.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)

_PANELS: dict[str, tuple[Command, ...]] = {
    "Submissions": (
        submit.submit,
        inspect.status,
        inspect.logs,
        chat.chat,
        lifecycle.deactivate,
        lifecycle.redeploy,
        lifecycle.teardown,
        lifecycle.rerun,
        lifecycle.pin,
        lifecycle.unpin,
        lifecycle.share,
        lifecycle.unshare,
        leaderboard.leaderboard,
        compare.compare,
        tune.tune,
    ),
    "Applications": (
        aliases.promote,
        aliases.rollback,
        aliases.aliases,
        backtest.backtest,
        backtest.backtests,
        usage.usage,
        record.record,
        requests.requests,
        export.export,
        feedback.feedback,
        feedback.erase,
    ),
    "Operations": (
        flow.stages,
        doctor.doctor,
        pause.pause,
        pause.resume,
        dead_letters.dead_letters,
        dead_letters.replay,
        gc.gc,
    ),
    "Running the platform": (platform.up, platform.run, demo.demo),
    "Without the platform": (
        standalone.quantize,
        standalone.serve,
        evaluate.evaluate,
        measure.score,
        measure.profile,
        render.render,
    ),
}
for panel, commands in _PANELS.items():
    for command in commands:
        uses_platform = panel in ("Submissions", "Applications", "Operations")
        app.command(rich_help_panel=panel)(with_shared_options(command) if uses_platform else command)
app.add_typer(keys.app, name="keys", rich_help_panel="Applications")
app.add_typer(policy.app, name="policy", rich_help_panel="Operations")
app.add_typer(voters.app, name="voters", rich_help_panel="Operations")
app.add_typer(secret.app, name="secret", rich_help_panel="Operations")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"seatrial {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    context: typer.Context,
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
    url: Url = None,
    key: Key = None,
) -> None:
    choose_platform(url, key)
    if context.invoked_subcommand != "run":  # A service logs them itself.
        for warning in misspelt_variables():
            say(f"Warning: {warning}")


def main() -> None:
    freeze()  # Or the collector would walk all that was imported, at the exit.
    logs.configure("cli", "warning")
    try:
        app(prog_name="seatrial")
    except Exception as cause:
        error = as_cli_error(cause)
        if error.code == "internal_error":
            raise
        print_error(error.reason(), as_json="--json" in sys.argv)
        sys.exit(1)
