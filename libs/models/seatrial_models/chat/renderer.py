"""Renders untrusted chat templates in subprocesses. Run as a program, this module is such a subprocess.

Jinja's sandbox keeps a template from running code, but not from looping or allocating without end.
"""

import json
import os
import resource
import select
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
_WAIT_BEFORE_SPARE_SECONDS = 0.02
_SLOW_RENDERING_MILLISECONDS = 250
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
        request = json.dumps([SECONDS, self._template, messages, {**self._variables, **options}])
        with self._lock, _POOL.borrowed() as process:
            assert process.stdout is not None
            with suppress(BrokenPipeError):  # Its status says why.
                print(request, file=process.stdin, flush=True)
            (output := select.poll()).register(process.stdout, select.POLLIN)
            if not output.poll(_SLOW_RENDERING_MILLISECONDS):
                _POOL.start_spare()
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

    All templates share one. A spare is started when a rendering is slow or has to wait, and ends once it goes unused.
    """

    def __init__(self) -> None:
        self._idle: list[tuple[subprocess.Popen[str], float]] = []
        self._count = self._starting = 0
        self._changed = threading.Condition()

    @contextmanager
    def borrowed(self) -> Iterator["subprocess.Popen[str]"]:
        with self._changed:
            while not self._changed.wait_for(lambda: self._idle or not self._count, _WAIT_BEFORE_SPARE_SECONDS):
                self.start_spare()
            process = self._idle.pop()[0] if self._idle else None
            self._count += process is None
        try:
            if process is None or process.poll() is not None:
                process = self._start_one()
            yield process
        finally:
            self._take_back(process)

    def start_spare(self) -> None:
        """Start another process in the background, unless one is idle or starting already."""

        def start() -> None:
            process = None
            try:
                process = _start()
            finally:
                with self._changed:
                    self._starting -= 1
                    self._take_back(process)

        with self._changed:
            if not (self._idle or self._starting) and self._count < _MAX_PROCESSES:
                self._count += 1
                self._starting += 1
                threading.Thread(target=start, daemon=True).start()

    def _start_one(self) -> "subprocess.Popen[str]":
        """Start a process in this thread. Renderings that wait meanwhile start no spare, which would be no sooner."""
        with self._changed:
            self._starting += 1
        try:
            return _start()
        finally:
            with self._changed:
                self._starting -= 1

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
    """Start a rendering process, and wait until it is ready or has ended."""
    env = {name: value for name, value in os.environ.items() if name.startswith(_KEPT_VARIABLES)}
    env |= {"OPENBLAS_NUM_THREADS": "1", "TRANSFORMERS_VERBOSITY": "error"}
    pipe = subprocess.PIPE
    # A predictor that drains still needs the process, so it inherits these signals blocked, and ends with its input.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGINT, signal.SIGHUP})
    try:
        process = subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=pipe, stdout=pipe, env=env, text=True)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    assert process.stdout is not None
    process.stdout.readline()
    return process


def _serve() -> None:
    """Render each line of standard input as a request, and print its text or its error."""
    sys.modules["torch"] = None  # type: ignore[assignment]  # Or transformers would take seconds to import it.
    from transformers.utils.chat_template_utils import render_jinja_template

    with suppress(ValueError, OSError):  # A lower limit holds already, or the system has none.
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    print("ready", flush=True)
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
