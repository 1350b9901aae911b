"""Starts Python programs as forks of a server that has done their imports already.

Importing takes a second or two for Seatrial and several more for torch, which is most of the life of a test's process.
A fork is still a real process, with its own environment, signals and exit code. Stacks, the compose file and the local
runtime's own tests start their processes afresh, so that a broken import still fails a test.
"""

import json
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from seatrial_runtimes.local.forking import can_fork

LIGHT_MODULES = ("seatrial_cli.main", "seatrial_common.process.service")
TORCH_MODULES = (
    "boto3",
    "seatrial_predictor.app",
    "seatrial_predictor.assembly",
    "seatrial_quantizer.writing.convert",
    "transformers.models.llama.modeling_llama",
)
PROGRAMS_WITH_TORCH = ("seatrial_predictor", "seatrial_quantizer")

# Python reads these as it starts, so each set of their values needs a server of its own.
PYTHON_VARIABLES = ("PYTHON", "LANG", "LC_", "LD_")

_starting_server = threading.Lock()


class Fork:
    """A forked process, with the parts of `subprocess.Popen` that the tests use."""

    def __init__(self, pid, connection):
        self.pid, self.returncode, self._connection = pid, None, connection

    def poll(self):
        if self.returncode is None and select.select([self._connection], [], [], 0)[0]:
            return self.wait()
        return self.returncode

    def wait(self):
        if self.returncode is None:
            with self._connection:
                self.returncode = int(self._connection.recv(16))
        return self.returncode

    def detach(self):
        """Give up on learning the exit code."""
        self._connection.close()


def start(command, env, cwd, stdout, stderr, stdin=None):
    """Start a command in a session of its own: as a fork if it is a Python program of ours, and otherwise afresh."""
    with Path(os.devnull).open() as nothing:
        stdin = stdin or nothing
        forked = fork(command, env, cwd, [stream.fileno() for stream in (stdin, stdout, stderr)])
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        return forked or subprocess.Popen(command, env=env, cwd=cwd, start_new_session=True, **streams)


def run(command, env, cwd=None, input=""):
    """Run a command to its end, and capture its output as text."""
    with (
        tempfile.TemporaryFile("w+") as stdin,
        tempfile.TemporaryFile("w+") as out,
        tempfile.TemporaryFile("w+") as err,
    ):
        stdin.write(input)
        stdin.seek(0)
        code = start(command, env, cwd or Path.cwd(), out, err, stdin).wait()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(command, code, out.read(), err.read())


def fork(command, env, cwd, descriptors):
    """Fork a command, or return None if it must start afresh.

    The first three descriptors become its standard streams, and it keeps any others open.
    """
    arguments = python_arguments([str(word) for word in command], env)
    if not (arguments and can_fork()):
        return None
    with_torch = arguments[0] == "-m" and arguments[1].startswith(PROGRAMS_WITH_TORCH)
    requests = server_socket(env, TORCH_MODULES if with_torch else LIGHT_MODULES)
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs, tempfile.TemporaryFile("w+") as request, suppress(ConnectionError):
        json.dump([arguments, {name: str(value) for name, value in env.items()}, str(Path(cwd).absolute())], request)
        request.seek(0)
        socket.send_fds(requests, [b"."], [theirs.fileno(), request.fileno(), *descriptors])
    if pid := ours.recv(16):
        return Fork(int(pid), ours)
    ours.close()  # The server could not start with these variables.
    return None


def python_arguments(command, env):
    """Return what `python` would be given to run this command, or None if it is not a Python program of ours."""
    program, *arguments = command
    if Path(program).name.startswith("python") and not arguments[0].startswith(("-c", "-P")):
        return arguments
    if Path(program).name.startswith("seatrial") and (script := shutil.which(program, path=env.get("PATH"))):
        return [script, *arguments]
    return None


def server_socket(env, modules=LIGHT_MODULES):
    """Return the socket of the server that has imported these modules, starting the server if need be."""
    variables = frozenset((name, env[name]) for name in env if name.startswith(PYTHON_VARIABLES))
    with _starting_server:
        return _server(modules, variables)[1]


@cache
def _server(modules, variables):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py"), *modules]
    env = dict(variables, OMP_NUM_THREADS="1")
    with theirs:
        return subprocess.Popen(command, env=env, stdin=theirs, stdout=subprocess.DEVNULL), ours


def fork_workload(arguments, env, pid_file, lock, output):
    """Fork what a `Process` is about to start, and record its id. Return whether that was possible."""
    with Path(os.devnull).open() as nothing:
        forked = fork(["python", "-m", *arguments], env, pid_file.parent, [nothing.fileno(), output, output, lock])
    if forked:
        pid_file.write_text(str(forked.pid))
        forked.detach()
    return bool(forked)
