from pydantic import ByteSize, Field, PositiveFloat, SecretStr

from seatrial_common.settings import Settings


class PredictorSettings(Settings):
    batch_memory: ByteSize = Field(default="1GiB", ge=0)  # type: ignore[assignment]
    """Embedded engine: for the keys and values of the requests that run together. One request may pass it."""
    prefix_cache_memory: ByteSize = Field(default="512MiB", ge=0)  # type: ignore[assignment]
    """Embedded engine: for the keys and values of recent prompts."""
    engine_timeout: PositiveFloat = 120
    """Seconds for which an engine with work may make no step, before `/healthz` says that it is down."""
    vllm_command: str = "vllm"
    """The program that `serve` is given to."""
    vllm_arguments: str = ""
    """More arguments for `vllm serve`, quoted as in a shell. They override Seatrial's."""
    vllm_api_key: SecretStr | None = None
    """For a server that is already running."""
