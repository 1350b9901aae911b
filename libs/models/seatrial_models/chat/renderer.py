"""Renders a stranger's chat template in a process of its own. As a program, it is that process.

Jinja's sandbox keeps a template from running code, but not from looping or allocating without end.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress

from seatrial_common.errors import PlatformError

SECONDS = 5
_MEMORY = 512 * 2**20
LONGEST = 2**22
"""Characters: four times what a request can hold."""
_KEPT_VARIABLES = ("PATH", "PYTHON", "LD_", "DYLD_", "TZ", "TMPDIR", "HOME")


class TemplateError(Exception):
    """The template refuses these messages, is broken, or has passed a limit."""


class TemplateLimitError(TemplateError):
    """Of time or memory. Other forms of the conversation are not worth trying."""


class Renderer:
    def __init__(self, template: str, variables: Mapping[str, object]) -> None:
        self._setting = json.dumps([SECONDS, template, variables])
        self._turn = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def render(
        self, messages: Sequence[Mapping[str, object]], open_reply: bool, given: Mapping[str, object] | None = None
    ) -> str:
        """`given` has further arguments of `apply_chat_template`."""
        with self._turn:
            if self._process is None or self._process.poll() is not None:
                self._process = self._start()
            process = self._process
            assert process.stdout is not None
            _tell(process, json.dumps([messages, {"add_generation_prompt": open_reply, **(given or {})}]))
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

    def _start(self) -> "subprocess.Popen[str]":
        env = {name: value for name, value in os.environ.items() if name.startswith(_KEPT_VARIABLES)}
        env |= {"OPENBLAS_NUM_THREADS": "1", "TRANSFORMERS_VERBOSITY": "error"}
        pipe = subprocess.PIPE
        process = subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=pipe, stdout=pipe, env=env, text=True)
        weakref.finalize(self, process.kill)
        _tell(process, self._setting)
        return process


def _tell(process: "subprocess.Popen[str]", line: str) -> None:
    with suppress(BrokenPipeError):  # Its status says why.
        print(line, file=process.stdin, flush=True)


def _serve() -> None:
    for number in (signal.SIGTERM, signal.SIGINT):  # It ends with its input, so a predictor that drains still has it.
        signal.signal(number, signal.SIG_IGN)
    sys.modules["torch"] = None  # type: ignore[assignment]  # Or transformers would take seconds to import it.
    from transformers.utils.chat_template_utils import render_jinja_template

    with suppress(ValueError, OSError):  # A lower limit holds already, or the system has none.
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    seconds, template, variables = json.loads(sys.stdin.readline())
    for line in sys.stdin:
        messages, given = json.loads(line)
        text = refusal = excess = None
        signal.setitimer(signal.ITIMER_PROF, seconds)  # Its signal ends the process, even within one long operation.
        try:
            text = render_jinja_template([messages], chat_template=template, **(variables | given))[0][0]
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
