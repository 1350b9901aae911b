"""The texts for calibration and for fidelity. Both are model-written, and they share no passage."""

import re
import unicodedata
from importlib.resources import files

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.errors import FinalError
from seatrial_common.userfiles.decoding import Decoded, decode
from seatrial_common.userfiles.locations import read_small

WINDOW = 256
"""The tokens of one sequence."""
FIDELITY_TOKENS = 2048

_MAX_BYTES = 16 * 2**20
_MIN_CHARACTERS = 2000


def held_out() -> str:
    return (files(__name__) / "held-out.txt").read_text(encoding="utf-8")


def calibration(location: str | None) -> str:
    """Return the operator's calibration text from a file or an `s3://` object, or else Seatrial's own."""
    return calibration_file(location).text


def calibration_file(location: str | None) -> Decoded:
    if location is None:
        return Decoded((files(__name__) / "calibration.txt").read_text(encoding="utf-8").strip(), False)
    try:
        decoded = decode(read_small(location, _MAX_BYTES))
    except InvalidInputError as fault:
        raise unusable(location, fault) from None
    lines = re.split(r"\r+\n|[\r\n]", unicodedata.normalize("NFC", decoded.text).replace("\xa0", " "))
    text = "\n".join(line.rstrip() for line in lines).strip()
    if len(text) < _MIN_CHARACTERS:
        raise unusable(location, f"it has {len(text)} characters, and needs {_MIN_CHARACTERS}")
    return decoded._replace(text=text)


def unusable(location: str, why: object) -> FinalError:
    message = f"The calibration text {location} cannot be used: {why}."
    return FinalError("invalid_calibration_text", message, "Give plain text, or JSON Lines with `messages` or `text`.")
