"""Lets the characters that people type match the typographic ones that models and word processors write."""

import unicodedata

import regex

_REPLACEMENTS = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\p{Default_Ignorable_Code_Point}", ""),
        (r"[\uff01-\uff5e\ufb00-\ufb06\u2026]", lambda found: unicodedata.normalize("NFKC", found[0])),
        (r"\r\n?|[\u2028\u2029\x85]", "\n"),
        (r"\p{Space_Separator}", " "),
        (r"[\p{Dash_Punctuation}\u2212]", "-"),
        (r"[\u2018-\u201b\u02bc\u2032\xb4]", "'"),
        (r"[\u201c-\u201f\u2033\xab\xbb]", '"'),
    )
]
_NAMES_CHARACTERS = regex.compile(r"\\[xuUN]|\\[pP]\{(?![LN])|:ascii:| -~")


def plain(text: str) -> str:
    """Return the text with ASCII quotes, dashes and spaces, without ligatures, and without invisible characters."""
    for pattern, replacement in _REPLACEMENTS:
        text = pattern.sub(replacement, text)
    return unicodedata.normalize("NFC", text)


def comparable(check: str, reply: str, ignore_case: bool) -> tuple[str, str]:
    """Return a check's text and the reply in the form in which they are compared.

    A check of nothing but typographic marks, such as a ban on the em dash, means those very marks.
    """
    typed = plain(check)
    if typed == check or any(character.isalnum() for character in typed) or not typed.isascii():
        check, reply = typed, plain(reply)
    return (check.casefold(), reply.casefold()) if ignore_case else (check, reply)


def searchable(pattern: str, reply: str) -> tuple[str, str]:
    """Return a pattern and the text to search: the plain reply, unless the pattern is about typographic characters."""
    typed = regex.sub(r"(?<=\w)[\u2019\xa0](?=\w)", lambda found: plain(found[0]), pattern)
    return (pattern, reply) if plain(typed) != typed or _NAMES_CHARACTERS.search(typed) else (typed, plain(reply))
