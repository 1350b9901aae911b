"""The `seatrial` command."""

import sys

import typer

from seatrial_cli.commands import (
    chat,
    dead_letters,
    demo,
    doctor,
    gc,
    inspect,
    leaderboard,
    lifecycle,
    measure,
    pause,
    platform,
    render,
    secret,
    standalone,
    submit,
)
from seatrial_cli.output import as_cli_error, print_error
from seatrial_common.telemetry import logs

app = typer.Typer(
    help="Takes a Hugging Face chat model from one event to a quantized, checked, scored and profiled service.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)

_PANELS = {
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
        leaderboard.leaderboard,
    ),
    "The platform": (
        platform.up,
        platform.run,
        demo.demo,
        doctor.doctor,
        pause.pause,
        pause.resume,
        dead_letters.dead_letters,
        dead_letters.replay,
        gc.gc,
    ),
    "Without the platform": (standalone.quantize, standalone.serve, measure.score, measure.profile, render.render),
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(secret.app, name="secret", rich_help_panel="The platform")


def main() -> None:
    logs.configure("cli", "warning")
    try:
        app(prog_name="seatrial")
    except Exception as cause:
        error = as_cli_error(cause)
        if error.code == "internal_error":
            raise
        print_error(error.reason(), as_json="--json" in sys.argv)
        sys.exit(1)
