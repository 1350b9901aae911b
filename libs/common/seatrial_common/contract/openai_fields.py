"""The fields that clients send to OpenAI-compatible servers, and that a predictor has no use for."""

from collections.abc import Collection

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
"""Whatever their value, the reply is the same."""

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


def without_idle_fields(body: object, known: Collection[str], hints: Collection[str] = HINTS) -> object:
    """Any unknown field that is left asks for something that we lack, and is then refused by name."""
    if not isinstance(body, dict):
        return body

    def is_idle(key: str, value: object) -> bool:
        return key in hints or (value in OFF[key] if key in OFF else not value)

    return {key: it for key, it in body.items() if it is not None and (key in known or not is_idle(key, it))}
