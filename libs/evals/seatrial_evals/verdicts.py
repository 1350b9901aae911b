"""Reads the verdict of a rubric's judge. Only a clear yes is a pass."""

import json
import re
from typing import NamedTuple

from seatrial_evals.schemas import unfenced
from seatrial_evals.typography import plain

_LABEL = r"(?:final )?(?:verdict|grade|answer|result|judge?ment|decision)"
_PASS = r"pass(?:e[ds])?"
_FAIL = r"fail(?:ed|s)?"
_OPENING = re.compile(rf"\W*(?:{_LABEL}\W+)?(?:(?P<passed>{_PASS})|{_FAIL})\b(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
_CLOSING = re.compile(rf"(?:^|(?<=[.!] ))[#> ]*{_LABEL}: *(?:(?P<passed>{_PASS})|{_FAIL})\.?\Z", re.I | re.MULTILINE)
_BEFORE_A_REASON = re.compile(r"""[\])"']* *(?:\Z|[.,;:!(\n✅✓✔]|-(?![a-z])|[A-Z]|because|since|as )""")
_TAKEN_BACK = re.compile(
    r"\W*?(?:[?❌✗✘]"
    r"|(?:no|nope|n|false|0|none|null|n/a|unknown|unclear|unsure|maybe|fail) *(?:[^\w -]|- |\Z|it\b|the\b)"
    r"|(?:or|if|unless|but|however|only|partial|partially|partly|probably|perhaps|denied|actually|wait)\b"
    r"|not (?:met|really|quite|given|granted|achieved|sure|applicable|at all)|not\W*\Z|i (?:cannot|can't))",
    re.IGNORECASE,
)
"""Matches the words that turn a PASS into a question, a heading or a condition when they follow it."""
_SAYS_FAIL = re.compile(
    rf"\b(?-i:FAIL(?:ED|S)?)\b|{_LABEL}\W+(?:is\W+)?{_FAIL}\b|(?:[^\w ] ?|\bit |\ba ){_FAIL} ?(?:[.!\n]|\Z)"
    r"|(?:fails|(?:not|n't|fails to) (?:meet|pass|satisfy)) the (?:whole )?rubric",
    re.IGNORECASE,
)
_ANSWERS = dict.fromkeys(("pass", "passed", "true", "yes"), True) | dict.fromkeys(
    ("fail", "failed", "false", "no"), False
)


class Verdict(NamedTuple):
    passed: bool
    reason: str


def read_verdict(answer: str) -> Verdict | None:
    """Return the verdict that opens or closes the answer, or that its JSON holds. None if there is no clear one."""
    text = unfenced(answer.strip()).strip()
    if text.startswith("{"):
        return _from_json(text)
    text = re.sub(r"[*_`]", "", plain(text.replace("\u2014", " - ")))
    if opening := _OPENING.match(text):
        rest = opening["rest"]
        reason = re.sub(r"^\W+", "", rest)
        if not opening["passed"]:
            return None if re.match(r" ?[/?]| or\b", rest) else Verdict(False, reason)
        is_struck = re.search("[~❌✗✘]", text[: opening.start("passed")])
        is_clear = _BEFORE_A_REASON.match(rest) and not (
            is_struck or _TAKEN_BACK.match(rest) or _SAYS_FAIL.search(rest)
        )
        return Verdict(True, reason) if is_clear else None
    if (closing := _CLOSING.search(text)) and not (closing["passed"] and _SAYS_FAIL.search(text)):
        return Verdict(bool(closing["passed"]), text[: closing.start()].strip())
    return None


def _from_json(text: str) -> Verdict | None:
    """Read an object in which every field that gives a verdict gives the same one."""
    try:
        fields = [
            (key.lower().replace("_", " "), str(value)) for key, value in json.loads(text, object_pairs_hook=list)
        ]
    except (ValueError, RecursionError):
        return None
    verdicts = {_ANSWERS.get(value.lower()) for key, value in fields if re.fullmatch(f"{_LABEL}|{_PASS}", key)}
    if any(re.fullmatch(_FAIL, key) and value.lower() not in ("false", "no") for key, value in fields):
        verdicts.add(False)
    if verdicts not in ({True}, {False}):
        return None
    return Verdict(True in verdicts, next((value for key, value in fields if key.startswith(("reason", "expl"))), ""))
