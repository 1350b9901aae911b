"""Runs single code blocks of a how-to page, for tests that need a cluster, containers or a stack of their own."""

import os
import re
import subprocess
from pathlib import Path

from tests.support.pages import HOW_TO
from tests.support.stack import SEATRIAL


def blocks_of(page, language):
    text = (HOW_TO / f"{page}.md").read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def block_with(page, words, language="sh"):
    """Return the page's one block that has these words."""
    (found,) = {block for block in blocks_of(page, language) if words in block}
    return found


def run_script(script, replacements=None, env=None, **options):
    """Run commands in bash, with each key of `replacements` changed to its value. Return their standard output."""
    for shown, actual in (replacements or {}).items():
        script = script.replace(shown, str(actual))
    assert not re.search(r"https?://(?!127\.0\.0\.1:)", script), f"this would leave the test's servers:\n{script}"
    env = {**os.environ, "PATH": f"{Path(SEATRIAL).parent}{os.pathsep}{os.environ['PATH']}", **(env or {})}
    done = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout
