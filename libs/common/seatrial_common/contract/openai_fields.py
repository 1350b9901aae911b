"""Adapts the fields of requests to OpenAI-compatible servers, and drops those that would not change a reply."""

from collections.abc import Collection, Mapping
from typing import Any

HINTS = frozenset(
    {
        "cache_prompt",
        "keep_alive",
        "prediction",
        "priority",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "request_id",
        "safety_identifier",
        "service_tier",
        "session_id",
    }
    # Each of these only tunes a sampler that another field would turn on.
    | {"dry_allowed_length", "dry_base", "dry_penalty_last_n", "dry_sequence_breakers", "dynatemp_exponent"}
    | {"mirostat_eta", "mirostat_tau", "repeat_last_n", "xtc_threshold"}
)
"""The fields that leave the reply the same, whatever their value."""

OFF: dict[str, tuple[object, ...]] = {
    "add_special_tokens": (True,),
    "do_sample": (True,),
    "function_call": ("none",),
    "include_reasoning": (True,),
    "length_penalty": (1,),
    "modalities": (["text"],),
    "num_beams": (1,),
    "skip_special_tokens": (True,),
    "spaces_between_special_tokens": (True, False),
    "tfs": (1,),
    "tfs_z": (1,),
    "top_n_sigma": (-1, 0),
    "typical": (1,),
    "typical_p": (1,),
    "verbosity": ("medium",),
}
"""The values that ask for what a predictor does anyway. Any other field is off when it is false, zero or empty."""


def without_no_op_fields(body: object, known: Collection[str], hints: Collection[str] = HINTS) -> object:
    """Return the body without nulls, and without unknown fields that have no effect.

    Any unknown field that remains asks for an unsupported feature, and validation then refuses it by name.
    """
    if not isinstance(body, dict):
        return body

    def is_no_op(key: str, value: object) -> bool:
        return key in hints or (value in OFF[key] if key in OFF else not value)

    return {
        key: value for key, value in body.items() if value is not None and (key in known or not is_no_op(key, value))
    }


def with_openai_names(params: Mapping[str, Any]) -> dict[str, Any]:
    """Rename the generation parameters that OpenAI's routes know by another name."""
    names = {"max_output_tokens": "max_tokens", "stopping_words": "stop"}
    return {names.get(key, key): value for key, value in params.items()}


def without_template_variables(chat: Mapping[str, Any]) -> dict[str, Any]:
    """Restate a translated request's wish for thinking in OpenAI's terms, since a provider has no chat template."""
    effort = chat.get("chat_template_kwargs", {}).get("reasoning_effort")
    rest = {key: value for key, value in chat.items() if key != "chat_template_kwargs"}
    return rest | ({"reasoning_effort": effort} if effort else {})
