"""Follows a how-to page in one shell, as its reader would."""

import asyncio
import itertools
import os
import re
import shlex
import signal
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE

from seatrial_runtimes.local.forking import can_fork
from tests.support import forks
from tests.support.pages import HOW_TO, Step, missing_line, steps_of
from tests.support.stack import SEATRIAL

_ID = re.compile(r"([a-z0-9][a-z0-9_-]*)_v(\d+)")
_readers = itertools.count(1)


class Reader:
    """Each page reads as if the stack were new, so three things are changed in its commands, and back in their output.

    They are the gateway's port, the name of the alias `prod`, and the versions in ids, which go on from those that
    other pages have used. `$KEY` is the operator's key.
    """

    def __init__(self, stack, folder, shell, earlier_ids):
        self.stack, self.folder, self._shell = stack, folder, shell
        self.alias = f"prod{next(_readers)}"
        self.replacements = {"localhost:8000": stack.description["gateway_url"].removeprefix("http://")}
        """Further texts may be added, such as the URL of a stand-in in place of a provider's."""
        self._versions = {stem: int(version) for stem, version in sorted(map(_parts, earlier_ids))}

    async def follow(self, page, start="", stop=None):
        """Do the page's steps, or those from the text `start` up to the text `stop`. Return all that they printed."""
        text = (HOW_TO / f"{page}.md").read_text(encoding="utf-8")
        steps = list(steps_of(text[text.index(start) : text.index(stop) if stop else None]))
        assert steps, "there is nothing to run"
        return "".join([await self._do(step) for step in steps])

    async def run(self, script):
        """Run commands that the page takes for granted, or that look at its results. Return what they printed."""
        return await self._do(Step(script))

    def actual(self, text):
        """Return a page's text with the names and addresses that this stack has."""
        for shown, actual in self.replacements.items():
            text = text.replace(shown, actual)
        return self._renumbered(re.sub(r"\bprod\b", self.alias, text), 1)

    def _renumbered(self, text, sign):
        return _ID.sub(lambda it: f"{it[1]}_v{int(it[2]) + sign * self._versions.get(it[1], 0)}", text)

    async def _do(self, step):
        script, output = self.folder.with_name("step.sh"), self.folder.with_name("step.out")
        script.write_text(actual := self.actual(step.script), encoding="utf-8")
        assert not re.search(r"https?://(?!127\.0\.0\.1:)", actual), f"this would leave the test's servers:\n{actual}"
        output.unlink(missing_ok=True)  # A command in the background may still write to the last one.
        command = f"source {shlex.quote(str(script))} </dev/null >{shlex.quote(str(output))} 2>&1"
        self._shell.stdin.write(f"{command} {'&& echo 0 || echo $?' if step.exit_code else '; echo 0'}\n".encode())
        # The shell ends at the first command that fails.
        exit_code = int(await self._shell.stdout.readline() or await self._shell.wait())
        printed = self._renumbered(re.sub(rf"\b{self.alias}\b", "prod", output.read_text(encoding="utf-8")), -1)
        print(f"$ {step.script}\n{printed}")
        assert exit_code == step.exit_code, f"{step.script}\n{printed}"
        assert missing_line(step.prints, printed) is None, f"{step.script}\n{printed}"
        return printed


def _parts(submission_id):
    stem, _, version = submission_id.rpartition("_v")
    return stem, int(version)


@asynccontextmanager
async def reading(stack, home):
    """Open a shell in an empty folder. `home` stands for the reader's own, and so has `.seatrial`."""
    (folder := home / "work").mkdir()
    (home / ".seatrial").symlink_to(stack.home)
    (home / ".curlrc").write_text('silent\nshow-error\nfail-with-body\nwrite-out = "\\n"\n')
    env = os.environ | {
        "HOME": str(home),
        "SEATRIAL_HOME": str(stack.home),
        "HF_ENDPOINT": stack.env["HF_ENDPOINT"],
        "KEY": stack.description["admin_key"],
        "PATH": f"{home}:{Path(SEATRIAL).parent}:{os.environ['PATH']}",
        "COLUMNS": "200",
    }
    inherited = [forks.server_socket(env).fileno()] if can_fork() else []
    for descriptor in inherited:
        command = [sys.executable, "-IS", str(Path(__file__).with_name("forked_cli.py")), str(descriptor), SEATRIAL]
        (home / "seatrial").write_text(f'#!/bin/bash\nexec {shlex.join(command)} "$@"\n')
        (home / "seatrial").chmod(0o700)
    async with stack.client() as client:
        earlier = [each.submission_id for each in await client.submissions() if _ID.fullmatch(each.submission_id)]
    shell = await asyncio.create_subprocess_exec(
        "bash", "-e", stdin=PIPE, stdout=PIPE, cwd=folder, env=env, pass_fds=inherited, start_new_session=True
    )
    try:
        yield Reader(stack, folder, shell, earlier)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)
        await shell.wait()
