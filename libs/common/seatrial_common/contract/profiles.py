"""The quantization profiles, by Chaiverse's names and by the field's."""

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
"""As compressed-tensors names the nearest preset."""
CALIBRATED = (Profile.Q4, Profile.Q4Z, Profile.NVFP4, Profile.W8A8)
"""The profiles that can be calibrated."""


def _one_fault(given: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(Profile(given) if isinstance(given, str) and given != "auto" else given)
    except ValueError:
        raise ValueError(f"should be {', '.join(repr(each.value) for each in Profile)} or 'auto'") from None


ProfileOrAuto = Annotated[Profile | Literal["auto"], WrapValidator(_one_fault)]
