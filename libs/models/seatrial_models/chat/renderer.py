"""Renders untrusted chat templates in subprocesses. Run as a program, this module is such a subprocess.

Jinja's sandbox keeps a template from running code, but not from looping or allocating without end.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from seatrial_common.errors import PlatformError

SECONDS = 5
_MEMORY = 512 * 2**20
LONGEST = 2**22
"""The most characters that a template may render, which is four times what a request can hold."""
_MAX_PROCESSES = 4
_WAIT_BEFORE_SPAWN_SECONDS = 1.5
_MAX_IDLE_SECONDS = 30
_KEPT_VARIABLES = ("PATH", "PYTHON", "LD_", "DYLD_", "TZ", "TMPDIR", "HOME")


class TemplateError(Exception):
    """The template refuses these messages, is broken, or has passed a limit."""


class TemplateLimitError(TemplateError):
    """The template has passed a limit on time or memory, so other forms of the conversation are not worth trying."""


class Renderer:
    """Renders one Jinja chat template in a subprocess, within limits on time and memory."""

    def __init__(self, template: str, variables: Mapping[str, object]) -> None:
        self._template = template
        self._variables = variables
        self._lock = threading.Lock()
        """This keeps a slow template from holding more than one process."""

    def render(self, messages: Sequence[Mapping[str, object]], options: Mapping[str, object]) -> str:
        """Render the messages. The options are further arguments of `apply_chat_template`."""
        arguments = {**self._variables, **options}
        with self._lock, _POOL.borrowed() as process:
            assert process.stdout is not None
            with suppress(BrokenPipeError):  # Its status says why.
                print(json.dumps([SECONDS, self._template, messages, arguments]), file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                if process.wait() == -signal.SIGPROF:
                    raise TemplateLimitError(f"it did not end within {SECONDS} s")
                message = f"The process that renders the chat template ended with status {process.returncode}."
                raise PlatformError("renderer_died", message, "Check the machine's memory.")
        text, refusal, excess = json.loads(line)
        if excess:
            raise TemplateLimitError(excess)
        if refusal:
            raise TemplateError(refusal)
        return str(text)


class _ProcessPool:
    """The pool of rendering processes.

    All templates share one. Another is started only for a rendering that has waited long, and soon ends again.
    """

    def __init__(self) -> None:
        self._idle: list[tuple[subprocess.Popen[str], float]] = []
        self._count = 0
        self._changed = threading.Condition()

    @contextmanager
    def borrowed(self) -> Iterator["subprocess.Popen[str]"]:
        with self._changed:
            self._changed.wait_for(lambda: self._idle or not self._count, _WAIT_BEFORE_SPAWN_SECONDS)
            self._changed.wait_for(lambda: self._idle or self._count < _MAX_PROCESSES)
            process = self._idle.pop()[0] if self._idle else None
            self._count += process is None
        try:
            process = process if process and process.poll() is None else _start()
            yield process
        finally:
            self._take_back(process)

    def _take_back(self, process: "subprocess.Popen[str] | None") -> None:
        with self._changed:
            self._idle += [(process, time.monotonic())] if process else []
            self._count -= process is None
            while len(self._idle) > 1 and time.monotonic() - self._idle[0][1] > _MAX_IDLE_SECONDS:
                with self._idle.pop(0)[0]:  # Leaving closes its input.
                    self._count -= 1
            self._changed.notify_all()


_POOL = _ProcessPool()


def _start() -> "subprocess.Popen[str]":
    env = {name: value for name, value in os.environ.items() if name.startswith(_KEPT_VARIABLES)}
    env |= {"OPENBLAS_NUM_THREADS": "1", "TRANSFORMERS_VERBOSITY": "error"}
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=pipe, stdout=pipe, env=env, text=True)


def _serve() -> None:
    """Render each line of standard input as a request, and print its text or its error."""
    for number in (signal.SIGTERM, signal.SIGINT):  # It ends with its input, so a predictor that drains still has it.
        signal.signal(number, signal.SIG_IGN)
    sys.modules["torch"] = None  # type: ignore[assignment]  # Or transformers would take seconds to import it.
    from transformers.utils.chat_template_utils import render_jinja_template

    with suppress(ValueError, OSError):  # A lower limit holds already, or the system has none.
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    for line in sys.stdin:
        seconds, template, messages, arguments = json.loads(line)
        text = refusal = excess = None
        signal.setitimer(signal.ITIMER_PROF, seconds)  # Its signal ends the process, even within one long operation.
        try:
            text = render_jinja_template([messages], chat_template=template, **arguments)[0][0]
            if len(text) > LONGEST:
                text = None
                excess = f"it gives more than {LONGEST:,} characters"
        except MemoryError:
            excess = f"it needs more than {_MEMORY // 2**20} MiB"
        except Exception as error:
            refusal = f"{type(error).__name__}: {str(error)[:300]}"
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps([text, refusal, excess]), flush=True)


if __name__ == "__main__":
    _serve()
