"""Stands in for `seatrial` in a shell, and has the fork server of forks.py run the real command.

That saves the second of imports with which each command starts. Its arguments are the descriptor of the server's
socket, the path of the real program, and that program's arguments.
"""

import json
import os
import signal
import socket
import sys
import tempfile

ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
with theirs, tempfile.TemporaryFile("w+") as request:
    json.dump([sys.argv[2:], dict(os.environ), os.path.realpath(".")], request)
    request.seek(0)
    socket.send_fds(socket.socket(fileno=int(sys.argv[1])), [b"."], [theirs.fileno(), request.fileno(), 0, 1, 2])
pid = int(ours.recv(16))
signal.signal(signal.SIGTERM, lambda number, _: os.kill(pid, number))
sys.exit(int(ours.recv(16)))
