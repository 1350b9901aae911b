"""The quantization profiles, under Chaiverse's names and their common synonyms."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import ValidatorFunctionWrapHandler, WrapValidator


class Profile(StrEnum):
    """A quantization scheme."""

    Q4 = "q4"
    Q4Z = "q4z"
    S0 = "s0"
    T0 = "t0"
    NVFP4 = "nvfp4"
    FP8_BLOCK = "fp8_block"
    W8A8 = "w8a8"
    NONE = "none"

    @classmethod
    def _missing_(cls, value: object) -> "Profile | None":
        name = str(value).strip().lower().replace("-", "_")
        return OTHER_NAMES.get(name) or next((each for each in cls if each == name), None)

    @property
    def has_a_choice_of_groups(self) -> bool:
        return self in (Profile.Q4, Profile.Q4Z)


OTHER_NAMES = {
    "w4a16": Profile.Q4,
    "w4a16_asym": Profile.Q4Z,
    "w8a16": Profile.S0,
    "fp8": Profile.T0,
    "fp8_dynamic": Profile.T0,
    "nvfp4a16": Profile.NVFP4,
    "int8": Profile.W8A8,
}
"""Synonyms for the profiles, mostly the names of the nearest presets in compressed-tensors."""
CALIBRATED = (Profile.Q4, Profile.Q4Z, Profile.NVFP4, Profile.W8A8)
"""The profiles that can be calibrated."""


def _validate_profile(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    """Validate a profile, and report one error instead of one for each member of the union."""
    try:
        return validate(Profile(value) if isinstance(value, str) and value != "auto" else value)
    except ValueError:
        raise ValueError(f"should be {', '.join(repr(each.value) for each in Profile)} or 'auto'") from None


ProfileOrAuto = Annotated[Profile | Literal["auto"], WrapValidator(_validate_profile)]
