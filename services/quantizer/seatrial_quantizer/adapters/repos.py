"""Opens an adapter's repo, and finds the base model that it names. Importing this loads no torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from seatrial_common.contract.manifest import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from seatrial_common.contract.repos import is_folder, is_s3, split_repo
from seatrial_common.errors import SubmissionError
from seatrial_common.storage.folders import is_under
from seatrial_models.configs import parse_json
from seatrial_models.files import Files
from seatrial_models.layout import COMPANIONS, PICKLED_ADAPTER
from seatrial_quantizer.adapters.config import AdapterConfig, read_config
from seatrial_quantizer.preflight.headers import StoredTensor, read_headers
from seatrial_quantizer.preflight.selection import has_whole_weights
from seatrial_quantizer.request import QuantizeRequest

_BASE_REPO_REMEDY = "Name the full-precision model that it was trained on in base_repo."
_WRONG_BASE_CODES = ("repo_not_found", "already_quantized", "adapter_only", "gguf_only", "no_weights")


@dataclass(frozen=True)
class Adapter:
    files: Files
    config: AdapterConfig
    weights: str
    tensors: dict[str, StoredTensor] | None
    """The adapter's tensors, or None for a pickle that torch has not listed yet."""

    @property
    def companions(self) -> list[str]:
        return [name for name in COMPANIONS if name in self.files.names]

    @property
    def names(self) -> list[str]:
        return [ADAPTER_CONFIG, self.weights, *self.companions]


def adapter_in(files: Files, has_a_base: bool = False) -> Adapter | None:
    """Return a repo's adapter, if any. Full weights beside it take precedence, unless the submitter named a base."""
    if ADAPTER_CONFIG not in files.names or (has_whole_weights(files) and not has_a_base):
        if has_a_base:
            message = f"base_repo is set, and {files.place} has no {ADAPTER_CONFIG}."
            raise SubmissionError("not_an_adapter", message, "Leave base_repo out, or submit the adapter's repo.")
        return None
    config = read_config(parse_json(ADAPTER_CONFIG, files.read_file(ADAPTER_CONFIG)))
    if ADAPTER_WEIGHTS in files.names:
        return Adapter(files, config, ADAPTER_WEIGHTS, read_headers(files, [ADAPTER_WEIGHTS]))
    if PICKLED_ADAPTER in files.names:
        return Adapter(files, config, PICKLED_ADAPTER, None)
    message = f"{files.place} has {ADAPTER_CONFIG}, and neither {ADAPTER_WEIGHTS} nor {PICKLED_ADAPTER}."
    raise SubmissionError("no_weights", message, "Save the adapter with `save_pretrained`.")


def request_for_base(request: QuantizeRequest, adapter: Adapter | None = None) -> QuantizeRequest:
    """Return the request that submitting the adapter's base would give, so that the two share one artifact."""
    source, revision = (request.base_repo, None) if request.base_repo or not adapter else _named_base(adapter, request)
    base_fields = {"source": source, "revision": request.base_revision or revision, "content": request.base_content}
    return request.model_copy(
        update=base_fields | dict.fromkeys(("subfolder", "base_repo", "base_revision", "base_content"))
    )


@contextmanager
def base_model_errors(name: str) -> Iterator[None]:
    """Reword submission errors to say that they concern the adapter's base."""
    try:
        yield
    except SubmissionError as error:
        remedy = (
            _BASE_REPO_REMEDY
            if error.code in _WRONG_BASE_CODES
            else f"{error.remedy} Or name another base in base_repo."
        )
        if error.code == "revision_not_found":
            remedy = f"Name an existing one in base_revision, which overrides the revision in {ADAPTER_CONFIG}."
        raise SubmissionError(error.code, f"The adapter's base is {name}. {error.message}", remedy) from None


def _named_base(adapter: Adapter, request: QuantizeRequest) -> tuple[str, str | None]:
    """Return the repo and the revision of the base that the adapter's config names."""
    name = adapter.config.base_model_name_or_path or ""
    try:
        source, url_revision = split_repo(name)
    except ValueError:
        source, url_revision = "", None
    is_local = (
        is_folder(source) and (request.roots is None or is_under(source, request.roots)) and Path(source).is_dir()
    )
    if not source or is_s3(source) or (is_folder(source) and not is_local):
        what = f"{name[:256]}, a path on the machine that trained it" if name else "no model"
        raise SubmissionError("base_not_found", f"As its base, {ADAPTER_CONFIG} names {what}.", _BASE_REPO_REMEDY)
    return source, None if is_local else adapter.config.revision or url_revision
