"""An adapter's repo, and the base that it names. Importing this loads no torch."""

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

_NAME_IT = "Name the full-precision model that it was trained on in base_repo."
_OF_ANOTHER_BASE = ("repo_not_found", "already_quantized", "adapter_only", "gguf_only", "no_weights")


@dataclass(frozen=True)
class Adapter:
    files: Files
    config: AdapterConfig
    weights: str
    tensors: dict[str, StoredTensor] | None
    """None for a pickle, which only torch can list."""

    @property
    def companions(self) -> list[str]:
        return [name for name in COMPANIONS if name in self.files.names]

    @property
    def names(self) -> list[str]:
        return [ADAPTER_CONFIG, self.weights, *self.companions]


def adapter_in(files: Files, has_a_base: bool = False) -> Adapter | None:
    """Whole weights go before an adapter beside them, unless the submitter has named a base."""
    if ADAPTER_CONFIG not in files.names or (has_whole_weights(files) and not has_a_base):
        if has_a_base:
            message = f"base_repo is set, and {files.place} has no {ADAPTER_CONFIG}."
            raise SubmissionError("not_an_adapter", message, "Leave base_repo out, or submit the adapter's repo.")
        return None
    config = read_config(parse_json(ADAPTER_CONFIG, files.whole(ADAPTER_CONFIG)))
    if ADAPTER_WEIGHTS in files.names:
        return Adapter(files, config, ADAPTER_WEIGHTS, read_headers(files, [ADAPTER_WEIGHTS]))
    if PICKLED_ADAPTER in files.names:
        return Adapter(files, config, PICKLED_ADAPTER, None)
    message = f"{files.place} has {ADAPTER_CONFIG}, and neither {ADAPTER_WEIGHTS} nor {PICKLED_ADAPTER}."
    raise SubmissionError("no_weights", message, "Save the adapter with `save_pretrained`.")


def order_for_base(order: QuantizeRequest, adapter: Adapter | None = None) -> QuantizeRequest:
    """The same as if the base had been submitted, so that the two have one artifact."""
    source, revision = (order.base_repo, None) if order.base_repo or not adapter else _named_base(adapter, order)
    own = {"source": source, "revision": order.base_revision or revision, "content": order.base_content}
    return order.model_copy(update=own | dict.fromkeys(("subfolder", "base_repo", "base_revision", "base_content")))


@contextmanager
def about_the_base(name: str) -> Iterator[None]:
    try:
        yield
    except SubmissionError as error:
        remedy = _NAME_IT if error.code in _OF_ANOTHER_BASE else f"{error.remedy} Or name another base in base_repo."
        if error.code == "revision_not_found":
            remedy = f"Name an existing one in base_revision, which overrides the revision in {ADAPTER_CONFIG}."
        raise SubmissionError(error.code, f"The adapter's base is {name}. {error.message}", remedy) from None


def _named_base(adapter: Adapter, order: QuantizeRequest) -> tuple[str, str | None]:
    typed = adapter.config.base_model_name_or_path or ""
    try:
        source, linked = split_repo(typed)
    except ValueError:
        source, linked = "", None
    is_here = is_folder(source) and (order.roots is None or is_under(source, order.roots)) and Path(source).is_dir()
    if not source or is_s3(source) or (is_folder(source) and not is_here):
        what = f"{typed[:256]}, a path on the machine that trained it" if typed else "no model"
        raise SubmissionError("base_not_found", f"As its base, {ADAPTER_CONFIG} names {what}.", _NAME_IT)
    return source, None if is_here else adapter.config.revision or linked
