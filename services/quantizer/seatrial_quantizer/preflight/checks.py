"""Runs the quick part of the preflight, which needs no torch: it pins and checks a source, and names its artifact."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from seatrial_common.contract.base import FORMAT_VERSION
from seatrial_common.contract.predict import LEAST_VLLM_CONTEXT, LORA_FAMILIES
from seatrial_common.contract.profiles import Profile
from seatrial_common.errors import SubmissionError
from seatrial_common.records.artifacts import AdapterPreflight, PreflightResult
from seatrial_common.records.listings import Listing, pinned
from seatrial_models.configs import context_of, not_a_classifier, parse_json
from seatrial_models.files import Files
from seatrial_models.groups import expert_group_size
from seatrial_models.hub_client import TRIES
from seatrial_models.layout import CONFIG
from seatrial_models.sources import resolve
from seatrial_quantizer import texts
from seatrial_quantizer.adapters.changes import reason_to_merge
from seatrial_quantizer.preflight import memory
from seatrial_quantizer.preflight.dimensions import Dimensions
from seatrial_quantizer.preflight.fit import ServingSetup, refuse_unservable
from seatrial_quantizer.preflight.gpu_needs import gpu_needs
from seatrial_quantizer.preflight.headers import CONNECTIONS, read_headers
from seatrial_quantizer.preflight.repo import (
    ListPickle,
    Repo,
    content_digests,
    inspect_repo,
    refuse_changed,
    text_settings,
)
from seatrial_quantizer.preflight.selection import select_files
from seatrial_quantizer.request import QuantizeRequest, Target

RECIPE = 2
"""Part of an artifact's identity. Raise it when the same request should give other weights."""

_CHARACTERS_PER_TOKEN = 5
"""The characters per token that few texts exceed."""


class NeedsTorchError(Exception):
    """An adapter cannot be checked against its base until a job has listed their pickles with torch."""


@dataclass(frozen=True)
class Reward:
    """What the preflight found out about a reward model."""

    listing: Listing | None = None
    bytes: int = 0
    is_public: bool = True


def pin_request(request: QuantizeRequest, preflight: PreflightResult) -> QuantizeRequest:
    """Return the request, changed to read exactly the files that the preflight checked."""
    pins: dict[str, object] = {"revision": pinned(preflight.commit, preflight.listing), "content": preflight.content}
    pins["reward_revision"] = pinned(preflight.reward_commit, preflight.reward_listing)
    if preflight.public:  # A token opens nothing more there, and has a higher rate limit.
        pins["token_repos"] = None
    if adapter := preflight.adapter:
        pins |= {"base_repo": adapter.base_repo, "base_revision": pinned(adapter.base_commit, adapter.base_listing)}
        pins |= {"base_content": adapter.base_content, "merge_adapter": adapter.identity is None}
    return request.model_copy(update=pins)


def run_preflight(
    request: QuantizeRequest, tries: int = TRIES, list_pickle: ListPickle | None = None
) -> PreflightResult:
    """Check a request, and return its pinned commits, its artifact's identity and the memory that its jobs need."""
    repo = inspect_repo(request, tries)
    if repo.adapter and repo.has_unlisted_pickles:
        if list_pickle is None:
            raise NeedsTorchError
        repo = repo.with_pickles_listed(list_pickle)
    reward = check_reward(request, tries)
    content, base_content = contents = content_digests(repo)
    refuse_changed(repo, request, contents)
    text = texts.calibration(request.calibration_text) if request.calibrate else None
    recipe = [FORMAT_VERSION, RECIPE, request.platform, request.profile, request.group_size]
    recipe += [text, request.calibration_tokens] if text else []
    commit = repo.origin["commit"]
    source: object = content or [request.source.lower(), commit, *filter(None, [request.subfolder])]
    submitted = (repo.adapter.files, repo.adapter.names) if repo.adapter else (repo.files, repo.selection.names)
    source = _marked_if_cleaned(source, *submitted)
    adapter = None
    if repo.adapter:
        base: object = base_content or [repo.files.repo.lower(), repo.files.commit]
        base = _marked_if_cleaned(base, repo.files, repo.selection.names)
        adapter = _check_adapter(repo, request, base_content, _identity([source, base], [FORMAT_VERSION, RECIPE]))
        source = base if adapter.identity else [source, base]
    model = Dimensions.of(text_settings(repo.config), repo.tensors, repo.weight_bytes)
    recipe += _format_details(request, model)
    shape = memory.Shape.of(model.settings, repo.expanded_bytes)
    tokens = min(request.calibration_tokens, len(text.encode())) if text else 0
    on_gpu = bool(request.target and request.target.job_gpus)
    if serving := _serving_setup(request, model, reward.bytes):
        refuse_unservable(serving)
    if request.target:
        _refuse_calibration(request, request.target, model, min(tokens, len(text or "") // _CHARACTERS_PER_TOKEN))
    job_bytes = max(memory.fidelity_bytes(shape), memory.calibration_bytes(shape, tokens) if text else 0)
    calibration_memory = memory.gpu_job_host_bytes(shape) if on_gpu else memory.calibration_bytes(shape, tokens)
    is_public = repo.is_public()
    return PreflightResult(
        identity=_identity(source, recipe),
        adapter=adapter,
        adapter_bytes=repo.adapter.files.size(repo.adapter.weights) if repo.adapter else 0,
        private=not is_public,
        public=is_public and reward.is_public,
        commit=commit,
        listing=_listing_of(repo.adapter.files if repo.adapter else repo.files),
        content=content,
        reward_commit=reward.listing.commit if reward.listing else None,
        reward_listing=reward.listing,
        reward_bytes=reward.bytes,
        source_bytes=repo.weight_bytes,
        quantize_memory=calibration_memory if text else memory.BASE_BYTES,
        fidelity_memory=memory.gpu_job_host_bytes(shape) if on_gpu else memory.fidelity_bytes(shape),
        cpu_fidelity_memory=memory.fidelity_bytes(shape),
        gpu_needs=gpu_needs(serving, job_bytes) if serving else None,
    )


def _format_details(request: QuantizeRequest, model: Dimensions) -> list[str]:
    """Return what else decides the weights in this profile, for the artifact's identity."""
    if request.profile is Profile.FP8_BLOCK:
        return ["scales in powers of two"]
    if model.expert_width and request.profile in (Profile.S0, Profile.W8A8):
        gpus = request.target.num_gpus if request.target else 1
        return [f"experts in groups of {expert_group_size([model.hidden, model.expert_width], gpus)}"]
    return []


def _listing_of(files: Files) -> Listing | None:
    return files.listing.for_folder(files.subfolder) if files.listing else None


def _marked_if_cleaned(source: object, files: Files, names: list[str]) -> object:
    """Mark a source whose text files need cleaning, so that it never reuses an artifact that has them uncleaned."""
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return [source, "cleaned"] if any(pool.map(files.needs_cleaning, names)) else source


def _identity(source: object, recipe: object) -> str:
    return hashlib.sha256(json.dumps([source, recipe]).encode()).hexdigest()[:32]


def _check_adapter(repo: Repo, request: QuantizeRequest, base_content: str | None, identity: str) -> AdapterPreflight:
    changes = repo.changes()
    family = text_settings(repo.config).get("model_type")
    why = reason_to_merge(changes, family, request.target.max_adapter_rank if request.target else 0)
    if request.calibrate and request.profile is Profile.W8A8:
        why = why or "calibration for w8a8 rescales the inputs that it was trained on"
    return AdapterPreflight(
        identity=None if why or request.merge_adapter else identity,
        base_repo=repo.files.repo,
        base_commit=repo.files.commit,
        base_listing=_listing_of(repo.files),
        base_content=base_content,
        rank=max(change.rank for change in changes.values()),
        notes=[f"The adapter cannot share its base's weights, since {why}."] if why else [],
    )


def _serving_setup(request: QuantizeRequest, model: Dimensions, reward_bytes: int) -> ServingSetup | None:
    """Describe how vLLM would serve the model, or return None if it is not the target's engine."""
    if (target := request.target) is None or target.engine != "vllm":
        return None
    least_context = max(request.context or 0, LEAST_VLLM_CONTEXT)
    context = min(least_context, context_of(model.settings) or least_context)
    gpus, gpu_memory = (target.num_gpus, target.gpu_memory) if target.num_gpus else (1, None)
    has_adapter_slots = target.shares_server and model.settings.get("model_type") in LORA_FAMILIES
    return ServingSetup(
        model,
        request.profile,
        gpus,
        gpu_memory,
        context,
        reward_bytes,
        request.group_size,
        target.capability,
        adapter_rank=target.max_adapter_rank if has_adapter_slots else 0,
    )


def _refuse_calibration(request: QuantizeRequest, target: Target, model: Dimensions, tokens: int) -> None:
    """Raise if the target hardware has too little GPU memory to calibrate the model."""
    needed = memory.calibration_gpu_bytes(model, tokens)
    if request.calibrate and target.job_gpus and (gpu_memory := target.gpu_memory) and needed > gpu_memory:
        message = f"Calibration needs at least {needed / 1e9:.1f} GB on one GPU, which has {gpu_memory / 1e9:.1f}."
        raise SubmissionError("cannot_calibrate", message, "Submit it with calibrate: false, or on larger GPUs.")


def check_reward(request: QuantizeRequest, tries: int) -> Reward:
    """Check and pin the request's reward model, if it has one."""
    if (repo := request.reward_repo) is None:
        return Reward()
    try:
        files = resolve(repo, request.reward_revision, request.roots, tries, token_repos=request.token_repos)
        selection = select_files(files)
        classes = parse_json(CONFIG, files.read_file(CONFIG)).get("architectures")
        if classes and "ForSequenceClassification" not in str(classes):
            raise not_a_classifier(repo, f"it is saved as {classes}.")
        if not selection.pickled:
            read_headers(files, selection.weights)
        return Reward(
            _listing_of(files), sum(map(files.size, selection.weights)), files.is_public(selection.weights[0])
        )
    except SubmissionError as error:
        raise SubmissionError(error.code, f"reward_repo: {error.message}", error.remedy) from None
