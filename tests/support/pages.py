"""Reads the steps of a how-to page from its code blocks.

| Block | Is |
|---|---|
| any whose first line is `# NAME.EXT` | a file to save under that name |
| `sh` | commands that must succeed |
| `console` | commands after `$ `, each followed by lines that it must print. `# exits with 1` says that it must fail |
| `python` | a program of its own |
| one after the line `<!-- Tested by tests/FILE.py::TEST -->` | left to that test |

Any other block is only an illustration.
"""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

HOW_TO = Path(__file__).parents[2] / "docs" / "how-to"
TESTED_BY = r"<!-- Tested by (tests/[\w/]+\.py)::(\w+) -->"

_BLOCK = re.compile(rf"(?:{TESTED_BY}\s*)?^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
_VARYING = r"(\.\.\.|…|(?<!\w)\d+(?:[.:-]\d+)+)"


@dataclass
class Step:
    script: str
    prints: str = ""
    exit_code: int = 0


def steps_of(text):
    for other_test, _, language, indented in _BLOCK.findall(text):
        code = dedent(indented)
        if other_test:
            continue
        if name := re.match(r"# ([\w/-]+\.\w+)\n", code):
            saved = code if language in ("python", "yaml", "toml") else code[name.end() :]
            yield Step(f"mkdir -p {Path(name[1]).parent}; printf %s {shlex.quote(saved)} > {name[1]}")
        elif language == "sh":
            yield Step(code)
        elif language == "python":
            yield Step(f"python -c {shlex.quote(code)}")
        elif language == "console":
            for command, prints in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", code, re.MULTILINE):
                fails = re.search(r"# exits with (\d)", command)
                yield Step(command, prints, int(fails[1]) if fails else 0)


def missing_line(shown, printed):
    """Return the first of the lines shown that was not printed, in that order, or None.

    `...` stands for any text, and a decimal number, a date or a time for any other. White space does not count.
    """
    lines = ("".join(line.split()) for line in printed.splitlines())
    for line in filter(str.strip, shown.splitlines()):
        pattern = "".join(_pattern_of(part) for part in re.split(_VARYING, line))
        if line.strip() != "..." and not any(re.fullmatch(pattern, each) for each in lines):
            return line
    return None


def _pattern_of(part):
    if part in ("...", "…"):
        return ".*"
    return r"[\d.:e-]+" if re.fullmatch(_VARYING, part) else re.escape("".join(part.split()))
