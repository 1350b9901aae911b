"""Finds the `SEATRIAL_*` variables that nothing reads. `make docs` lists those that something does."""

import difflib
import os
import re
from importlib.resources import files

_FROM_KUBERNETES = re.compile(r"_(SERVICE_(HOST|PORT)(_\w+)?|PORT_\d+_(TCP|UDP)(_\w+)?)$")
"""What a pod is given for each Service whose name begins with `seatrial-`."""


def misspelt_variables() -> list[str]:
    """A warning for each. None is an error, since an outside stage may have variables of its own."""
    known = (files(__package__) / "variables.txt").read_text(encoding="utf-8").split()
    return [
        f"{name} is not a setting of Seatrial. Did you mean {difflib.get_close_matches(name.upper(), known, 1, 0)[0]}?"
        for name, value in sorted(os.environ.items())
        if name.upper().startswith("SEATRIAL_")
        and name.upper() not in known
        and not (_FROM_KUBERNETES.search(name) or value.startswith("tcp://"))
    ]
