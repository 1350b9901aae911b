"""The predictor's settings, which come from environment variables."""

from pydantic import ByteSize, Field, PositiveFloat, SecretStr

from seatrial_common.settings import Folder, Settings


class PredictorSettings(Settings):
    batch_memory: ByteSize = Field(default="1GiB", ge=0)  # type: ignore[assignment]
    """The embedded engine's memory for the key-value cache of running requests. It also limits the context length."""
    prefix_cache_memory: ByteSize = Field(default="512MiB", ge=0)  # type: ignore[assignment]
    """The embedded engine's memory for the key-value cache of recent prompts."""
    adapter_memory: ByteSize = Field(default="128MiB", ge=0)  # type: ignore[assignment]
    """The embedded engine's memory for recently used adapters. Other adapters are read from disk when needed."""
    engine_timeout: PositiveFloat = 120
    """The seconds that an engine with work to do may make no progress, before `/healthz` reports it as down."""
    artifact_cache: Folder | None = None
    """A folder that caches artifacts for later predictors on the same machine. The local runtime uses `cache` in the
    home folder, with a size of 20 GiB."""
    artifact_cache_size: ByteSize = Field(default="200GiB", ge=0)  # type: ignore[assignment]
    """The size of the artifact cache. When it is full, the least recently used files are removed."""
    vllm_command: str = "vllm"
    """The command that runs vLLM. Seatrial appends `serve` and its arguments."""
    vllm_arguments: str = ""
    """Extra arguments for `vllm serve`, quoted as in a shell. They override Seatrial's own."""
    vllm_api_key: SecretStr | None = None
    """The API key of a vLLM server that is already running, for `seatrial serve --vllm-url`."""
