"""Reads numbers as models and spreadsheets write them: whole, with their sign, and without rounding."""

import re
import unicodedata
from decimal import Context, Decimal, localcontext
from typing import NamedTuple

import regex

from seatrial_common.userfiles.rows import Cell
from seatrial_evals.typography import plain

_ARITHMETIC = Context(prec=100, Emax=1000, Emin=-1000)
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺"
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|INR|JPY|Rs\.?|kr\.?)"
_DIGITS = r"(?:\d{1,3}(?:[ ]\d{3})++(?!/?\d)|\d++|(?<![\w.])(?=\.\d))(?:[.,'_]\d++)*+"
_SCALES = {"k": 3, "thousand": 3, "m": 6, "million": 6, "b": 9, "bn": 9, "billion": 9, "trillion": 12}

_REWRITES = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\{([,.])\}|(,)\\!|\\([$%])|\\!|\\left|\\right", r"\1\2\3"),
        (r"\\[,;: ]|(?<=\d)~(?=\d)", " "),
        (r"\\(?:text\w*|math\w+)\{([^{}]*+)\}", r"\1"),
        (r"(?<=\d)\*\*(?=\d)", "^"),
        (r"\*\*", ""),
        (r"\^(?:\{ ?([-+]?[\d.]++) ?\}|\(([-+]?[\d.]++)\))", r"^\1\2"),
        (r"-\\[dtc]?frac ?\{ ?([\d.,]++) ?\} ?\{ ?([\d.,]++) ?\}", r"-\1/\2"),
        (r"\\[dtc]?frac ?(?:\{ ?(-?[\d.,]++) ?\}|(\d)) ?(?:\{ ?(-?[\d.,]++) ?\}|(\d))", r" \1\2/\3\4"),
        (r"(?<=[=({$] {0,2})- +(?=\d)", "-"),
        (r"(?<![\d)] ?)\b(?i:minus|negative) (?=[\d\p{Sc}])", "-"),
    )
]
"""Substitutions that turn LaTeX, Markdown and words into the notation that `_NUMBER` reads."""

_NUMBER = regex.compile(
    rf"""
    (?P<skipped> (?<=[A-Za-z)}}])(?:\^[-+]?|_\{{?)[\d.]++ | (?<![A-Za-z])(?!{_CURRENCY}\d)[A-Za-z]++\d++(?![.,:]\d) )
    | (?P<opaque>
        \d++(?::\d++)++ | \d++(?:/\d++){{2,}}+ | \d{{4}}-\d\d-\d\d
        | (?:\d[\d.]*+\ ?)? (?:\\(?:sqrt|[dtc]?frac|overline|bar|binom)(?:\[\d\])?
                             (?:\{{(?:[^{{}}]++|\{{[^{{}}]*+\}})*+\}})++
                          | (?:√|\\sqrt\ ?|sqrt)\(?[\d.]++\)?) (?:/\d++)?
        | \d[\d.]*+\ ?(?:\\pi|π)(?:/\d++)? | (?:\\pi|π|\b[a-z]|\))/\d++ | \d++\^[{{(A-Za-z](?!\\circ)[^\s}})]*+
      )
    | (?P<minus>(?<![A-Za-z\d)%])-)? (?P<currency>{_CURRENCY}\ ?(?P<minus>-)?)?
      (?:(?P<whole>\d++)\ {{1,2}}(?=\d{{1,3}}/\d))?
      (?P<digits>{_DIGITS})
      (?: (?:[eE]|\ ?(?:[x\xd7*·⋅]|\\times|\\cdot)\ ?10\^)(?P<exponent>[-+]?\d++) | \^(?P<power>[-+]?\d++(?:\.\d++)?) )?
      (?:\ ?/\ ?(?P<divisor>-?{_DIGITS}))?
      (?:\ {{0,2}}(?P<scale>(?i:thousand|million|billion|trillion))\b
        | (?P<scale>k|bn|(?(currency)[KMBm](?![$^/])|(?!)))\b)?
    """,
    regex.VERBOSE,
)
"""Matches a number, something with digits that is no number (`cm^2`, `CO2`), or a value that we cannot work out."""

_POINT_NOTATION = re.compile(r"(?:[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}|\d*)(?:\.\d+)?")
_COMMA_NOTATION = re.compile(r"(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+)?")
_EITHER_NOTATION = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_AROUND_A_FIELD = regex.compile(rf"\+? ?(?:%|{_CURRENCY})?")


class FoundNumber(NamedTuple):
    """A number in a reply, as it was written and as a value."""

    text: str
    value: Decimal | None
    """None for what has digits but no value that can be compared, such as a time, a date or a root."""


def last_number(reply: str) -> FoundNumber | None:
    matches = [match for match in _NUMBER.finditer(_in_plain_notation(reply)) if not match["skipped"]]
    return FoundNumber(matches[-1][0].strip(), _value(matches[-1])) if matches else None


def is_close(found: Decimal, wanted: Decimal, tolerance: Decimal) -> bool:
    """Compare a whole number exactly. Any other may have been rounded by the program that wrote the suite."""
    rounding = 0 if wanted == wanted.to_integral_value() else abs(wanted) * Decimal("1e-14")
    return abs(found - wanted) <= tolerance + rounding


def number_in_field(field: object) -> Decimal:
    """Read a field that holds one number and nothing else. Raise ValueError if it does not, or is ambiguous."""
    text = _in_plain_notation(str(field)[:200]).strip()
    if in_brackets := re.fullmatch(r"(\D{0,4}?) ?\((.+)\)", text):  # As accountants write a loss.
        text = f"-{in_brackets[1]}{in_brackets[2].strip()}"
    text = regex.sub(r"(?<=\p{Sc}|^-) +", "", text.removesuffix("."))
    match = _NUMBER.search(text)
    is_alone = match and _AROUND_A_FIELD.fullmatch(text[: match.start()] + text[match.end() :])
    if not is_alone or (value := _value(match)) is None:
        raise ValueError("should be a valid number")
    delimiter = field.delimiter if isinstance(field, Cell) else ","
    digits = regex.sub(r"[ '_]", "", match["digits"])
    if _EITHER_NOTATION.fullmatch(digits) and (delimiter == ";" or (delimiter == "\t" and "," in digits)):
        whole = re.sub(r"\D", "", digits)
        raise ValueError(f"{digits} has either decimals or thousands; write {digits}0 or {whole}")
    if delimiter == "," and re.fullmatch(r"\d+(,\d+)+", digits) and not _POINT_NOTATION.fullmatch(digits):
        raise ValueError("should be a valid number, with a point before its decimals")
    return value


def _in_plain_notation(text: str) -> str:
    text = re.sub(f"[{_SUPERSCRIPTS}]+", lambda found: "^" + unicodedata.normalize("NFKC", found[0]), text)
    text = re.sub("[¼-¾⅐-⅞]", lambda found: " " + unicodedata.normalize("NFKC", found[0]), text)
    text = plain(text.replace("\u2014", " ; ")).replace("\u2044", "/").replace("\u066b", ".").replace("\u066c", ",")
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text


def _value(match: regex.Match[str]) -> Decimal | None:
    if not match["digits"]:
        return None
    try:
        with localcontext(_ARITHMETIC):
            value = _decimal(match["digits"]) ** Decimal(match["power"] or 1)
            value = value.scaleb(int(match["exponent"] or 0)) / _decimal(match["divisor"] or "1")
            value = (value + int(match["whole"] or 0)).scaleb(_SCALES.get((match["scale"] or "").lower(), 0))
            return (-value if match["minus"] else value).normalize()
    except (ArithmeticError, ValueError):
        return None


def _decimal(written: str) -> Decimal:
    """Read digits and their separators. Where both notations fit, as in 1,250, the point marks the decimals."""
    digits = re.sub(r"[ '_]", "", written)
    if _POINT_NOTATION.fullmatch(digits.removeprefix("-")):
        return Decimal(digits.replace(",", ""))
    if _COMMA_NOTATION.fullmatch(digits.removeprefix("-")):
        return Decimal(digits.replace(".", "").replace(",", "."))
    return Decimal(digits.rpartition(",")[2])  # A list without spaces, such as 1,2,3.
