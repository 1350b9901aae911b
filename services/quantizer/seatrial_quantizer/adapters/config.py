"""Reads an adapter's config as peft saves it, and refuses by name the variants that Seatrial cannot run faithfully."""

import math
import re

from pydantic import Field, PositiveInt, ValidationError

from seatrial_common.contract.base import Record
from seatrial_common.contract.inbound import describe
from seatrial_common.contract.manifest import ADAPTER_CONFIG
from seatrial_common.errors import SubmissionError
from seatrial_models.configs import Json

_PLAIN_INITIALIZATIONS = (True, False, "gaussian", "eva", "orthogonal")
"""The initializations that leave the base unchanged. Others, such as PiSSA and LoftQ, change it before training."""
_UNSUPPORTED = (
    "alora_invocation_tokens",
    "layer_replication",
    "lora_bias",
    "target_parameters",
    "trainable_token_indices",
)
_HARMLESS = ("eva_config", "megatron_config", "runtime_config", "use_dora", "use_rslora")
_VARIANT = re.compile(r"use_\w+|\w+_config")
"""How peft names what turns on each new variant of LoRA."""


class AdapterConfig(Record):
    base_model_name_or_path: str | None = None
    revision: str | None = None
    r: PositiveInt = 8
    lora_alpha: float = 8
    rank_pattern: dict[str, PositiveInt] = Field(default={})
    alpha_pattern: dict[str, float] = Field(default={})
    use_rslora: bool = False
    use_dora: bool = False
    fan_in_fan_out: bool = False
    modules_to_save: list[str] = Field(default=[])
    ensure_weight_tying: bool = False

    def scale_of(self, module: str, rank: int) -> float:
        """Return a module's LoRA scale.

        Only a job may call this, since the patterns are untrusted regular expressions.
        """
        try:
            declared = _pattern_value(module, self.rank_pattern, self.r)
            alpha = _pattern_value(module, self.alpha_pattern, self.lora_alpha)
        except re.error as error:
            raise _invalid(f"a pattern is no regular expression: {error}") from None
        if declared != rank:
            raise _invalid(f"it gives {module} the rank {declared}, and its tensors have {rank}")
        return alpha / (math.sqrt(rank) if self.use_rslora else rank)


def read_config(saved: Json) -> AdapterConfig:
    fields = {key: value for key, value in saved.items() if value is not None}
    if (kind := str(fields.get("peft_type", "LORA"))[:64]).upper() != "LORA":
        raise unsupported(f"the kind {kind}")
    if (task := str(fields.get("task_type", "CAUSAL_LM"))[:64]).upper() != "CAUSAL_LM":
        message = f"The adapter was trained for {task}, and not for generating text."
        raise SubmissionError("not_causal_lm", message, "Submit a text-generation model.")
    if (initialization := fields.get("init_lora_weights", True)) not in _PLAIN_INITIALIZATIONS:
        raise unsupported(f"init_lora_weights {str(initialization)[:64]}, which has changed its base")
    for key, value in fields.items():
        if value and (key in _UNSUPPORTED or (_VARIANT.fullmatch(key) and key not in _HARMLESS)):
            raise unsupported(key[:64])
    try:
        return AdapterConfig.model_validate(fields)
    except ValidationError as error:
        raise _invalid(describe(error)) from None


def unsupported(what: str) -> SubmissionError:
    remedy = "Call `merge_and_unload()`, save the whole model, and submit that."
    return SubmissionError("unsupported_adapter", f"Seatrial cannot run an adapter with {what}.", remedy)


def _pattern_value(module: str, patterns: dict[str, int] | dict[str, float], default: float) -> float:
    """Return the value of the first pattern that matches the module, or else the default."""
    return next((value for key, value in patterns.items() if re.match(rf"(.*\.)?({key})$", module)), default)


def _invalid(why: str) -> SubmissionError:
    return SubmissionError("invalid_config", f"{ADAPTER_CONFIG} is not valid: {why}.", "Save the adapter again.")
