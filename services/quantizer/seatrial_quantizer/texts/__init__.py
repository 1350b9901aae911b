"""The texts for calibration and for fidelity. Both are model-written, and they share no passage."""

import codecs
import unicodedata
from importlib.resources import files

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.errors import FinalError
from seatrial_common.storage.store import read_small

WINDOW = 256
"""The tokens of one sequence."""
FIDELITY_TOKENS = 2048

_MAX_BYTES = 16 * 2**20
_MIN_CHARACTERS = 2000


def held_out() -> str:
    return (files(__name__) / "held-out.txt").read_text(encoding="utf-8")


def calibration(location: str | None) -> str:
    """The operator's text from a file or an `s3://` object, or else Seatrial's own."""
    if location is None:
        return (files(__name__) / "calibration.txt").read_text(encoding="utf-8").strip()
    try:
        data = read_small(location, _MAX_BYTES)
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except InvalidInputError as fault:
        raise _unusable(location, str(fault).removeprefix("it ")) from None
    except UnicodeDecodeError as error:
        raise _unusable(location, f"is not UTF-8 or UTF-16, at byte {error.start}") from None
    if "\0" in text:
        raise _unusable(location, "holds null bytes")
    lines = unicodedata.normalize("NFC", text).replace("\xa0", " ").splitlines()
    text = "\n".join(line.rstrip() for line in lines).strip()
    if len(text) < _MIN_CHARACTERS:
        raise _unusable(location, f"has {len(text)} characters, and needs {_MIN_CHARACTERS}")
    return text


def _unusable(location: str, why: str) -> FinalError:
    return FinalError("invalid_calibration_text", f"The calibration text {location} {why}.", "Give a plain text file.")
