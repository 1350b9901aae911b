"""The part of the preflight that needs no torch, and so takes a moment. As a job, it reports a `Survey`."""

import hashlib
import json
import os
import re
from dataclasses import dataclass, field, replace

from seatrial_common.contract.base import FORMAT_VERSION, Record
from seatrial_common.contract.predict import LEAST_VLLM_CONTEXT
from seatrial_common.errors import SubmissionError
from seatrial_common.process.reports import run_reporting
from seatrial_models.configs import Json, context_of, not_a_classifier, parse_json, refuse_unless_causal
from seatrial_models.files import Files, source_changed
from seatrial_models.hub import TRIES
from seatrial_models.sources import resolve
from seatrial_quantizer import texts
from seatrial_quantizer.preflight import memory
from seatrial_quantizer.preflight.dimensions import Dimensions
from seatrial_quantizer.preflight.encodings import DESCRIPTIONS, Encoded, find_encoded
from seatrial_quantizer.preflight.fit import Serving, refuse_misfit
from seatrial_quantizer.preflight.headers import StoredTensor, list_tensors, read_headers
from seatrial_quantizer.preflight.selection import CONFIG, Selection, listed, select_files
from seatrial_quantizer.preflight.subfolders import WithTokenizerAbove, open_source
from seatrial_quantizer.request import QuantizeRequest, Target

RECIPE = 2
"""Part of an artifact's identity. Raise it when the same request should give other weights."""

_COUNT = re.compile(r"(\w+_)?(layers|blocks|experts|labels)|(n|num)_layer")
_MAX_COUNT = 1000
_MAX_EXPERTS = 100_000
_TOKEN_LETTERS = 5
"""Few texts have more characters for each token."""


class Survey(Record):
    identity: str
    commit: str | None
    content: str | None
    """The digest of a folder or a prefix."""
    reward_commit: str | None
    reward_bytes: int = 0
    source_bytes: int
    quantize_memory: int
    fidelity_memory: int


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
    selection = select_files(files)
    config = parse_json(CONFIG, files.whole(CONFIG))
    _refuse_endless(config)
    refuse_unless_causal(config.get("architectures"))
    refuse_short_context(text_settings(config), order.context)
    notes = ["The tokenizer is the one at the top of the repo."] * isinstance(files, WithTokenizerAbove)
    repo = Repo(files, selection, config, sum(map(files.size, selection.weights)), None, [], selection.notes + notes)
    if not selection.pickled:
        repo = repo.holding(list_tensors(files, selection.weights))
    if order.max_bytes and repo.weight_bytes > order.max_bytes:
        raise SubmissionError(
            "too_large",
            f"The weights have {repo.weight_bytes:,} bytes; the limit is {order.max_bytes:,}.",
            "Submit a smaller model, or ask the operator to raise SEATRIAL_MAX_SOURCE_SIZE.",
        )
    return repo


def survey(order: QuantizeRequest, tries: int = TRIES) -> Survey:
    repo = inspect_repo(order, tries)
    reward_commit, reward_bytes = _pin_reward(order.reward_repo, order, tries) if order.reward_repo else (None, 0)
    content = None if repo.files.commit else content_of(repo)
    if order.content not in (None, content):
        raise source_changed(order.source)
    text = texts.calibration(order.calibration_text) if order.calibrate else None
    recipe = [FORMAT_VERSION, RECIPE, order.platform, order.profile, order.group_size]
    recipe += [text, order.calibration_tokens] if text else []
    source = content or [order.source.lower(), repo.files.commit, *filter(None, [order.subfolder])]
    shape = memory.Shape.of(text_settings(repo.config), repo.expanded_bytes)
    tokens = min(order.calibration_tokens, len(text.encode())) if text else 0
    on_gpu = bool(order.target and order.target.job_gpus)
    if order.target:
        _refuse_for_target(order, order.target, repo, reward_bytes, min(tokens, len(text or "") // _TOKEN_LETTERS))
    to_calibrate = memory.beside_a_gpu(shape) if on_gpu else memory.to_calibrate(shape, tokens)
    return Survey(
        identity=hashlib.sha256(json.dumps([source, recipe]).encode()).hexdigest()[:32],
        commit=repo.files.commit,
        content=content,
        reward_commit=reward_commit,
        reward_bytes=reward_bytes,
        source_bytes=repo.weight_bytes,
        quantize_memory=to_calibrate if text else memory.TO_ROUND,
        fidelity_memory=memory.beside_a_gpu(shape) if on_gpu else memory.to_measure(shape),
    )


def _refuse_for_target(order: QuantizeRequest, target: Target, repo: Repo, reward_bytes: int, tokens: int) -> None:
    settings = text_settings(repo.config)
    model = Dimensions.of(settings, repo.tensors, repo.weight_bytes)
    if target.engine == "vllm":
        wanted = max(order.context or 0, LEAST_VLLM_CONTEXT)
        context = min(wanted, context_of(settings) or wanted)
        gpus, room = (target.num_gpus, target.gpu_memory) if target.num_gpus else (1, None)
        refuse_misfit(Serving(model, order.profile, gpus, room, context, reward_bytes, order.group_size))
    needed = memory.on_a_gpu(model, tokens)
    if order.calibrate and target.job_gpus and (room := target.gpu_memory) and needed > room:
        message = f"Calibration needs at least {needed / 1e9:.1f} GB on one GPU, which has {room / 1e9:.1f}."
        raise SubmissionError("cannot_calibrate", message, "Submit it with calibrate: false, or on larger GPUs.")


def content_of(repo: Repo) -> str:
    digest = hashlib.sha256()
    for name in repo.selection.names:
        digest.update(json.dumps([name, repo.files.size(name)]).encode())
        for chunk in repo.files.witness(name):
            digest.update(chunk)
    return digest.hexdigest()


def refuse_changed(repo: Repo, order: QuantizeRequest) -> None:
    if order.content and content_of(repo) != order.content:
        raise source_changed(order.source)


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


def _pin_reward(repo: str, order: QuantizeRequest, tries: int) -> tuple[str | None, int]:
    """Its commit, and the size of its weights."""
    try:
        files = resolve(repo, roots=order.roots, tries=tries)
        selection = select_files(files)
        classes = parse_json(CONFIG, files.whole(CONFIG)).get("architectures")
        if classes and "ForSequenceClassification" not in str(classes):
            raise not_a_classifier(repo, f"it is saved as {classes}.")
        if not selection.pickled:
            read_headers(files, selection.weights)
        return files.commit, sum(map(files.size, selection.weights))
    except SubmissionError as error:
        raise SubmissionError(error.code, f"reward_repo: {error.message}", error.remedy) from None


if __name__ == "__main__":
    run_reporting("preflight-job", lambda: survey(QuantizeRequest.model_validate_json(os.environ["SEATRIAL_INPUT"])))
