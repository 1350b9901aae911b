"""Refuses a new submission's templates if they would not give the model what was said.

Stored submissions are not checked, so they open whatever their templates are.
"""

import re

from pydantic import ValidationInfo, field_validator

from seatrial_common.contract.generation import AnyFormatter, Formatter

_NAMES = ("bot_name", "user_name")
_FIELDS = {
    "memory_template": ("memory", *_NAMES),
    "prompt_template": ("prompt", *_NAMES),
    "bot_template": ("message", *_NAMES),
    "user_template": ("message", *_NAMES),
    "response_template": _NAMES,
}
"""The fields that the predictor fills in, in each template."""
_LOOKS_LIKE_A_FIELD = re.compile(r"\{( *[^\W\d][\w-]{0,39} *)\}")
"""One word in braces. Other braces, such as those of JSON, are text."""


class _CheckedFormatter(Formatter):
    @field_validator(*_FIELDS)
    @classmethod
    def _has_its_fields(cls, template: str, info: ValidationInfo[object]) -> str:
        known = _FIELDS[info.field_name or ""]
        for word in _LOOKS_LIKE_A_FIELD.findall(template):
            if word not in known:
                listed = ", ".join(f"{{{name}}}" for name in known)
                raise ValueError(f"has {{{word}}}, which is not filled in. Its fields are {listed}")
        if "message" in known and "{message}" not in template:
            raise ValueError("should have {message}, or the model never sees what was said")
        return template


def check_templates(formatter: AnyFormatter | None) -> AnyFormatter | None:
    """Return the formatter, or raise a ValidationError that names each template at fault."""
    if isinstance(formatter, Formatter):
        _CheckedFormatter.model_validate(vars(formatter))
    return formatter
