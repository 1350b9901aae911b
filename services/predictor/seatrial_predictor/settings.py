"""The predictor's settings, which come from environment variables."""

from pydantic import ByteSize, Field, PositiveFloat, SecretStr

from seatrial_common.settings import Folder, Settings


class PredictorSettings(Settings):
    batch_memory: ByteSize = Field(default="1GiB", ge=0)  # type: ignore[assignment]
    """Embedded engine: for the keys and values of the requests that run together. It also bounds the context."""
    prefix_cache_memory: ByteSize = Field(default="512MiB", ge=0)  # type: ignore[assignment]
    """Embedded engine: for the keys and values of recent prompts."""
    adapter_memory: ByteSize = Field(default="128MiB", ge=0)  # type: ignore[assignment]
    """Embedded engine: for the adapters that were used last. Any other is read from the disk when it is asked for."""
    engine_timeout: PositiveFloat = 120
    """Seconds for which an engine with work may make no step, before `/healthz` says that it is down."""
    artifact_cache: Folder | None = None
    """A folder that keeps artifacts' files for the machine's next predictors. Local: `cache` in the home, of 20 GiB."""
    artifact_cache_size: ByteSize = Field(default="200GiB", ge=0)  # type: ignore[assignment]
    """Beyond it, the files that have gone unused for longest are removed."""
    vllm_command: str = "vllm"
    """The program that `serve` is given to."""
    vllm_arguments: str = ""
    """More arguments for `vllm serve`, quoted as in a shell. They override Seatrial's."""
    vllm_api_key: SecretStr | None = None
    """For a server that is already running."""
