"""Finds the `SEATRIAL_*` variables that nothing reads. `make docs` lists those that something does."""

import difflib
import os
import re
from importlib.resources import files

_PREFIX = "SEATRIAL_"
_FROM_KUBERNETES = re.compile(r"_(SERVICE_(HOST|PORT)(_\w+)?|PORT_\d+_(TCP|UDP)(_\w+)?)$")
"""What a pod is given for each Service whose name begins with `seatrial-`."""


def misspelt_variables() -> list[str]:
    """Return a warning for each unknown variable. None is an error, since an outside stage may have its own."""
    known = (files(__package__) / "variables.txt").read_text(encoding="utf-8").split()
    return [
        f"{name} is not a setting of Seatrial. {_advice(name.upper(), known)}"
        for name, value in sorted(os.environ.items())
        if name.upper().startswith(_PREFIX)
        and name.upper() not in known
        and not (_FROM_KUBERNETES.search(name) or value.startswith("tcp://"))
    ]


def _advice(name: str, known: list[str]) -> str:
    """Suggest a setting whose name is close. The prefix is left out, because it would make any two names alike."""
    names = [each.removeprefix(_PREFIX) for each in known]
    close = difflib.get_close_matches(name.removeprefix(_PREFIX), names, n=1, cutoff=0.75)
    return f"Did you mean {_PREFIX}{close[0]}?" if close else "It is ignored."
