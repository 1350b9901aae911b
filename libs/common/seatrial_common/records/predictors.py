"""What a run's predictor is started with."""

from pydantic import Field

from seatrial_common.contract.base import Record
from seatrial_common.contract.hardware import HardwareProfile
from seatrial_common.contract.names import is_uploaded_token
from seatrial_common.contract.predict import MAX_SCREEN_BYTES, PACKED_FAMILIES, PredictorConfig
from seatrial_common.contract.results import QuantizeResult
from seatrial_common.contract.submission import Submission

_MEMORY_BESIDE_THE_WEIGHTS = 2**30
"""Half for torch and the tokenizer, and half for keys and values."""


class PredictorSpec(Record):
    config: PredictorConfig
    secrets: dict[str, str] = Field(default={})
    """The name of the secret for each environment variable that holds one."""
    download_bytes: int = 0
    """The size of the models that it fetches."""
    memory: int = 0
    """The bytes that it is expected to take of one machine's memory."""

    def with_config(self, **changes: object) -> "PredictorSpec":
        return self.model_copy(update={"config": self.config.model_copy(update=changes)})


def predictor_spec(
    submission: Submission, run: int, hardware: HardwareProfile, quantized: QuantizeResult
) -> PredictorSpec:
    """Describe a predictor that serves only this run."""
    return PredictorSpec(
        secrets=hub_secrets(submission, run) if submission.reward_repo else {},
        download_bytes=quantized.bytes + quantized.reward_bytes,
        memory=_estimate_memory(quantized),
        config=PredictorConfig(
            artifact=quantized.artifact_uri,
            submission_id=submission.submission_id,
            generation_params=submission.generation_params,
            system_prompt=submission.system_prompt,
            formatter=submission.formatter,
            chat_template_kwargs=submission.chat_template_kwargs,
            explicit=submission.explicit,
            chat_style=submission.chat_style,
            reward_repo=submission.reward_repo,
            reward_commit=quantized.reward_commit,
            reward_formatter=submission.reward_formatter,
            max_cached_responses=submission.max_cached_responses,
            engine=hardware.engine,
            num_gpus=hardware.num_gpus,
            queue_limit=hardware.queue_limit,
            adapter=quantized.adapter_uri,
            max_adapter_rank=quantized.adapter.rank if quantized.adapter and quantized.adapter.uri else 0,
        ),
    )


def hub_secrets(submission: Submission, run: int) -> dict[str, str]:
    """Name the secret that holds a run's Hub token. A token that was uploaded serves only the first run."""
    name = submission.hf_token_secret
    return {"HF_TOKEN": name} if name and not (run > 1 and is_uploaded_token(name)) else {}


def _estimate_memory(quantized: QuantizeResult) -> int:
    """Estimate a predictor's memory in bytes.

    A reward model, and a family that is not kept packed, are held in float32. NVFP4 takes a byte for each parameter.
    The output layer's 8-bit copy is half as large as that layer, whose size is not recorded.
    """
    bytes_per_parameter = 4 if quantized.model_type not in PACKED_FAMILIES else 1 if quantized.profile == "nvfp4" else 0
    expanded = bytes_per_parameter * (quantized.parameters or 0)
    screen = min(quantized.bytes // 2, MAX_SCREEN_BYTES) if quantized.model_type in PACKED_FAMILIES else 0
    return _MEMORY_BESIDE_THE_WEIGHTS + quantized.bytes + expanded + screen + 2 * quantized.reward_bytes
