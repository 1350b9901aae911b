"""The part of the preflight that needs no torch, and so takes a moment."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

from seatrial_common.contract.base import FORMAT_VERSION
from seatrial_common.contract.predict import LEAST_VLLM_CONTEXT
from seatrial_common.contract.profiles import Profile
from seatrial_common.errors import SubmissionError
from seatrial_common.records.artifacts import AdapterSurvey, Survey
from seatrial_common.records.listings import Listing, pinned
from seatrial_models.configs import context_of, not_a_classifier, parse_json
from seatrial_models.files import Files
from seatrial_models.hub_client import TRIES
from seatrial_models.layout import CONFIG
from seatrial_models.sources import resolve
from seatrial_quantizer import texts
from seatrial_quantizer.adapters.changes import reason_to_merge
from seatrial_quantizer.preflight import memory
from seatrial_quantizer.preflight.dimensions import Dimensions
from seatrial_quantizer.preflight.fit import Serving, refuse_misfit
from seatrial_quantizer.preflight.headers import CONNECTIONS, read_headers
from seatrial_quantizer.preflight.repo import ListPickle, Repo, contents_of, inspect_repo, refuse_changed, text_settings
from seatrial_quantizer.preflight.selection import select_files
from seatrial_quantizer.request import QuantizeRequest, Target

RECIPE = 2
"""Part of an artifact's identity. Raise it when the same request should give other weights."""

_TOKEN_LETTERS = 5
"""Few texts have more characters for each token."""


class NeedsTorchError(Exception):
    """An adapter cannot be held against its base until a job has listed their pickles."""


def pin_request(order: QuantizeRequest, found: Survey) -> QuantizeRequest:
    """Return the request, changed to read exactly the files that were surveyed."""
    pins: dict[str, object] = {"revision": pinned(found.commit, found.listing), "content": found.content}
    pins["reward_revision"] = pinned(found.reward_commit, found.reward_listing)
    if adapter := found.adapter:
        pins |= {"base_repo": adapter.base_repo, "base_revision": pinned(adapter.base_commit, adapter.base_listing)}
        pins |= {"base_content": adapter.base_content, "merge_adapter": adapter.identity is None}
    return order.model_copy(update=pins)


def survey(order: QuantizeRequest, tries: int = TRIES, list_pickle: ListPickle | None = None) -> Survey:
    repo = inspect_repo(order, tries)
    if repo.adapter and repo.has_unlisted_pickles:
        if list_pickle is None:
            raise NeedsTorchError
        repo = repo.listed(list_pickle)
    reward, reward_bytes = _pin_reward(order.reward_repo, order, tries) if order.reward_repo else (None, 0)
    content, base_content = contents = contents_of(repo)
    refuse_changed(repo, order, contents)
    text = texts.calibration(order.calibration_text) if order.calibrate else None
    recipe = [FORMAT_VERSION, RECIPE, order.platform, order.profile, order.group_size]
    recipe += [text, order.calibration_tokens] if text else []
    commit = repo.origin["commit"]
    source: object = content or [order.source.lower(), commit, *filter(None, [order.subfolder])]
    submitted = (repo.adapter.files, repo.adapter.names) if repo.adapter else (repo.files, repo.selection.names)
    source = _marked_if_cleaned(source, *submitted)
    adapter = None
    if repo.adapter:
        base: object = base_content or [repo.files.repo.lower(), repo.files.commit]
        base = _marked_if_cleaned(base, repo.files, repo.selection.names)
        adapter = _survey_adapter(repo, order, base_content, _identity([source, base], [FORMAT_VERSION, RECIPE]))
        source = base if adapter.identity else [source, base]
    model = Dimensions.of(text_settings(repo.config), repo.tensors, repo.weight_bytes)
    shape = memory.Shape.of(model.settings, repo.expanded_bytes)
    tokens = min(order.calibration_tokens, len(text.encode())) if text else 0
    on_gpu = bool(order.target and order.target.job_gpus)
    if order.target:
        _refuse_for_target(order, order.target, model, reward_bytes, min(tokens, len(text or "") // _TOKEN_LETTERS))
    to_calibrate = memory.beside_a_gpu(shape) if on_gpu else memory.to_calibrate(shape, tokens)
    return Survey(
        identity=_identity(source, recipe),
        adapter=adapter,
        adapter_bytes=repo.adapter.files.size(repo.adapter.weights) if repo.adapter else 0,
        private=(repo.adapter.files if repo.adapter else repo.files).private,
        commit=commit,
        listing=_listing_of(repo.adapter.files if repo.adapter else repo.files),
        content=content,
        reward_commit=reward.commit if reward else None,
        reward_listing=reward,
        reward_bytes=reward_bytes,
        source_bytes=repo.weight_bytes,
        quantize_memory=to_calibrate if text else memory.TO_ROUND,
        fidelity_memory=memory.beside_a_gpu(shape) if on_gpu else memory.to_measure(shape),
    )


def _listing_of(files: Files) -> Listing | None:
    return files.listing.for_folder(files.subfolder) if files.listing else None


def _marked_if_cleaned(source: object, files: Files, names: list[str]) -> object:
    """Mark a source whose text files need cleaning, so that it never reuses an artifact that has them uncleaned."""
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return [source, "cleaned"] if any(pool.map(files.needs_cleaning, names)) else source


def _identity(source: object, recipe: object) -> str:
    return hashlib.sha256(json.dumps([source, recipe]).encode()).hexdigest()[:32]


def _survey_adapter(repo: Repo, order: QuantizeRequest, base_content: str | None, identity: str) -> AdapterSurvey:
    changes = repo.changes()
    family = text_settings(repo.config).get("model_type")
    why = reason_to_merge(changes, family, order.target.max_adapter_rank if order.target else 0)
    if order.calibrate and order.profile is Profile.W8A8:
        why = why or "calibration for w8a8 rescales the inputs that it was trained on"
    return AdapterSurvey(
        identity=None if why or order.merge_adapter else identity,
        base_repo=repo.files.repo,
        base_commit=repo.files.commit,
        base_listing=_listing_of(repo.files),
        base_content=base_content,
        rank=max(change.rank for change in changes.values()),
        notes=[f"The adapter cannot share its base's weights, since {why}."] if why else [],
    )


def _refuse_for_target(
    order: QuantizeRequest, target: Target, model: Dimensions, reward_bytes: int, tokens: int
) -> None:
    if target.engine == "vllm":
        wanted = max(order.context or 0, LEAST_VLLM_CONTEXT)
        context = min(wanted, context_of(model.settings) or wanted)
        gpus, room = (target.num_gpus, target.gpu_memory) if target.num_gpus else (1, None)
        refuse_misfit(
            Serving(model, order.profile, gpus, room, context, reward_bytes, order.group_size, target.capability)
        )
    needed = memory.on_a_gpu(model, tokens)
    if order.calibrate and target.job_gpus and (room := target.gpu_memory) and needed > room:
        message = f"Calibration needs at least {needed / 1e9:.1f} GB on one GPU, which has {room / 1e9:.1f}."
        raise SubmissionError("cannot_calibrate", message, "Submit it with calibrate: false, or on larger GPUs.")


def _pin_reward(repo: str, order: QuantizeRequest, tries: int) -> tuple[Listing | None, int]:
    """Check a reward model, and return its listing and the size of its weights."""
    try:
        files = resolve(repo, order.reward_revision, order.roots, tries)
        selection = select_files(files)
        classes = parse_json(CONFIG, files.whole(CONFIG)).get("architectures")
        if classes and "ForSequenceClassification" not in str(classes):
            raise not_a_classifier(repo, f"it is saved as {classes}.")
        if not selection.pickled:
            read_headers(files, selection.weights)
        return _listing_of(files), sum(map(files.size, selection.weights))
    except SubmissionError as error:
        raise SubmissionError(error.code, f"reward_repo: {error.message}", error.remedy) from None
