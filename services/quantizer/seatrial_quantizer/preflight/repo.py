"""Opens a model's repo, or an adapter's with its base's, and reads what describes it. It loads no torch."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from seatrial_common.errors import SubmissionError
from seatrial_models.configs import Json, context_of, parse_json, refuse_unless_causal
from seatrial_models.files import Files, source_changed
from seatrial_models.hub_client import TRIES
from seatrial_models.layout import CONFIG
from seatrial_models.sources import resolve
from seatrial_quantizer.adapters.changes import Change, find_changes
from seatrial_quantizer.adapters.repos import Adapter, about_the_base, adapter_in, order_for_base
from seatrial_quantizer.preflight.encodings import DESCRIPTIONS, Encoded, find_encoded
from seatrial_quantizer.preflight.headers import StoredTensor, list_tensors
from seatrial_quantizer.preflight.selection import Selection, listed, select_files
from seatrial_quantizer.preflight.subfolders import WithTokenizerAbove, open_source
from seatrial_quantizer.request import QuantizeRequest

_COUNT = re.compile(r"(\w+_)?(layers|blocks|experts|labels)|(n|num)_layer")
_MAX_COUNT = 1000
_MAX_EXPERTS = 100_000

ListPickle = Callable[[Files, str], dict[str, StoredTensor]]


@dataclass(frozen=True)
class Repo:
    files: Files
    selection: Selection
    config: Json
    weight_bytes: int
    tensors: dict[str, StoredTensor] | None
    """None for pickles, which only torch can list."""
    encoded: list[Encoded] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    adapter: Adapter | None = None
    """What was submitted, if all the rest is its base's."""

    @property
    def origin(self) -> dict[str, str | None]:
        """As a manifest has it."""
        own = self.adapter.files if self.adapter else self.files
        base = {"base_repo": self.files.repo, "base_commit": self.files.commit} if self.adapter else {}
        return {"source": own.repo, "commit": own.commit, "subfolder": own.subfolder, **base}

    @property
    def has_unlisted_pickles(self) -> bool:
        return self.tensors is None or (self.adapter is not None and self.adapter.tensors is None)

    def listed(self, list_pickle: ListPickle) -> "Repo":
        repo = self
        if self.tensors is None:
            repo = self.holding(
                [it for file in self.selection.weights for it in list_pickle(self.files, file).values()]
            )
        if (adapter := self.adapter) and adapter.tensors is None:
            repo = replace(repo, adapter=replace(adapter, tensors=list_pickle(adapter.files, adapter.weights)))
        return repo

    def changes(self) -> dict[str, Change]:
        """What its adapter does to it. Any pickles must have been listed."""
        if self.adapter is None:
            return {}
        may_be_tied = self.config.get("tie_word_embeddings") is not False
        return find_changes(self.adapter.config, self.adapter.tensors or {}, self.tensors or {}, may_be_tied)

    @property
    def description(self) -> Json:
        """What the config says of its quantization."""
        given = (each.get(key) for each in (self.config, text_settings(self.config)) for key in DESCRIPTIONS)
        return next((each if isinstance(each, dict) else {"quant_method": each} for each in given if each), {})

    @property
    def expanded_bytes(self) -> int:
        return self.weight_bytes + sum(each.expanded.size - each.values.size for each in self.encoded)

    def holding(self, listing: list[StoredTensor]) -> "Repo":
        """Of a tensor that several shards have, it takes the one that the index names."""
        named = self.selection.weight_map
        stored = {each.name: each for each in sorted(listing, key=lambda each: named.get(each.name) == each.file)}
        twice = sorted({each.name for each in listing if stored[each.name] is not each})
        if unsettled := [name for name in twice if named.get(name) != stored[name].file]:
            message = f"Several shards have {unsettled[0]}, and no index says which is meant."
            raise SubmissionError("ambiguous_checkpoint", message, "Delete the files of the earlier saves.")
        notes = [f"Several shards have {listed(twice)}. The index has decided."] if twice else []
        tensors, encoded = find_encoded(stored, self.description)
        return replace(self, tensors=tensors, encoded=encoded, notes=self.notes + notes)


def inspect_repo(order: QuantizeRequest, tries: int = TRIES) -> Repo:
    files = open_source(order.source, order.revision, order.roots, tries, order.subfolder)
    if (adapter := adapter_in(files, order.base_repo is not None)) is None:
        return _inspect_model(files, order)
    _refuse_too_large(files.size(adapter.weights), order)
    base = order_for_base(order, adapter)
    with about_the_base(base.source):
        return replace(_inspect_model(resolve(base.source, base.revision, base.roots, tries), base), adapter=adapter)


def _inspect_model(files: Files, order: QuantizeRequest) -> Repo:
    selection = select_files(files)
    config = parse_json(CONFIG, files.whole(CONFIG))
    _refuse_endless(config)
    refuse_unless_causal(config.get("architectures"))
    refuse_short_context(text_settings(config), order.context)
    notes = ["The tokenizer is the one at the top of the repo."] * isinstance(files, WithTokenizerAbove)
    repo = Repo(files, selection, config, sum(map(files.size, selection.weights)), None, [], selection.notes + notes)
    if not selection.pickled:
        repo = repo.holding(list_tensors(files, selection.weights))
    _refuse_too_large(repo.weight_bytes, order)
    return repo


def _refuse_too_large(size: int, order: QuantizeRequest) -> None:
    if order.max_bytes and size > order.max_bytes:
        raise SubmissionError(
            "too_large",
            f"The weights have {size:,} bytes; the limit is {order.max_bytes:,}.",
            "Submit a smaller model, or ask the operator to raise SEATRIAL_MAX_SOURCE_SIZE.",
        )


def contents_of(repo: Repo) -> tuple[str | None, str | None]:
    """The digests of what was submitted and of an adapter's base. A Hub repo has its commit instead."""
    model = _digest(repo.files, repo.selection.names)
    return (_digest(repo.adapter.files, repo.adapter.names), model) if repo.adapter else (model, None)


def _digest(files: Files, names: list[str]) -> str | None:
    if files.commit:
        return None
    digest = hashlib.sha256()
    for name in names:
        digest.update(json.dumps([name, files.size(name)]).encode())
        for chunk in files.witness(name):
            digest.update(chunk)
    return digest.hexdigest()


def refuse_changed(repo: Repo, order: QuantizeRequest, contents: tuple[str | None, str | None] | None = None) -> None:
    if order.content or order.base_content:
        own, base = contents or contents_of(repo)
        if order.content not in (None, own) or order.base_content not in (None, base):
            raise source_changed(order.source if order.content not in (None, own) else repo.files.repo)


def text_settings(config: Json) -> Json:
    """A multimodal wrapper keeps its language model's settings in `text_config`."""
    inner = config.get("text_config")
    return inner if isinstance(inner, dict) else config


def refuse_short_context(settings: Json, needed: int | None) -> None:
    if needed and (context := context_of(settings)) and context < needed:
        raise SubmissionError(
            "context_too_short",
            f"The model's context is {context} tokens, and this submission needs {needed}.",
            f"Lower max_input_tokens or max_output_tokens until they add up to {context} or less.",
        )


def _refuse_endless(settings: Json) -> None:
    """Even the skeleton of millions of layers would take hours."""
    counts = {key: value for key, value in settings.items() if _COUNT.fullmatch(key) and isinstance(value, int)}
    faults = [f"{key} {value}; the limit is {_MAX_COUNT}" for key, value in counts.items() if value > _MAX_COUNT]
    layers, experts = (max((counts[key] for key in counts if of in key), default=0) for of in ("layer", "experts"))
    if layers * experts > _MAX_EXPERTS:
        faults.append(f"{layers} layers of {experts} experts; the limit is {_MAX_EXPERTS:,} in all")
    if faults:
        raise SubmissionError("invalid_config", f"config.json has {faults[0]}.", "Save the model again.")
    for inner in settings.values():
        if isinstance(inner, dict):
            _refuse_endless(inner)
