"""A program that imports the modules named in its arguments, and then runs Python commands in forks of itself.

Its standard input is a socket, on which forks.py sends the descriptors for each command. It ends when that closes.
"""

import gc
import json
import os
import runpy
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from importlib import import_module, reload

from setproctitle import setproctitle


def wait_for_request():
    """Return the descriptors of the next request, in a new fork. The server itself never returns."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 8)[1]:
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return descriptors
            for descriptor in descriptors:
                os.close(descriptor)
    os._exit(0)


def report_exit(pid, connection):
    """Wait for the command's process, end its children, and send its exit code."""
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    with suppress(OSError):
        connection.send(str(code).encode())
    os._exit(0)


def run(arguments, env, cwd):
    """Do what `python` does with these arguments, which are `-m` and a module, or a script."""
    os.chdir(cwd)
    os.environ["SPT_NOENV"] = "1"
    setproctitle(" ".join(["python", *arguments]))
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    if hub_constants := sys.modules.get("huggingface_hub.constants"):
        reload(hub_constants)  # It reads the Hub's address and the cache's folder as it is imported.
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        sys.path.insert(0, cwd)
        sys.modules.pop(arguments[1], None)
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")


def main():
    gc.disable()
    for module in sys.argv[1:]:
        import_module(module)
    gc.freeze()
    gc.enable()

    reply, request, *inherited = wait_for_request()
    with socket.socket(fileno=reply) as connection:
        if pid := os.fork():
            for descriptor in (request, *inherited):
                os.close(descriptor)
            report_exit(pid, connection)
        os.setsid()
        connection.send(str(os.getpid()).encode())
    for standard, descriptor in enumerate(inherited[:3]):
        os.dup2(descriptor, standard)
        os.close(descriptor)
    with os.fdopen(request) as file:
        command = json.load(file)
    run(*command)


if __name__ == "__main__":
    main()
